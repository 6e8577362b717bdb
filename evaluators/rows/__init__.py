"""Reads tables, as people and programs save them, into rows that remember where they came from."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from archive.errors import InputError
from evaluators.rows.columnar import parquet_rows, saved_dataset_rows
from evaluators.rows.delimited import delimited_rows
from evaluators.rows.hub import hub_rows, is_hub_id
from evaluators.rows.json_rows import json_rows, read_json
from evaluators.rows.packed import COMPRESSIONS, format_suffix
from evaluators.rows.row import Row, Rows
from evaluators.rows.source import Source
from evaluators.rows.text import read_text
from evaluators.rows.workbook import workbook_rows

__all__ = ["Row", "read_json", "read_rows", "read_text"]

Reader = Callable[[Source], Rows]

_TEXT_READERS: dict[str, Reader] = {
    ".csv": delimited_rows,
    ".tsv": delimited_rows,
    ".json": json_rows,
    ".jsonl": json_rows,
    ".ndjson": json_rows,
}
_READERS = _TEXT_READERS | {".parquet": parquet_rows, ".xlsx": workbook_rows, ".zip": json_rows}
_MEMORY_PER_TASK = 3_000  # bytes that each row takes later, as a task in a split
_CELLS_BETWEEN_CHECKS = 2_000


def _reader(path: Path) -> Reader:
    if is_hub_id(path):
        return hub_rows
    if path.is_dir():
        return saved_dataset_rows
    if reader := _READERS.get(path.suffix.lower()) or _TEXT_READERS.get(format_suffix(path)):
        return reader
    raise InputError(
        f"{path} is not one of {', '.join(_READERS)}, or one of the text formats followed by "
        f"{', '.join(COMPRESSIONS)}. Save it as one of those."
    )


def _all_rows(source: Source) -> list[Row]:
    rows, cells = [], 0
    with closing(_reader(source.path)(source)) as read:
        for row in read:
            rows.append(row)
            cells += 1 + len(row.values)
            if cells > _CELLS_BETWEEN_CHECKS:
                source.reserve(len(rows) * _MEMORY_PER_TASK)
                cells = 0
    return rows


def read_rows(path: Path, wanted: Sequence[str] = (), encoding: str | None = None) -> list[Row]:
    """Read a table in any supported format, or a hub data set whose id starts with `hf:`.

    The `wanted` columns help to tell a header from a title above it, and one sheet from another.
    A text file's encoding is guessed unless it is given.
    """
    source = Source(path, wanted, encoding)
    try:
        rows = _all_rows(source)
    except MemoryError:
        raise source.memory.refusal(path) from None
    if not rows:
        raise InputError(f"{path} has no rows. Add some, or name another file.")
    rows[0] = replace(rows[0], notes=tuple(source.notes))
    return rows
