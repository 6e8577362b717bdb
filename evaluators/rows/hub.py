"""Reads a data set from the Hugging Face Hub, named `hf:OWNER/NAME[/CONFIG][:SPLIT]`."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from archive.errors import InputError
from evaluators.rows import limits
from evaluators.rows.columnar import BATCH_ROWS, arrow_rows
from evaluators.rows.row import Rows
from evaluators.rows.source import Source

PREFIX = "hf:"
FORM = "hf:OWNER/NAME[/CONFIG][:SPLIT]"
_NAME = r"\w[\w.-]*"
_ID = re.compile(
    rf"(?P<repository>{_NAME}/{_NAME})(?:@(?P<revision>{_NAME}))?(?:/(?P<config>[^/:]+))?"
    r"(?::(?P<split>\w[\w.]*)(?P<part>\[-?\d*%?:-?\d*%?\])?)?"
)
_LISTED = 20


@dataclass(frozen=True)
class HubId:
    """Names a data set, and optionally its revision, configuration, split and a slice of that."""

    repository: str
    revision: str | None
    config: str | None
    split: str | None
    part: str | None

    @classmethod
    def parse(cls, text: Path | str) -> Self | None:
        """Return the id that the text spells, with or without its prefix, or None."""
        parts = _ID.fullmatch(str(text).removeprefix(PREFIX))
        return cls(**parts.groupdict()) if parts else None

    def __str__(self) -> str:
        optional = {"@": self.revision, "/": self.config, ":": self.split, "": self.part}
        return PREFIX + self.repository + "".join(k + v for k, v in optional.items() if v)


def is_hub_id(source: Path | str) -> bool:
    """Return whether a data source is a hub id. Settings make every other source absolute."""
    return str(source).startswith(PREFIX)


def _tables_folder() -> Path:
    """Return the cache folder of `datasets`, without the seconds that importing it takes."""
    from huggingface_hub import constants

    usual = Path(constants.HF_HOME) / "datasets"
    return Path(os.environ.get("HF_DATASETS_CACHE", usual)).expanduser().resolve()


def cache_folders() -> list[Path]:
    """Return the folders that hold downloaded files, and the tables made from them.

    The hub's client keeps some files in stores that all repositories share, so these are whole
    caches and not one data set's part of them.
    """
    from huggingface_hub import constants

    downloads = (constants.HF_HUB_CACHE, constants.HF_XET_CACHE)
    return [*(Path(folder).resolve() for folder in downloads), _tables_folder()]


@contextmanager
def _loading(name: HubId) -> Iterator[None]:
    """Keep `datasets` from reporting the download, and turn its errors into InputError."""
    from unittest.mock import patch

    from datasets import config
    from huggingface_hub import constants

    try:
        # The user's own notebook may share this process, so the settings are put back.
        with (
            patch.multiple(config, HF_UPDATE_DOWNLOAD_COUNTS=False, USE_PARQUET_EXPORT=False),
            patch.multiple(constants, HF_HUB_DISABLE_TELEMETRY=True),
        ):
            yield
    except (InputError, MemoryError):
        raise
    except Exception as error:  # The hub's client and each format's loader raise their own.
        raise InputError(
            f"{name} cannot be loaded from the Hugging Face Hub ({str(error)[:300]}). Check the "
            "id, the network and HF_TOKEN. If you meant a local path, it does not exist."
        ) from error


def _builder(name: HubId) -> Any:
    """Return the builder of the id's configuration, which has downloaded no data yet."""
    import datasets

    # With this prefix, a local folder of the same name is not read in the data set's place.
    address = f"hf://datasets/{name.repository}"
    options = {"revision": name.revision, "cache_dir": str(_tables_folder())}
    try:
        return datasets.load_dataset_builder(address, name.config, **options)
    except ValueError:
        configs = datasets.get_dataset_config_names(address, revision=name.revision)
        if name.config in configs or (not name.config and len(configs) == 1):
            raise
    problem = f'no configuration "{name.config}"' if name.config else "several configurations"
    raise InputError(
        f"{name} has {problem}. It has {', '.join(configs[:_LISTED])}. Name one, as in "
        f'"{replace(name, config=configs[0])}".'
    )


def _chosen_split(name: HubId, splits: list[str]) -> str:
    """Return the split to read. Splits are never joined, since one may be a published test."""
    if name.split in splits or (not name.split and len(splits) == 1):
        return name.split or splits[0]
    problem = f'no split "{name.split}"' if name.split else "several splits"
    first = "train" if "train" in splits else splits[0]
    advice = f'Name one, as in "{replace(name, split=first)}".'
    if "test" in splits and first != "test":
        advice += f' To test on the published split, set test = "{replace(name, split="test")}".'
    raise InputError(f"{name} has {problem}. It has {', '.join(splits[:_LISTED])}. {advice}")


def _download_size(builder: Any) -> int:
    from huggingface_hub import HfFileSystem

    files = [file for split in (builder.config.data_files or {}).values() for file in split]
    size = 0
    for file in files:
        size += HfFileSystem().size(file)
        if size > limits.LARGEST_FILE:
            break  # A large data set has thousands of files.
    return size


def hub_rows(source: Source) -> Rows:
    if (name := HubId.parse(source.path)) is None:
        raise InputError(f'{source.path} is not a hub id. Write "{FORM}".')
    with _loading(name):
        builder = _builder(name)
        split = _chosen_split(
            name, [str(s) for s in builder.config.data_files or builder.info.splits]
        )
        if _download_size(builder) > limits.LARGEST_FILE:
            raise limits.too_large(source.path)
        builder.download_and_prepare()
        table = builder.as_dataset(split + (name.part or ""))
        batches = table.with_format("arrow").iter(BATCH_ROWS)
        yield from arrow_rows(source, batches, table.features.to_dict())
