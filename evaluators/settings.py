"""Defines the types of a campaign's settings, and the keys that every suite shares."""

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


def data_source(text: Path | str, folder: Path) -> Path:
    """Return what `read_rows` takes for a path, which is relative to the folder, or a hub id."""
    resolved = (folder / Path(text).expanduser()).resolve()
    if not resolved.exists():
        raise ValueError(f"{resolved} does not exist. Paths are relative to the campaign file")
    return resolved


def _text_encoding(name: str) -> str:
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


class SuiteSettings(Record):
    name: str
    data: DataFiles = []
    train: DataFiles = []
    dev: DataFiles = []
    test: DataFiles = []
    dev_size: int | None = Field(default=None, gt=0)
    test_size: int | None = Field(default=None, gt=0)
    encoding: Annotated[str, AfterValidator(_text_encoding)] | None = None

    @property
    def sources(self) -> dict[str, list[Path]]:
        """Return the files of each split. Dev and test are drawn from train if they have none."""
        return {"train": self.data or self.train, "dev": self.dev, "test": self.test}

    @property
    def secrets(self) -> list[Path]:
        """Return the paths that no harness or proposer may read."""
        return [path for paths in self.sources.values() for path in paths]

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if self.data and self.train:
            raise ValueError("both data and train are set. Keep one of them")
        if not self.sources["train"]:
            raise ValueError('no data is named. Set data = "FILE", or train, dev and test')
        return self
