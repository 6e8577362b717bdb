"""Says whether a model's architecture can be trained and merged, without loading its weights."""

from importlib import import_module
from pathlib import Path

import torch
from mergekit.architecture import arch_info_for_config
from safetensors import safe_open
from transformers import AutoConfig, AutoModelForCausalLM

from model_ops.jobs import Inspect, Support


def _untrainable(config: AutoConfig) -> str | None:
    if getattr(config, "quantization_config", None):
        return "its weights are quantised"
    with torch.device("meta"):
        decoder = AutoModelForCausalLM.from_config(config).get_decoder()
    layers = getattr(decoder, "layers", [])
    if not layers or not any(isinstance(m, torch.nn.Linear) for m in layers[-1].modules()):
        return f"the {config.model_type} architecture has no linear layers where a LoRA would go"
    return None


def _is_known_to_mergekit(config: AutoConfig, folder: Path) -> bool:
    """mergekit may describe another variant of the architecture, as it does for dense Granite 4."""
    described = len(config.architectures or []) == 1 and arch_info_for_config(config)
    if not described:
        return False
    stored: set[str] = set()
    for path in folder.glob("*.safetensors"):
        with safe_open(path, framework="numpy") as file:
            stored.update(file.keys())
    return all(
        weight.optional
        or stored & {weight.name, *(weight.aliases or ()), *(weight.tied_names or ())}
        for weight in described.all_weights(config)
    )


def inspect(job: Inspect) -> Support:
    # A campaign asks this while it tries its seeds, so the first round finds the trainer warm.
    import_module("model_ops.local.training.sft")
    config = AutoConfig.from_pretrained(job.model)
    known = _is_known_to_mergekit(config, job.model)
    return Support(untrainable=_untrainable(config), known_to_mergekit=known)
