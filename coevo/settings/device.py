"""Defines the setting that says which device the local models run on."""

import re
from typing import Annotated

from pydantic import AfterValidator


def _known_device(name: str) -> str:
    if not re.fullmatch(r"cpu|mps|cuda(:[0-9]+)?", name):
        raise ValueError(
            f'"{name}" is not a device. Write "cpu", "mps" for an Apple GPU, "cuda", or "cuda:1" '
            "for one GPU by its number"
        )
    return name


DeviceName = Annotated[str, AfterValidator(_known_device)]
