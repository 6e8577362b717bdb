"""Sorts and filters attempts, and lays them out as a flat table."""

import csv
import io
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, get_args

from archive.errors import InputError
from archive.records import Attempt, OperatorName, Outcome
from coevo.reporting.fields import AttemptSummary, summarise
from coevo.text import printable
from coevo.views import Spend

T = TypeVar("T")
OPERATORS: tuple[str, ...] = get_args(OperatorName)
OUTCOMES: tuple[str, ...] = get_args(Outcome)
# For each order: the value to sort by, and whether the highest comes first.
SORTS: dict[str, tuple[Callable[[Attempt], float | str | None], bool]] = {
    "oldest": (lambda attempt: attempt.number, False),
    "newest": (lambda attempt: attempt.number, True),
    "score": (lambda attempt: attempt.dev_score, True),
    "gain": (lambda attempt: attempt.dev_gain, True),
    "tokens": (lambda attempt: attempt.tokens_per_task, False),
    "cost": (lambda attempt: attempt.spent.tokens, True),
    "operator": (lambda attempt: attempt.operator, False),
    "outcome": (lambda attempt: attempt.outcome, False),
}
COLUMNS = [
    *(name for name in AttemptSummary.model_fields if name != "spent"),
    *(f"spent_{unit}" for unit in Spend.model_fields),
]


def one_of(what: str, value: str, known: Sequence[str]) -> str:
    """Return the value if it is known, and else raise an InputError that lists the choices."""
    if value not in known:
        raise InputError(f'There is no {what} "{value}". Use one of: {", ".join(known)}.')
    return value


def in_order(items: list[T], value_of: Callable[[T], Any], *, descending: bool) -> list[T]:
    """Sort items by a value. Those whose value is None come last, in either direction."""
    valued = [item for item in items if value_of(item) is not None]
    rest = [item for item in items if value_of(item) is None]
    return [*sorted(valued, key=value_of, reverse=descending), *rest]


def select(
    attempts: list[Attempt],
    sort: str = "oldest",
    operators: Sequence[str] = (),
    outcomes: Sequence[str] = (),
    *,
    reverse: bool = False,
) -> list[Attempt]:
    """Filter and sort attempts."""
    value_of, descending = SORTS[one_of("order", sort, list(SORTS))]
    operators = [one_of("operator", name, OPERATORS) for name in operators] or OPERATORS
    outcomes = [one_of("outcome", name, OUTCOMES) for name in outcomes] or OUTCOMES
    kept = [
        attempt
        for attempt in attempts
        if attempt.operator in operators and attempt.outcome in outcomes
    ]
    return in_order(kept, value_of, descending=descending != reverse)


def flat_rows(attempts: list[Attempt], judge: str | None) -> list[dict[str, Any]]:
    """Return a row for each attempt, with a column for each unit of `spent`."""
    rows = [summarise(attempt, judge).model_dump() for attempt in attempts]
    for row in rows:
        row |= {f"spent_{unit}": amount for unit, amount in row.pop("spent").items()}
    return rows


def _cell(value: Any) -> Any:
    """Return a value as a CSV cell that a spreadsheet will not reinterpret.

    A spreadsheet would run text that starts like a formula, and read an id such as 1e234567 as a
    number. A leading apostrophe keeps either as text.
    """
    if isinstance(value, list):
        value = " ".join(value)
    if not isinstance(value, str):
        return value
    text = printable(value)
    like_a_number = text.replace("e", "", 1).isdigit()
    like_a_formula = text.lstrip().startswith(tuple("=+-@＝＋－＠"))  # noqa: RUF001
    return f"'{text}" if like_a_number or like_a_formula else text


def as_csv(attempts: list[Attempt], judge: str | None) -> str:
    rows = [[_cell(row[name]) for name in COLUMNS] for row in flat_rows(attempts, judge)]
    file = io.StringIO()
    csv.writer(file, lineterminator="\n").writerows([COLUMNS, *rows])
    return file.getvalue()
