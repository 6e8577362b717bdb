"""Loads a causal language model onto the best device, in the precision that suits it.

This file is copied into exports, and so imports nothing from coevo.
"""

import ctypes
import gc
import sys
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM


def best_device() -> torch.device:
    if torch.cuda.is_available():
        return torch.device("cuda")
    return torch.device("mps" if torch.backends.mps.is_available() else "cpu")


def best_dtype() -> torch.dtype:
    native = torch.cuda.is_available() and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if native else torch.float32


def load_model(folder: Path | str, precision: str | None = None) -> Any:
    dtype = (
        {"fp32": torch.float32, "bf16": torch.bfloat16}[precision] if precision else best_dtype()
    )
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)
    return model.to(best_device()).eval()


def release_memory() -> None:
    """Hand freed memory back to the system, so that the other worker can have it."""
    gc.collect()
    if torch.cuda.is_available():
        torch.cuda.empty_cache()
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
