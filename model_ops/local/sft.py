"""Trains a LoRA or all the weights with TRL, on tokens exactly as they were served and sampled."""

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
from model_ops.adapters import CONFIG
from model_ops.jobs import Train, Trained
from model_ops.local.loading import best_dtype, load_model
from model_ops.local.logprobs import probe
from model_ops.local.onednn import speed_up_frozen_layers
from model_ops.local.packing import is_packed, pack_rows, use_packed_attention

IGNORED = -100
# 2e-3 for a 135M model, where it was tuned; and the customary 3e-4 for one of width 4096.
_RATE_TIMES_WIDTH = 1.15
_FULL_RATE_SHARE = 0.05  # of a LoRA's, which gives the customary 1e-5 or so at that width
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
        device = self._model.device
        if is_packed(self._model):
            return {"parts": [collate(rows, device)]}
        return {
            "parts": [{k: torch.tensor([v], device=device) for k, v in r.items()} for r in rows]
        }


def _summed_loss(model: Any, labels: torch.Tensor, **inputs: Any) -> torch.Tensor:
    """Logits only where there is a label. On a CPU, TRL's fused head takes far longer."""
    at = (labels[0] != IGNORED).nonzero()[:, 0]
    logits = model(**inputs, logits_to_keep=at - 1, use_cache=False).logits[0]
    return torch.nn.functional.cross_entropy(logits.float(), labels[0, at], reduction="sum")


class _Trainer(SFTTrainer):
    def compute_loss(self, model: Any, inputs: dict[str, Any], *_: Any, **__: Any) -> torch.Tensor:
        labelled = sum((part["labels"] != IGNORED).sum() for part in inputs["parts"])
        return sum(_summed_loss(model, **part) for part in inputs["parts"]) / labelled


def _trainable(job: Train) -> Any:
    # In bf16, most steps would be too small to change a full weight.
    model = load_model(job.parent.model, torch.float32 if job.settings.full else None)
    use_packed_attention(model)
    if job.parent.adapter:
        model = PeftModel.from_pretrained(model, job.parent.adapter, is_trainable=True)
        return model.merge_and_unload().requires_grad_(True) if job.settings.full else model
    if job.settings.full:
        return model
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
    layers = (1 if job.settings.full else job.settings.top_layers) * config.num_hidden_layers
    return collate(longest)["input_ids"].numel() * layers * config.hidden_size > _KEPT_ACTIVATIONS


def _config(job: Train, model: Any) -> SFTConfig:
    rate = _RATE_TIMES_WIDTH / model.config.get_text_config().hidden_size
    return SFTConfig(
        output_dir=str(job.out.parent / "trainer"),
        num_train_epochs=job.settings.epochs,
        per_device_train_batch_size=job.settings.batch_size,
        learning_rate=job.settings.learning_rate
        or rate * (_FULL_RATE_SHARE if job.settings.full else 1),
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


def _save(model: Any, tokenizer: Any, job: Train) -> None:
    if job.settings.full:
        model.save_pretrained(job.out)
        tokenizer.save_pretrained(job.out)
        return
    model.save_pretrained(job.out, save_embedding_layers=False)
    (job.out / "README.md").unlink(missing_ok=True)
    # The files are named by their hash, so they hold no path and no set in arbitrary order.
    path = job.out / CONFIG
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
    logprobs = probe(model.eval(), job.rows[0]).logprobs
    if not all(map(math.isfinite, losses + logprobs)):
        raise ValueError("training diverged. Lower sft.learning_rate.")
    _save(model, trainer.processing_class, job)
    return Trained(losses=losses, tokens=collator.tokens, logprobs=logprobs)
