"""Reads a table's target column as the reference answers that its scorer expects."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from archive.errors import InputError
from evaluators.rows import Row
from evaluators.rows.cells import as_text, structured
from evaluators.scoring.numbers import numbers_in, possible_marks
from evaluators.scoring.numeric import final_part, has_a_formula
from evaluators.scoring.structured import json_values_in, set_text
from evaluators.scoring.text import composed
from evaluators.suites.table.cleaning import require_columns
from evaluators.thinking import after_thinking, starts_with_thinking

_YES, _NO = ("1", "1.0", "true", "yes", "x"), ("0", "0.0", "false", "no")
NO_ANSWER = "unanswerable"  # the reference of a row whose list of answers is empty


@dataclass(frozen=True)
class Target:
    """Holds a row's right answers. The first is the one that examples and training use."""

    accepted: list[str]
    private: dict[str, Any] = field(default_factory=dict)


def reference(text: str) -> str:
    """Return a reference without its thinking, which no answer is scored with."""
    return composed((starts_with_thinking(text) and after_thinking(text)) or text)


def are_flags(texts: Iterable[str]) -> bool:
    """Return whether cells only say yes or no, as where each label has a column of its own."""
    return all(text.casefold() in _YES + _NO for text in texts)


def with_gathered_targets(rows: list[Row], columns: list[str], name: str, scorer: str) -> list[Row]:
    """Add a column that lists the values of several. Under `set`, flags list their columns."""
    require_columns(rows, columns)
    cells = [{c: row.text(c) for c in columns if row.is_filled(c)} for row in rows]
    lists: list[list[str] | None] = [list(filled.values()) or None for filled in cells]
    if scorer == "set" and all(are_flags(filled.values()) for filled in cells):
        lists = [[c for c, text in filled.items() if text.casefold() in _YES] for filled in cells]
    return [
        replace(row, values=row.values | {name: items})
        for row, items in zip(rows, lists, strict=True)
    ]


def _is_list_of(value: Any, kinds: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, kinds) for item in value)


def target_values(rows: Sequence[Row], column: str) -> list[Any]:
    """Return the column's values. Text stands for a list only if all of it is lists of strings."""
    values = [row.value(column) for row in rows]
    read = []
    for value in values:
        read.append(structured(value))
        if not _is_list_of(read[-1], str):
            return values
    return read


def _alternatives(row: Row, column: str, value: Any, scorer: str, any_of: bool | None) -> list[str]:
    if scorer in ("json", "set") or any_of:
        value = structured(value)
    if any_of is None and scorer == "set":
        any_of = bool(value) and _is_list_of(value, list)
    elif any_of is None:
        any_of = scorer != "json" and _is_list_of(value, str | int | float)
    if any_of and isinstance(value, list):
        texts = [_as_reference(item, scorer) for item in value]
        return list(dict.fromkeys(filter(None, texts))) or [NO_ANSWER]
    if scorer in ("json", "set") and isinstance(value, list | dict):
        return [_as_reference(value, scorer)]
    return [row.text(column)]


def _as_reference(value: Any, scorer: str) -> str:
    if scorer == "set" and isinstance(value, list):
        return set_text([*map(as_text, value)])
    return getattr(value, "written", None) or as_text(value)


def read_targets(
    rows: Sequence[Row], column: str, scorer: str, any_of: bool | None
) -> list[Target]:
    return [
        Target([*map(reference, _alternatives(row, column, value, scorer, any_of))])
        for row, value in zip(rows, target_values(rows, column), strict=True)
    ]


def is_solution(text: str) -> bool:
    """Return whether a text is working that marks or states a final number or formula."""
    final = final_part(text)
    return final != text and ("\\" in text or not has_a_formula(text))


def check_readable(row: Row, target: Target, scorer: str, has_latex: bool) -> None:
    """Raise InputError if the scorer could not compare any answer with this target.

    In a column with LaTeX, a target that is not a number is taken for a formula.
    """
    for text in target.accepted:
        if scorer == "numeric" and not has_latex and has_a_formula(text):
            raise InputError(
                f'{row.place}: the target "{text[:80]}" is not one number. Write it like 1234.5, '
                "end a worked solution with #### and the number, or use another scorer."
            )
        if scorer == "json" and not json_values_in(text):
            raise InputError(
                f'{row.place}: the target "{text[:80]}" is not JSON. Correct it, or use another '
                "scorer."
            )


def has_decimal_commas(written: Sequence[tuple[Row, str]]) -> bool:
    """Return whether a column has decimal commas, or raise InputError if that is unclear.

    A number such as 0,125 or 1,234.5 shows the mark. One such as 1,250 does not.
    """
    shown, unclear, has_integers = set(), [], False
    for row, text in written:
        final = final_part(text)
        if "," not in final and "." not in final:
            has_integers = True
        elif len(marks := possible_marks(final)) == 1:
            shown |= marks
        elif numbers_in(final, ".") != numbers_in(final, ","):
            unclear.append((row, final))
    if len(shown) == 1 or not unclear:
        return shown == {","}
    # Beside plain integers, 1,250 is a larger integer, and 1.250 may be one too. On their own,
    # numbers with a point are decimals, and those with a comma may be too.
    doubtful = r"\d\.\d\d0(?!\d)" if has_integers else r"\d,\d"
    for row, final in unclear:
        if shown or re.search(doubtful, final):
            raise InputError(
                f'{row.place}: the target "{final[:80]}" could be {numbers_in(final, ".")[0]} or '
                f"{numbers_in(final, ',')[0]}, and its column does not show which. Set "
                'suite.decimal_mark to "." or ",", or give `coevo init` --decimal-mark.'
            )
    return False
