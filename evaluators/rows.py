"""Reads CSV and JSON Lines files into rows that remember where they came from."""

import codecs
import csv
import difflib
import io
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from archive.errors import InputError

_DELIMITERS = ",;\t"


class _Decimal(float):
    """Remembers how it was written: 1.10 is not the same answer as 1.1."""

    def __init__(self, written: str) -> None:
        self.written = written


def _column_key(name: str) -> str:
    return name.strip().casefold()


@dataclass(frozen=True)
class Row:
    place: str
    values: dict[str, Any]

    def value(self, column: str) -> Any:
        """A column's name may differ from the one asked for in case and outer spaces."""
        names = [name for name in self.values if name == column] or [
            name for name in self.values if _column_key(name) == _column_key(column)
        ]
        if len(names) != 1:
            close = difflib.get_close_matches(column, list(self.values), n=1)
            advice = f'Did you mean "{close[0]}"?' if close else "Add it, or name one of those."
            have = ", ".join(f'"{name}"' for name in list(self.values)[:20])
            raise InputError(f'{self.place}: no column "{column}". It has {have}. {advice}')
        return self.values[names[0]]

    def text(self, column: str) -> str:
        value = self.value(column)
        if isinstance(value, _Decimal):
            return value.written
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        if value is None or not text.strip():
            raise InputError(
                f'{self.place}: no value in column "{column}". Fill it in, or remove the row.'
            )
        return text.encode(errors="replace").decode().strip()


def read_text(path: Path) -> str:
    """UTF-8, or UTF-16 with a byte order mark, with every kind of line end read as one."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check the path.") from error
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path} line {line}: this is not UTF-8. Save it as UTF-8.") from error
    if "\0" in text:
        raise InputError(f"{path} holds NUL bytes, so it is not UTF-8 text. Save it as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_rows(path: Path) -> list[Row]:
    suffix = path.suffix.lower()
    if suffix in (".jsonl", ".ndjson"):
        rows = list(_json_lines(path))
    elif suffix in (".csv", ".tsv"):
        rows = list(_csv(path))
    else:
        raise InputError(f"{path} is not a .csv, .tsv or .jsonl file. Save it as one of those.")
    if not rows:
        raise InputError(f"{path} has no rows. Add some, or name another file.")
    return rows


def _json_lines(path: Path) -> Iterator[Row]:
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        if not line.strip():
            continue
        place = f"{path} line {number}"
        try:
            values = json.loads(line, parse_float=_Decimal)
        except (ValueError, RecursionError) as error:
            reason = getattr(error, "msg", "it is too large or too deeply nested")
            raise InputError(
                f"{place}: not valid JSON ({reason}). Put one whole object on each line."
            ) from error
        if not isinstance(values, dict):
            raise InputError(f"{place}: not a JSON object. Put one {{...}} on each line.")
        yield Row(place, values)


def _csv(path: Path) -> Iterator[Row]:
    text = read_text(path)
    first_line = text.lstrip().partition("\n")[0]
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    reader = csv.reader(
        io.StringIO(text), delimiter=max(_DELIMITERS, key=first_line.count), strict=True
    )
    header: list[str] | None = None
    line = 1
    try:
        for cells in reader:
            place, line = f"{path} line {line}", reader.line_num + 1
            if not any(cell.strip() for cell in cells):
                continue
            if header is None:
                header = _checked_header(place, cells)
            elif any(cell.strip() for cell in cells[len(header) :]):
                raise InputError(
                    f"{place}: {len(cells)} values under a header of {len(header)}. Quote values "
                    "that hold the separator, and make sure that the first line is the header."
                )
            else:
                yield Row(place, dict(zip(header, cells + [""] * len(header), strict=False)))
    except csv.Error as error:
        raise InputError(
            f'{path} line {line}: broken quoting ({error}). Close the quote, and write "" for a '
            "quote inside one."
        ) from error


def _checked_header(place: str, cells: list[str]) -> list[str]:
    for name in cells:
        if name.strip() and cells.count(name) > 1:
            raise InputError(f'{place}: two columns are named "{name}". Rename one.')
    return cells
