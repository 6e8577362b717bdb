"""Reads Parquet files, and folders written by the datasets library's `save_to_disk`."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from archive.errors import InputError
from evaluators.rows import limits
from evaluators.rows.row import Row, Rows, Unreadable
from evaluators.rows.source import Source

BATCH_ROWS = 64
_MEMORY_PER_BYTE = 5  # for Arrow's copy of a value, and Python's
_MEMORY_PER_VALUE = 100  # bytes


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    import pyarrow

    try:
        yield
    except MemoryError:
        raise  # Arrow's is also an ArrowException.
    except (pyarrow.ArrowException, OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} cannot be read ({str(error)[:200]}). Save it again.") from error


def _plain(value: Any) -> Any:
    """Convert a value to the types that JSON has."""
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, bytes):
        return value.decode()
    return value if isinstance(value, str | int | float | None) else str(value)


def _cell(value: Any, labels: list[str] | None) -> Any:
    if labels and isinstance(value, list):
        return [_cell(item, labels) for item in value]
    if labels and isinstance(value, int):
        return labels[value] if 0 <= value < len(labels) else None  # -1 stands for no label
    if isinstance(value, Unreadable):
        return value
    try:
        return _plain(value)
    except UnicodeDecodeError:
        return Unreadable("it holds bytes that are not text. Use another column.")


def _values(column: Any) -> list[Any]:
    import pyarrow

    if pyarrow.types.is_float32(column.type):  # or 1.1 would become 1.100000023841858
        column = column.cast(pyarrow.string()).cast(pyarrow.float64())
    try:
        return column.to_pylist()
    except (OverflowError, ValueError) as error:
        unreadable = Unreadable(f"a value near here cannot be read ({error}). Correct it.")
        return [unreadable] * len(column)


def _label_names(feature: Any) -> list[str] | None:
    if not isinstance(feature, dict):
        return None
    is_label = feature.get("_type") == "ClassLabel"
    return feature["names"] if is_label else _label_names(feature.get("feature"))


def _within_limit(source: Source, batches: Iterator[Any]) -> Iterator[dict[str, Any]]:
    """Yield the rows, checking their size as they are read, since compression hides it."""
    size = 0
    for batch in batches:
        size += batch.nbytes
        if size > limits.LARGEST_FILE:
            raise limits.too_large(source.path)
        source.reserve(batch.nbytes * _MEMORY_PER_BYTE)
        names = batch.schema.names
        duplicates = {
            name: Unreadable("two columns have that name. Rename one.")
            for name in names
            if names.count(name) > 1
        }
        for cells in zip(*map(_values, batch.columns), strict=True):
            yield dict(zip(names, cells, strict=True)) | duplicates


def arrow_rows(source: Source, batches: Iterator[Any], features: dict[str, Any]) -> Iterator[Row]:
    """Yield the rows, with each class label's number replaced by its name."""
    labels = {name: _label_names(feature) for name, feature in features.items()}
    for number, values in enumerate(_within_limit(source, batches), start=1):
        cells = {name: _cell(value, labels.get(name)) for name, value in values.items()}
        yield Row(f"{source.path} row {number}", cells)


def _batch_rows(source: Source, metadata: Any) -> int:
    """Return how many rows can safely be unpacked at once, or refuse the file if none can.

    Parquet stores a repeated value once, so each row may be as large as its whole row group.
    """
    groups = [metadata.row_group(n) for n in range(metadata.num_row_groups)]
    chunks = [group.column(n) for group in groups for n in range(group.num_columns)]
    limits.check_file(source.path, sum(chunk.total_uncompressed_size for chunk in chunks))
    source.reserve(_MEMORY_PER_VALUE * sum(chunk.num_values for chunk in chunks))
    largest = max((group.total_byte_size for group in groups), default=0)
    return max(1, min(BATCH_ROWS, source.memory.left() // (largest * _MEMORY_PER_BYTE + 1)))


def parquet_rows(source: Source) -> Rows:
    from pyarrow import parquet

    limits.check_file(source.path)
    with _reading(source.path), parquet.ParquetFile(source.path) as file:
        described = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
        batches = file.iter_batches(_batch_rows(source, file.metadata))
        yield from arrow_rows(source, batches, described.get("info", {}).get("features", {}))


def _shards(folder: Path, names: list[str]) -> Iterator[Any]:
    from pyarrow import ipc

    for name in names:
        with ipc.open_stream(folder / Path(name).name) as shard:
            for batch in shard:
                yield from (batch.slice(n, BATCH_ROWS) for n in range(0, len(batch), BATCH_ROWS))


def saved_dataset_rows(source: Source) -> Rows:
    folder = source.path
    if splits := sorted(state.parent for state in folder.glob("*/state.json")):
        raise InputError(
            f"{folder} holds the splits {', '.join(split.name for split in splits)}. Name their "
            f'folders, as in train = "{splits[-1]}".'
        )
    if not (folder / "state.json").is_file():
        raise InputError(f"{folder} is a folder, but not a saved data set. Name the files in it.")
    with _reading(folder):
        state, info = (
            json.loads((folder / f"{n}.json").read_bytes()) for n in ("state", "dataset_info")
        )
        batches = _shards(folder, [shard["filename"] for shard in state["_data_files"]])
        yield from arrow_rows(source, batches, info.get("features") or {})
