"""Says whether a model's architecture can be trained and merged, from its configuration alone."""

from importlib import import_module

import torch
from mergekit.architecture import arch_info_for_config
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


def inspect(job: Inspect) -> Support:
    # A campaign asks this while it tries its seeds, so the first round finds the trainer warm.
    import_module("model_ops.local.training.sft")
    config = AutoConfig.from_pretrained(job.model)
    described = len(config.architectures or []) == 1 and arch_info_for_config(config)
    return Support(untrainable=_untrainable(config), known_to_mergekit=bool(described))
