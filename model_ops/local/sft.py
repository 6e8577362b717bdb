"""Trains a LoRA with TRL and PEFT, on rows of tokens exactly as they were served and sampled."""

import json
import math
import os
import time
from typing import Any

import torch
from datasets import Dataset
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import AutoTokenizer, TrainerCallback, set_seed
from trl import SFTConfig, SFTTrainer

from archive.episodes import Sampled
from model_ops.jobs import Train, Trained
from model_ops.local.loading import best_dtype, load_model
from model_ops.local.logprobs import completion_logprobs
from model_ops.local.onednn import speed_up_frozen_layers
from model_ops.local.packing import pack_rows, use_packed_attention

IGNORED = -100
# 2e-3 for a 135M model, where it was tuned; and the customary 3e-4 for one of width 4096.
_RATE_TIMES_WIDTH = 1.15
# Above this many tokens x layers x width in a batch, activations are recomputed, not kept.
# It is about 2 GB of them in fp32.
_KEPT_ACTIVATIONS = 20_000_000


def labelled(row: Sampled) -> dict[str, list[int]]:
    """The prompt is masked. The completion ends with the stop token that was sampled."""
    return {
        "input_ids": row.prompt_ids + row.completion_ids,
        "labels": [IGNORED] * len(row.prompt_ids) + row.completion_ids,
    }


def collate(rows: list[dict[str, list[int]]], device: Any = "cpu") -> dict[str, Any]:
    """One flat row, holding the prompts' common start once."""
    # Each row keeps at least its last prompt token, which predicts its first label.
    prompts = [row["input_ids"][: row["labels"].count(IGNORED) - 1] for row in rows]
    shared = len(os.path.commonprefix(prompts))  # noqa: RUF071
    labels = [IGNORED] * shared + [label for row in rows for label in row["labels"][shared:]]
    inputs = pack_rows([row["input_ids"] for row in rows], shared, device)
    return inputs | {"labels": torch.tensor([labels], device=device)}


class _Deadline(TrainerCallback):
    def __init__(self, seconds: float | None) -> None:
        self._at = time.monotonic() + (math.inf if seconds is None else seconds)

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        control.should_training_stop |= time.monotonic() > self._at


class _Collator:
    def __init__(self, model: Any) -> None:
        self._model = model
        self.tokens = 0

    def __call__(self, rows: list[dict[str, list[int]]]) -> dict[str, Any]:
        self.tokens += sum(len(row["input_ids"]) for row in rows)
        return collate(rows, self._model.device)


class _Trainer(SFTTrainer):
    def compute_loss(self, model: Any, inputs: dict[str, Any], *_: Any, **__: Any) -> torch.Tensor:
        """Logits only where there is a label. On a CPU, TRL's fused head takes far longer."""
        labels = inputs["labels"][0]
        at = (labels != IGNORED).nonzero()[:, 0]
        given = {name: value for name, value in inputs.items() if name != "labels"}
        logits = model(**given, logits_to_keep=at - 1, use_cache=False).logits[0]
        return torch.nn.functional.cross_entropy(logits.float(), labels[at])


def _trainable(job: Train) -> Any:
    model = load_model(job.parent.model)
    use_packed_attention(model)
    if job.parent.adapter:
        return PeftModel.from_pretrained(model, job.parent.adapter, is_trainable=True)
    rank = job.settings.rank
    # Gradients stop at the lowest adapted layer, so the layers beneath it cost a forward pass only.
    layers = model.get_decoder().layers
    adapted = set(layers[-math.ceil(job.settings.top_layers * len(layers)) :].modules())
    targets = [
        name
        for name, module in model.named_modules()
        if module in adapted and isinstance(module, torch.nn.Linear)
    ]
    lora = LoraConfig(r=rank, lora_alpha=2 * rank, target_modules=targets, task_type="CAUSAL_LM")
    return get_peft_model(model, lora)


def _too_large_to_keep(job: Train, model: Any) -> bool:
    config, rows = model.config.get_text_config(), [labelled(row) for row in job.rows]
    longest = sorted(rows, key=lambda row: -len(row["input_ids"]))[: job.settings.batch_size]
    layers = job.settings.top_layers * config.num_hidden_layers
    return collate(longest)["input_ids"].numel() * layers * config.hidden_size > _KEPT_ACTIVATIONS


def _config(job: Train, model: Any) -> SFTConfig:
    width = model.config.get_text_config().hidden_size
    return SFTConfig(
        output_dir=str(job.out.parent / "trainer"),
        num_train_epochs=job.settings.epochs,
        per_device_train_batch_size=job.settings.batch_size,
        learning_rate=job.settings.learning_rate or _RATE_TIMES_WIDTH / width,
        lr_scheduler_type="linear",
        seed=job.seed,
        bf16=best_dtype() == torch.bfloat16,
        activation_checkpointing=_too_large_to_keep(job, model),
        max_length=None,
        dataset_kwargs={"skip_prepare_dataset": True},
        remove_unused_columns=False,
        dataloader_pin_memory=False,
        logging_steps=1,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )


def _save(model: Any, job: Train) -> None:
    model.save_pretrained(job.out, save_embedding_layers=False)
    (job.out / "README.md").unlink(missing_ok=True)
    # The files are named by their hash, so they hold no path and no set in arbitrary order.
    path = job.out / "adapter_config.json"
    config = json.loads(path.read_text())
    config |= {"base_model_name_or_path": None, "target_modules": sorted(config["target_modules"])}
    path.write_text(json.dumps(config, indent=2, sort_keys=True))


def train(job: Train) -> Trained:
    deadline = _Deadline(job.max_seconds)
    set_seed(job.seed)
    model = _trainable(job)
    speed_up_frozen_layers(model)
    collator, config = _Collator(model), _config(job, model)
    config._n_gpu = min(config.n_gpu, 1)  # a flat row cannot be scattered over several GPUs
    trainer = _Trainer(
        model=model,
        args=config,
        train_dataset=Dataset.from_list([labelled(row) for row in job.rows]),
        data_collator=collator,
        processing_class=AutoTokenizer.from_pretrained(job.parent.model),
        callbacks=[deadline],
    )
    trainer.train()
    losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    logprobs = completion_logprobs(model.eval(), job.rows[0])
    if not all(map(math.isfinite, losses + logprobs)):
        raise ValueError("training diverged. Lower sft.learning_rate.")
    _save(model, job)
    return Trained(losses=losses, tokens=collator.tokens, logprobs=logprobs)
