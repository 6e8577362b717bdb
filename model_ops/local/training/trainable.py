"""Provides what SFT and RL share: the trainable model, TRL's settings, and saving the result."""

import json
import math
import time
from functools import partial
from typing import Any

import torch
from peft import LoraConfig, PeftModel, get_peft_model
from peft.tuners.lora import Linear as LoraLinear
from transformers import TrainerCallback, set_seed

from archive.episodes import Sampled
from archive.records import TrainingSettings
from model_ops.checkpoints.adapters import CONFIG
from model_ops.jobs import Train, Trained
from model_ops.local.loading import best_dtype, load_model
from model_ops.local.logprobs import probe
from model_ops.local.onednn import has_bf16, speed_up_frozen_layers
from model_ops.local.packing import use_packed_attention
from model_ops.local.training.labels import collate, labelled

# This gives 2e-3 for a 135M model, where it was tuned, and the usual 3e-4 at width 4096.
_RATE_TIMES_WIDTH = 1.15
_FULL_RATE_SHARE = 0.05  # of a LoRA's rate, which gives the usual 1e-5 or so at that width
# Above this many tokens x layers x width in a batch, activations are recomputed, not kept.
# It is about 2 GB of them in fp32.
_KEPT_ACTIVATIONS = 20_000_000


class Deadline(TrainerCallback):
    """Stops training after the step in which the time runs out."""

    def __init__(self, seconds: float | None) -> None:
        self._from = time.monotonic()
        self._at = self._from + (math.inf if seconds is None else seconds)

    def on_train_begin(self, *_: Any, **__: Any) -> None:
        self._from = time.monotonic()

    def share_used(self) -> float:
        """Return the share of the time for training that has passed."""
        return (time.monotonic() - self._from) / max(self._at - self._from, 1e-9)

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        control.should_training_stop |= time.monotonic() > self._at


def _adapted(job: Train) -> Any:
    # In bf16, most steps would be too small to change a full weight.
    model = load_model(job.parent.model, "fp32" if job.settings.full else job.parent.precision)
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


def _lora_forward(layer: Any, x: torch.Tensor) -> torch.Tensor:
    """Apply a LoRA in the activations' precision, where peft would copy them all to fp32 and back.

    The LoRA's weights, and so its updates, stay in fp32.
    """
    y = layer.base_layer(x)
    if layer.disable_adapters:
        return y
    (name,) = layer.active_adapters
    down, up = (part[name].weight.to(x.dtype) for part in (layer.lora_A, layer.lora_B))
    narrow = x.flatten(0, -2) @ down.T
    return torch.addmm(y.flatten(0, -2), narrow, up.T, alpha=layer.scaling[name]).view_as(y)


def trainable(job: Train) -> Any:
    """Load the parent, ready to train as a LoRA or in full."""
    set_seed(job.seed)
    model = _adapted(job)
    speed_up_frozen_layers(model)
    if model.device.type == "cpu" and (model.dtype == torch.float32 or has_bf16()):
        for layer in model.modules():
            if isinstance(layer, LoraLinear):
                layer.forward = partial(_lora_forward, layer)
    return model


def _too_large_to_keep(job: Train, model: Any) -> bool:
    config, rows = model.config.get_text_config(), [labelled(row) for row in job.rows]
    longest = sorted(rows, key=lambda row: -len(row["input_ids"]))[: job.settings.batch_size]
    layers = (1 if job.settings.full else job.settings.top_layers) * config.num_hidden_layers
    return collate(longest)["input_ids"].numel() * layers * config.hidden_size > _KEPT_ACTIVATIONS


def arguments(job: Train, model: Any, rate_share: float = 1.0) -> dict[str, Any]:
    """Return the trainer arguments that SFT and RL share."""
    rate = rate_share * _RATE_TIMES_WIDTH / model.config.get_text_config().hidden_size
    rate *= _FULL_RATE_SHARE if job.settings.full else 1
    return {
        "output_dir": str(job.out.parent / "trainer"),
        "num_train_epochs": 1,
        "learning_rate": job.settings.learning_rate or rate,
        "seed": job.seed,
        # This turns on a GPU's autocast. On a CPU, the model is loaded in bf16 instead.
        "bf16": best_dtype() == torch.bfloat16 and job.parent.precision != "fp32",
        "use_cpu": model.device.type == "cpu",  # The trainer would otherwise move it to a GPU.
        # MPS keeps buffers for every shape that it has seen, and each batch has another.
        "torch_empty_cache_steps": 1 if model.device.type == "mps" else None,
        "activation_checkpointing": _too_large_to_keep(job, model),
        "remove_unused_columns": False,
        "dataloader_pin_memory": False,
        "logging_steps": 1,
        "save_strategy": "no",
        "report_to": "none",
        "disable_tqdm": True,
    }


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


def _settings_used(trainer: Any, job: Train) -> TrainingSettings:
    asked, is_sft = job.settings, job.loss.method == "sft"
    return TrainingSettings(
        learning_rate=trainer.args.learning_rate,
        epochs=(asked.epochs or 1) if is_sft else 1,
        batch_size=asked.batch_size * trainer.args.gradient_accumulation_steps,
        # A LoRA that is trained further keeps its own rank.
        rank=None if asked.full else trainer.model.peft_config["default"].r,
        top_layers=None if asked.full else asked.top_layers,
        rehearsal=asked.rehearsal if is_sft else 0.0,
        seed=job.seed,
    )


def finish(trainer: Any, job: Train, used: list[Sampled]) -> Trained:
    """Save the weights that were trained on these rows. Raise ValueError if training diverged."""
    losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    # Full weights are served in fp32, so they are probed without a GPU's autocast.
    model = trainer.accelerator.unwrap_model(trainer.model, keep_fp32_wrapper=not job.settings.full)
    logprobs = probe(model.eval(), job.rows[0]).logprobs
    if not all(map(math.isfinite, losses + logprobs)):
        section = job.loss.method
        raise ValueError(f"training diverged. Lower {section}.learning_rate.")
    _save(trainer.model, trainer.processing_class, job)
    tokens = sum(len(row.prompt_ids) + len(row.completion_ids) for row in used)
    settings = _settings_used(trainer, job)
    return Trained(
        settings=settings, losses=losses, rows=len(used), tokens=tokens, logprobs=logprobs
    )
