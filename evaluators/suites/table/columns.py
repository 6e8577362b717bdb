"""Guesses a table's input, target and scorer, for a starter campaign that the user then reads."""

from pathlib import Path
from statistics import fmean

from archive.errors import InputError
from evaluators.data.labels import closed_set
from evaluators.rows import read_rows
from evaluators.rows.row import Row, Unreadable
from evaluators.scoring.numbers import numbers_in
from evaluators.suites.table.chats import messages_in

_INPUTS = ("input", "prompt", "question", "text", "query", "request", "instruction", "message")
_TARGETS = ("target", "label", "answer", "expected", "output", "category", "intent", "class")


def _by_name(columns: list[str], usual: tuple[str, ...]) -> str | None:
    return next((c for name in usual for c in columns if c.strip().casefold() == name), None)


def _scorer(answers: list[str]) -> str:
    if closed_set(answers):
        return "exact"
    if all(len(numbers_in(a)) == 1 and not any(map(str.isalpha, a)) for a in answers):
        return "numeric"
    return "exact" if fmean(len(answer.split()) for answer in answers) <= 3 else "token_f1"


def _is_whole_chat(row: Row, column: str) -> bool:
    if isinstance(row.values.get(column), Unreadable):
        return False
    roles = [message["role"] for message in messages_in(row, column) or []]
    return roles[-2:] == ["user", "assistant"]


def _answer(row: Row, column: str) -> str:
    chat = messages_in(row, column)
    return chat[-1]["content"] if chat else row.text(column)


def guess_columns(file: Path, input: str | None, target: str | None) -> dict[str, str]:
    """Guess the columns by their names. Failing that, the target is last and the input longest."""
    rows = read_rows(file, [name for name in (input, target) if name])
    columns = [name for name in rows[0].values if name.strip() and name not in (input, target)]
    chats = [
        column for column in ([input] if input else columns) if _is_whole_chat(rows[0], column)
    ]
    if chats and target in (None, chats[0]):
        answers = [_answer(row, chats[0]) for row in rows]
        return {"input": chats[0], "target": chats[0], "scorer": _scorer(answers)}
    if len(columns) < (input is None) + (target is None):
        raise InputError(f"{file} has only one column. It needs an input and a target.")

    def length(column: str) -> int:
        return sum(len(str(row.values.get(column, ""))) for row in rows)

    input = input or _by_name(columns, _INPUTS)
    target = target or _by_name(columns, _TARGETS)
    input = input or max((column for column in columns if column != target), key=length)
    target = target or [column for column in columns if column != input][-1]
    return {"input": input, "target": target, "scorer": _scorer([_answer(r, target) for r in rows])}
