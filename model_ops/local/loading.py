"""Loads a causal language model onto its device, in the precision that suits it.

This file is copied into exports, and so imports nothing from coevo.
"""

import ctypes
import gc
import os
import re
import sys
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM

DEVICE_VARIABLE = "COEVO_DEVICE"


def _is_present(name: str) -> bool:
    if gpu := re.fullmatch(r"cuda(?::([0-9]+))?", name):
        return torch.cuda.is_available() and int(gpu[1] or 0) < torch.cuda.device_count()
    return name == "cpu" or (name == "mps" and torch.backends.mps.is_available())


def best_device() -> torch.device:
    """Return the device that COEVO_DEVICE names, or else the fastest that there is."""
    name = os.environ.get(DEVICE_VARIABLE) or next(filter(_is_present, ("cuda", "mps", "cpu")))
    if not _is_present(name):
        present = ", ".join(filter(_is_present, ("cpu", "mps", "cuda")))
        raise ValueError(
            f'{DEVICE_VARIABLE} is "{name}", but torch finds no such device. It finds: {present}.'
        )
    return torch.device(name)


def best_dtype() -> torch.dtype:
    device = best_device()
    if device.type != "cuda":
        return torch.float32
    with torch.cuda.device(device):
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if native else torch.float32


def load_model(folder: Path | str, precision: str | None = None) -> Any:
    dtype = (
        {"fp32": torch.float32, "bf16": torch.bfloat16}[precision] if precision else best_dtype()
    )
    device = best_device()
    if device.type == "cuda":
        # cuDNN's attention builds a plan for each new shape, and here every step has another.
        torch.backends.cuda.enable_cudnn_sdp(False)
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)
    try:
        return model.to(device).eval()
    except torch.OutOfMemoryError:
        size = sum(weight.nbytes for weight in model.parameters())
    raise MemoryError(
        f"The model's weights take {size / 1e9:.1f} GB, which is more than is free on {device}. "
        "A model is not spread over several GPUs. Use a smaller model, or a larger GPU."
    )


def release_mps_cache() -> None:
    """MPS keeps buffers for every shape that it has seen, in memory that the system shares."""
    if best_device().type == "mps":
        torch.mps.empty_cache()


def release_memory() -> None:
    """Hand freed memory back to the system, so that the other worker can have it."""
    gc.collect()
    torch.cuda.empty_cache()  # This does nothing unless CUDA is in use.
    release_mps_cache()
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
