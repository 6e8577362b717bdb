"""Defines the [proposer] section of a campaign."""

import os
import re
import shutil
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, PrivateAttr, ValidationInfo, model_validator

from archive.records import Record
from coevo.settings.hosting import HostSettings
from evaluators.settings import (
    Count,
    DataFiles,
    ModelSource,
    OneOrMore,
    beside_campaign,
)

_SHARED = {"context_tokens", "timeout_s", "parallel", "goals"}
_WITH_A_MODEL = _SHARED | {"model", "checkpoint", "max_tokens", "temperature", "repairs"}
_WITH_A_MODEL |= {"api_base", "api_key_env", "usd_per_million_tokens", "outage_minutes"}
_WITH_A_MODEL |= {"api_version", "base_model", "headers"}
_KEYS = {
    "builtin": set(),
    "llm": _WITH_A_MODEL | {"choose_checkpoints"},
    "agent": _WITH_A_MODEL | {"max_steps"},
    "command": _SHARED | {"command", "confine", "hide", "env"},
    "inbox": _SHARED | {"folder", "repairs"},
}


def _is_file(folder: Path, word: str) -> bool:
    try:
        return word != "harness.py" and (folder / word).is_file()  # harness.py is the file to edit.
    except (OSError, ValueError):  # a prompt, far too long to be a file's name
        return False


def _with_absolute_paths(command: list[str], info: ValidationInfo) -> list[str]:
    """Make the command's file paths absolute, because it starts in a scratch folder."""
    folder = Path(info.context or ".").absolute()
    command = [str(folder / word) if _is_file(folder, word) else word for word in command]
    if command and not shutil.which(command[0]):
        raise ValueError(f'there is no program "{command[0]}". Install it, or give its path')
    return command


Command = Annotated[list[str], AfterValidator(_with_absolute_paths)]


def _all_set(names: list[str]) -> list[str]:
    for name in names:
        if not re.fullmatch(r"[A-Za-z_]\w*", name):  # It is not quoted, as it may be a key.
            raise ValueError('give only the names of variables, as in env = ["ANTHROPIC_API_KEY"]')
        if name not in os.environ:
            raise ValueError(f"the variable {name} is not set. Export it, or remove it from env")
    return names


class LocatedSettings(Record):
    """Lets a section know its campaign file's folder, which is not stored with the run."""

    _folder: Path = PrivateAttr()

    def model_post_init(self, context: Any, /) -> None:
        self._folder = Path(context or ".").resolve()

    @property
    def campaign_folder(self) -> Path:
        return self._folder


class ProposerSettings(HostSettings, LocatedSettings):
    kind: Literal["builtin", "llm", "agent", "command", "inbox"] = "builtin"
    model: Annotated[list[str], OneOrMore] = []
    checkpoint: ModelSource | None = None
    max_tokens: Count | None = None
    temperature: float | None = Field(default=None, ge=0, le=2)
    choose_checkpoints: bool = True
    max_steps: int = Field(default=16, ge=1, le=200)
    command: Command = []
    confine: bool = True
    hide: DataFiles = []
    env: Annotated[list[str], OneOrMore, AfterValidator(_all_set)] = []
    folder: Annotated[Path, AfterValidator(beside_campaign)] | None = None
    repairs: int = Field(default=2, ge=0, le=10)
    context_tokens: Count | None = None
    goals: str = Field(default="", max_length=8000)
    parallel: int = Field(default=1, ge=1, le=256)  # It limits nothing unless it is set.

    @model_validator(mode="after")
    def _keys_suit_the_kind(self) -> Self:
        misplaced = self.model_dump(exclude_defaults=True, exclude={"kind", *_KEYS[self.kind]})
        if misplaced:
            key = next(iter(misplaced))
            kinds = " or ".join(f'"{kind}"' for kind, keys in _KEYS.items() if key in keys)
            raise ValueError(f'{key} is not for kind = "{self.kind}". Set kind = {kinds}')
        if self.kind == "command" and not self.command:
            raise ValueError('set command = ["program", ...]')
        if self.kind in ("llm", "agent") and bool(self.model) == bool(self.checkpoint):
            raise ValueError(
                "set either model (a hosted one, or a list) or checkpoint (a local one)"
            )
        if self.checkpoint and (self.api_base or self.usd_per_million_tokens or self.parallel > 1):
            raise ValueError("api_base, prices and parallel are for a hosted model. Remove them")
        if self.checkpoint:
            self.refuse_provider_keys()
        return self
