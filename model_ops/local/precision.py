"""Chooses the precision in which this machine serves and trains a model fastest."""

import timeit
from pathlib import Path

import torch
from transformers import AutoConfig

from archive.records import Precision
from model_ops.local import onednn
from model_ops.local.loading import best_device, best_dtype

_LEAST_SPEED_UP = 1.5  # of one matrix product; the rest of a step gains less
_TOKENS, _WIDEST = 256, 1024
_NARROWEST = 256  # A narrower model spends its time outside the matrix products.


def _product_seconds(width: int, dtype: torch.dtype) -> float:
    x, packed = torch.ones(_TOKENS, width, dtype=dtype), torch.ones(4 * width, width, dtype=dtype)
    packed = onednn.pack(packed)
    return min(timeit.repeat(lambda: onednn.linear(x, packed, None), number=2, repeat=10))


def fastest_precision(model: Path) -> Precision:
    """On a CPU, bf16 is chosen only for a model that was published in it, so no weight is rounded.

    It is timed, because a virtual machine may list instructions that it does not run at speed.
    """
    if best_device().type != "cpu":
        return "bf16" if best_dtype() == torch.bfloat16 else "fp32"
    config = AutoConfig.from_pretrained(model)
    width = min(config.get_text_config().hidden_size, _WIDEST)
    if not onednn.has_bf16() or config.dtype != torch.bfloat16 or width < _NARROWEST:
        return "fp32"
    speed_up = _product_seconds(width, torch.float32) / _product_seconds(width, torch.bfloat16)
    return "bf16" if speed_up >= _LEAST_SPEED_UP else "fp32"
