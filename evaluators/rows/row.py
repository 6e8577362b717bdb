"""Represents one row of a table, whatever kind of file it came from."""

import math
from collections.abc import Generator
from dataclasses import dataclass
from typing import Any

from archive.errors import InputError
from evaluators.rows.cells import WrittenNumber, as_text
from evaluators.rows.limits import check_row
from evaluators.rows.paths import (
    AmbiguousName,
    NoSuchField,
    alternatives,
    column_key,
    first_step,
    follow,
)

__all__ = ["Row", "Rows", "Unreadable", "WrittenNumber", "column_key", "is_blank"]


@dataclass(frozen=True)
class Unreadable:
    """Stands for a value with no clear text form. It is an error only in a column that is used."""

    why: str


def is_blank(value: Any) -> bool:
    """Return whether a value is null, NaN or white space. An empty list or object is not blank."""
    if isinstance(value, str):
        return not value.strip()
    return value is None or (isinstance(value, float) and math.isnan(value))


@dataclass(frozen=True, slots=True)
class Row:
    """Holds a row's values, and its place in its file for error messages.

    A column is named regardless of case and spacing, and a nested field by its path, such as
    `answers.text`, `meta.tags.0` or `turns[-1].text`.
    """

    place: str
    values: dict[str, Any]
    # What the user should know of how the file was read. Only a file's first row has any.
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        check_row(self.place, self.values)

    def has(self, column: str) -> bool:
        """Return whether the column or nested field exists and is not null."""
        try:
            return self._find(column) is not None
        except NoSuchField:
            return False
        except AmbiguousName:
            return True

    def is_filled(self, column: str) -> bool:
        return self.has(column) and not is_blank(self.value(column))

    def value(self, column: str) -> Any:
        """Return the value of a column or nested field, or raise InputError if there is none."""
        try:
            value = self._find(column, explain=True)
        except (NoSuchField, AmbiguousName) as error:
            raise InputError(f"{self.place}: {error}") from None
        if isinstance(value, Unreadable):
            raise InputError(f'{self.place}, column "{column}": {value.why}')
        return value

    def text(self, column: str) -> str:
        """Return a value as text, in JSON unless it is a string. A blank value is an error."""
        value = self.value(column)
        if isinstance(value, WrittenNumber):
            return value.written
        if is_blank(value):
            raise InputError(
                f'{self.place}: no value in column "{column}". Fill it in, or remove the row.'
            )
        return as_text(value)

    def with_value(self, column: str, value: Any) -> "Row":
        """Return a copy in which the column or path, which must exist, gives another value."""
        key, rest = first_step(self.values, column) or (column, "")
        return Row(self.place, self.values | {column if rest else key: value}, self.notes)

    def _find(self, column: str, explain: bool = False) -> Any:
        if (step := first_step(self.values, column)) is None:
            # Looking for a similar name is slow, and `has` is called on every row.
            advice = alternatives(column, self.values) if explain else ""
            raise NoSuchField(f'no column "{column}". {advice}')
        key, rest = step
        value = self.values[key]
        return value if isinstance(value, Unreadable) else follow(value, key, rest)


Rows = Generator[Row, None, None]  # what a reader returns. Closing it closes the file.
