"""Represents one row of a table, whatever kind of file it came from."""

import difflib
import json
import math
from dataclasses import dataclass
from typing import Any

from archive.errors import InputError
from evaluators.rows.limits import check_row


class WrittenNumber(float):
    """Remembers how a number was written, since 1.10 is not the same answer as 1.1."""

    def __init__(self, written: str) -> None:
        self.written = written


@dataclass(frozen=True)
class Unreadable:
    """Stands for a value with no clear text form. It is an error only in a column that is used."""

    why: str


def column_key(name: str) -> str:
    return " ".join(name.split()).casefold()


@dataclass(frozen=True)
class Row:
    """Holds a row's values, and its place in its file for error messages."""

    place: str
    values: dict[str, Any]

    def __post_init__(self) -> None:
        check_row(self.place, self.values)

    def has(self, column: str) -> bool:
        key = column_key(column)
        return any(column_key(name) == key and v is not None for name, v in self.values.items())

    def value(self, column: str) -> Any:
        """Return a column's value, ignoring differences of case and spacing in its name."""
        names = [name for name in self.values if name == column] or [
            name for name in self.values if column_key(name) == column_key(column)
        ]
        if len(names) > 1:
            raise InputError(
                f'{self.place}: "{column}" could be "{names[0]}" or "{names[1]}". Rename one.'
            )
        if not names:
            close = difflib.get_close_matches(column, list(self.values), n=1)
            advice = f'Did you mean "{close[0]}"?' if close else "Add it, or name one of those."
            have = ", ".join(f'"{name[:60]}"' for name in list(self.values)[:20])
            raise InputError(f'{self.place}: no column "{column}". It has {have}. {advice}')
        if isinstance(value := self.values[names[0]], Unreadable):
            raise InputError(f'{self.place}, column "{column}": {value.why}')
        return value

    def text(self, column: str) -> str:
        value = self.value(column)
        if isinstance(value, WrittenNumber):
            return value.written
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        if value is None or (isinstance(value, float) and math.isnan(value)) or not text.strip():
            raise InputError(
                f'{self.place}: no value in column "{column}". Fill it in, or remove the row.'
            )
        return text.encode(errors="replace").decode().strip()
