"""Sorts and filters attempts, and lays them out as a flat table."""

import csv
import io
from collections.abc import Callable, Sequence
from typing import Any, get_args

from archive.errors import InputError
from archive.records import Attempt, OperatorName, Outcome, Spend
from coevo.reporting.fields import AttemptSummary, summarise
from coevo.text import printable

OPERATORS: tuple[str, ...] = get_args(OperatorName)
OUTCOMES: tuple[str, ...] = get_args(Outcome)
# What is sorted by, and whether the highest comes first.
SORTS: dict[str, tuple[Callable[[Attempt], float | None], bool]] = {
    "oldest": (lambda attempt: attempt.number, False),
    "newest": (lambda attempt: attempt.number, True),
    "score": (lambda attempt: attempt.dev_score, True),
    "gain": (lambda attempt: attempt.dev_gain, True),
    "tokens": (lambda attempt: attempt.tokens_per_task, False),
    "cost": (lambda attempt: attempt.spent.tokens, True),
}
COLUMNS = [
    *(name for name in AttemptSummary.model_fields if name != "spent"),
    *(f"spent_{unit}" for unit in Spend.model_fields),
]


def one_of(what: str, value: str, known: Sequence[str]) -> str:
    if value not in known:
        raise InputError(f'There is no {what} "{value}". Use one of: {", ".join(known)}.')
    return value


def select(
    attempts: list[Attempt],
    sort: str = "oldest",
    operators: Sequence[str] = (),
    outcomes: Sequence[str] = (),
) -> list[Attempt]:
    """Those that lack the figure which is sorted by come last."""
    figure, descending = SORTS[one_of("order", sort, list(SORTS))]
    operators = [one_of("operator", name, OPERATORS) for name in operators] or OPERATORS
    outcomes = [one_of("outcome", name, OUTCOMES) for name in outcomes] or OUTCOMES
    kept = [a for a in attempts if a.operator in operators and a.outcome in outcomes]
    sign = -1 if descending else 1
    return sorted(kept, key=lambda one: (figure(one) is None, sign * (figure(one) or 0)))


def flat_rows(attempts: list[Attempt], judge: str | None) -> list[dict[str, Any]]:
    rows = [summarise(attempt, judge).model_dump() for attempt in attempts]
    for row in rows:
        row |= {f"spent_{unit}": amount for unit, amount in row.pop("spent").items()}
    return rows


def _cell(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula, and read an id such as 1e234567 as
    a number. An apostrophe keeps either as text."""
    if isinstance(value, list):
        value = " ".join(value)
    if not isinstance(value, str):
        return value
    text = printable(value)
    numeric = text.replace("e", "", 1).isdigit()
    return "'" * (numeric or text.lstrip().startswith(tuple("=+-@＝＋－＠"))) + text  # noqa: RUF001


def as_csv(attempts: list[Attempt], judge: str | None) -> str:
    rows = [[_cell(row[name]) for name in COLUMNS] for row in flat_rows(attempts, judge)]
    csv.writer(file := io.StringIO(), lineterminator="\n").writerows([COLUMNS, *rows])
    return file.getvalue()
