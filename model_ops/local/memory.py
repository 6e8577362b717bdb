"""Reads how much memory a device has, and how much of it this process could still take."""

import contextlib
from pathlib import Path

import psutil
import torch

from archive.records import Precision
from model_ops.jobs import DeviceMemory
from model_ops.local.loading import best_device, best_dtype

_CGROUP = Path("/sys/fs/cgroup")


def _host_memory() -> tuple[int, int]:
    """A container may have a lower limit than the machine that it runs on."""
    machine = psutil.virtual_memory()
    with contextlib.suppress(OSError, ValueError, KeyError):  # There is no limit.
        limit = int((_CGROUP / "memory.max").read_text())
        usage = dict(line.split() for line in (_CGROUP / "memory.stat").read_text().splitlines())
        return min(machine.available, limit - int(usage["anon"])), min(machine.total, limit)
    return machine.available, machine.total


def free_and_total(device: torch.device) -> tuple[int, int]:
    """Return both in bytes. What torch has cached for later use counts as free."""
    if device.type == "cuda":
        free, total = torch.cuda.mem_get_info(device)
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return free + cached, total
    if device.type == "mps":
        total = torch.mps.recommended_max_memory()
        return max(total - torch.mps.current_allocated_memory(), 0), total
    return _host_memory()


def measure_memory() -> DeviceMemory:
    device = best_device()
    free, total = free_and_total(device)
    precision: Precision = "bf16" if best_dtype() == torch.bfloat16 else "fp32"
    return DeviceMemory(device=device.type, free=free, total=total, usual_precision=precision)
