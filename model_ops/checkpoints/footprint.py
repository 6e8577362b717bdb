"""Estimates the memory and disk that serving, training and merging a model take.

The figures for memory leave out activations. They are lower bounds, so nothing that would have
fitted is refused.
"""

from dataclasses import dataclass

from archive.records import Precision
from model_ops.jobs import DeviceMemory

_BYTES = {"bf16": 2, "fp32": 4}
_FULL_TRAINING_BYTES = 16  # A weight, its gradient and Adam's two moments are each in fp32.
_PLACES = {"cpu": "memory", "cuda": "memory on one GPU", "mps": "GPU memory"}
# Disk space is counted in fp32 copies of the model.
_ADAPTER_COPIES, _FULL_COPIES = 0.05, 1.1


@dataclass(frozen=True)
class Need:
    """Says what one kind of work takes, and what to try if that is too much."""

    work: str
    parameters: int
    bytes_each: int | None  # of memory for a parameter; None is the device's usual precision
    copies_on_disk: float
    remedy: str

    @property
    def disk(self) -> float:
        return self.copies_on_disk * self.parameters * _BYTES["fp32"]

    def memory(self, device: DeviceMemory) -> int:
        return self.parameters * (self.bytes_each or _BYTES[device.usual_precision])

    def why_never(self, device: DeviceMemory) -> str | None:
        """Return why the work cannot fit even when the device is empty, or None if it may."""
        if self.memory(device) <= device.total:
            return None
        return f"{self._takes(device)}, and there is {_gb(device.total)}. {self.remedy}"

    def why_not_now(self, device: DeviceMemory, free_disk: int) -> str | None:
        """Return why the work does not fit in what is free, or None if it may."""
        if reason := self.why_never(device):
            return reason
        if self.memory(device) > device.free:
            return (
                f"{self._takes(device)}, and {_gb(device.free)} of {_gb(device.total)} is free. "
                "Stop other programs that use it."
            )
        if self.disk > free_disk:
            return (
                f"{self.work} needs {_gb(self.disk)} of disk, and {_gb(free_disk)} is free. "
                "Free some space."
            )
        return None

    def _takes(self, device: DeviceMemory) -> str:
        return f"{self.work} needs at least {_gb(self.memory(device))} of {_PLACES[device.device]}"


def _gb(size: float) -> str:
    return f"{size / 1e9:.1f} GB"


def to_serve(parameters: int, precision: Precision | None) -> Need:
    remedy = "Use a smaller model, or another policy.device."
    return Need("Loading the model", parameters, _BYTES.get(precision or ""), 0, remedy)


def to_train(parameters: int, precision: Precision | None, *, full: bool) -> Need:
    if full:
        remedy = "Set sft.full = false to train a LoRA instead."
        return Need("Full fine-tuning", parameters, _FULL_TRAINING_BYTES, _FULL_COPIES, remedy)
    bytes_each, remedy = _BYTES.get(precision or ""), "Use a smaller model."
    return Need("Training a LoRA", parameters, bytes_each, _ADAPTER_COPIES, remedy)


def to_add_adapters(parameters: int, precision: Precision | None) -> Need:
    bytes_each, remedy = _BYTES.get(precision or ""), "Use a smaller model."
    return Need("Merging adapters", parameters, bytes_each, _ADAPTER_COPIES, remedy)


def to_merge_in_full(parameters: int, adapters: int) -> Need:
    """Each adapter is first folded into a copy of the model. The result is served in fp32."""
    remedy = "A linear merge of adapters needs less."
    copies = adapters + _FULL_COPIES
    return Need("A merge into full weights", parameters, _BYTES["fp32"], copies, remedy)
