"""The parts of a campaign's settings that every suite shares."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, model_validator

from archive.records import Record


def beside_campaign(path: Path | str, info: ValidationInfo) -> Path:
    """Paths are relative to the campaign file, whose folder is the validation context."""
    return (Path(info.context or ".") / Path(path).expanduser()).resolve()


def existing(path: Path | str, info: ValidationInfo) -> Path:
    resolved = beside_campaign(path, info)
    if not resolved.exists():
        raise ValueError(f"{resolved} does not exist. Paths are relative to the campaign file")
    return resolved


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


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

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if self.data and self.train:
            raise ValueError("both data and train are set. Keep one of them")
        if not (self.data or self.train):
            raise ValueError('no data is named. Set data = "FILE", or train, dev and test')
        return self
