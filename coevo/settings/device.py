"""Defines the setting that says which device the local models run on."""

from typing import Annotated

from pydantic import Field

DeviceName = Annotated[str, Field(pattern=r"^(cpu|mps|cuda(:\d+)?)$")]
