"""Defines the types of a campaign's settings, and the keys that every suite shares."""

import re
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    ValidationInfo,
    model_validator,
)

from archive.records import Record
from evaluators.rows.hub import FORM, HubId, cache_folders, is_hub_id

_FILE_EXTENSION = re.compile(r"\.[A-Za-z]\w{0,7}$")  # unlike the end of OpenHermes-2.5
_DATA_FOLDERS = ("data", "dataset", "datasets", "files", "examples", "path")


def beside_campaign(path: Path | str, info: ValidationInfo) -> Path:
    """Resolve a path relative to the campaign file, whose folder is the validation context."""
    return (Path(info.context or ".") / Path(path).expanduser()).resolve()


def existing(path: Path | str, info: ValidationInfo) -> Path:
    resolved = beside_campaign(path, info)
    if not resolved.exists():
        raise ValueError(f"{resolved} does not exist. Paths are relative to the campaign file")
    return resolved


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _not_boolean(value: Any) -> Any:
    return str(value) if isinstance(value, bool) else value  # A bool would pass for 1 or 0.


def _folder_or_hub_id(source: str, info: ValidationInfo) -> str:
    is_path = source.startswith((".", "/", "~")) or beside_campaign(source, info).is_dir()
    return str(existing(source, info)) if source and is_path else source


def _looks_like_hub_id(text: str, folder: Path) -> bool:
    """Return whether a path that does not exist is rather a bare `OWNER/NAME[:SPLIT]`."""
    name = HubId.parse(text)
    if name is None or (name.config and not name.split) or _FILE_EXTENSION.search(name.repository):
        return False
    owner = name.repository.partition("/")[0]
    return owner.lower() not in _DATA_FOLDERS and not any(
        (place / owner).exists() for place in (folder, Path())
    )


def data_source(text: Path | str, folder: Path) -> Path:
    """Return what `read_rows` takes for a path, which is relative to the folder, or a hub id.

    A path becomes absolute, and a hub id becomes `hf:OWNER/NAME...`, so the result can be written
    in a campaign file. Nothing is downloaded. Raise ValueError if the text is neither.
    """
    resolved = (folder / Path(text).expanduser()).resolve()
    if resolved.exists():
        return resolved
    if not is_hub_id(text) and not _looks_like_hub_id(str(text), folder):
        raise ValueError(f"{resolved} does not exist. Paths are relative to the campaign file")
    if (name := HubId.parse(text)) is None:
        raise ValueError(f'"{text}" is not a hub id. Write "{FORM}"')
    return Path(str(name))


def _data_source(text: Path, info: ValidationInfo) -> Path:
    return data_source(text, Path(info.context or "."))


def text_encoding(name: str) -> str:
    """Return the name, or raise ValueError if it is not that of a text encoding."""
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        raise ValueError(
            f'"{name}" is not a text encoding. Use a name such as "utf-8", "cp1250" or "shift_jis"'
        ) from None
    return name


Positive = Annotated[float, Field(gt=0, allow_inf_nan=False, strict=True)]
Count = Annotated[int, Field(gt=0), BeforeValidator(_not_boolean)]
Prices = tuple[NonNegativeFloat, NonNegativeFloat]  # US dollars for a million tokens, in and out
ModelSource = Annotated[str, AfterValidator(_folder_or_hub_id)]
OneOrMore = BeforeValidator(_as_list)
ExistingPath = Annotated[Path, AfterValidator(existing)]
DataFiles = Annotated[list[ExistingPath], OneOrMore]
DataSources = Annotated[list[Annotated[Path, AfterValidator(_data_source)]], OneOrMore]


class SuiteSettings(Record):
    name: str
    data: DataSources = []
    train: DataSources = []
    dev: DataSources = []
    test: DataSources = []
    dev_size: int | None = Field(default=None, gt=0)
    test_size: int | None = Field(default=None, gt=0)
    encoding: Annotated[str, AfterValidator(text_encoding)] | None = None

    @property
    def sources(self) -> dict[str, list[Path]]:
        """Return each split's files or hub ids. Dev and test are drawn from train if empty."""
        return {"train": self.data or self.train, "dev": self.dev, "test": self.test}

    @property
    def secrets(self) -> list[Path]:
        """Return the paths that no harness or proposer may read."""
        named = [path for paths in self.sources.values() for path in paths]
        files = [path for path in named if not is_hub_id(path)]
        return files if files == named else [*files, *cache_folders()]

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if self.data and self.train:
            raise ValueError("both data and train are set. Keep one of them")
        if not self.sources["train"]:
            raise ValueError('no data is named. Set data = "FILE", or train, dev and test')
        return self
