"""Reads tables, as people and programs save them, into rows that remember where they came from."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from archive.errors import InputError
from evaluators.rows.columnar import parquet_rows, saved_dataset_rows
from evaluators.rows.delimited import delimited_rows
from evaluators.rows.json_rows import json_rows, read_json, zipped_json_rows
from evaluators.rows.row import Row
from evaluators.rows.text import read_text
from evaluators.rows.workbook import workbook_rows

__all__ = ["Row", "read_json", "read_rows", "read_text"]

_READERS: dict[str, Callable[[Path, Sequence[str]], Iterator[Row]]] = {
    ".csv": delimited_rows,
    ".tsv": delimited_rows,
    ".json": json_rows,
    ".jsonl": json_rows,
    ".ndjson": json_rows,
    ".parquet": parquet_rows,
    ".xlsx": workbook_rows,
    ".zip": zipped_json_rows,
}


def read_rows(path: Path, wanted: Sequence[str] = (), encoding: str | None = None) -> list[Row]:
    """Read a table in any supported format.

    The `wanted` columns help to tell a header from a title above it, and one sheet from another.
    """
    reader = saved_dataset_rows if path.is_dir() else _READERS.get(path.suffix.lower())
    if reader is None:
        raise InputError(f"{path} is not one of {', '.join(_READERS)}. Save it as one of those.")
    if not (rows := list(reader(path, wanted))):
        raise InputError(f"{path} has no rows. Add some, or name another file.")
    return rows
