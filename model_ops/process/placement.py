"""Chooses the device of each local worker, without importing torch.

A worker is shown only its own GPU, since the trainer always takes the first that it sees.
"""

import os
import subprocess
from dataclasses import dataclass

from archive.errors import InputError

_DEVICE, _VISIBLE = "COEVO_DEVICE", "CUDA_VISIBLE_DEVICES"


@dataclass(frozen=True)
class Placement:
    """Holds the environment variables that put each worker on its device."""

    policy: dict[str, str]  # for serving and training, which take turns
    helpers: dict[str, str]  # for a local judge, simulator, teacher or task writer

    @property
    def is_shared(self) -> bool:
        return self.policy == self.helpers


def visible_gpus() -> list[str] | None:
    """Return the GPUs that CUDA may use, by the names that it takes. None means unknown."""
    if _VISIBLE in os.environ:
        names = (name.strip() for name in os.environ[_VISIBLE].split(","))
        return [name for name in names if name and name != "-1"]
    try:
        listing = subprocess.run(
            ["nvidia-smi", "-L"], capture_output=True, text=True, timeout=30, check=True
        )
    except (OSError, subprocess.SubprocessError):
        return None
    count = sum(line.startswith("GPU ") for line in listing.stdout.splitlines())
    return [str(number) for number in range(count)]


def _numbered_gpu(number: int) -> str:
    gpus = visible_gpus()
    if gpus is None:
        return str(number)  # The worker then finds out whether it exists.
    if number >= len(gpus):
        raise InputError(
            f'policy.device is "cuda:{number}", but the number of visible GPUs is {len(gpus)}, and '
            "they are counted from 0. Name another device, or remove the key."
        )
    return gpus[number]


def place(device: str | None) -> Placement:
    """Put every worker on a named device. Otherwise, give the helpers a second GPU if there is one.

    Plain "cuda" names no one GPU, so it leaves the choice open too.
    """
    kind, _, number = (device or "").partition(":")
    chosen = {_DEVICE: kind}  # An empty value overrides the user's own, which is for exports.
    if number:
        chosen[_VISIBLE] = _numbered_gpu(int(number))
    elif kind in ("cpu", "mps"):
        chosen[_VISIBLE] = ""
    elif len(gpus := visible_gpus() or []) > 1:
        return Placement(chosen | {_VISIBLE: gpus[0]}, chosen | {_VISIBLE: gpus[1]})
    return Placement(chosen, chosen)
