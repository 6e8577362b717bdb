"""Reads the choices of multiple-choice rows, and works out which of them each target names."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from string import ascii_uppercase as LETTERS
from typing import Any

from archive.errors import InputError
from evaluators.rows import Row
from evaluators.rows.cells import as_text, structured
from evaluators.rows.row import column_key
from evaluators.scoring.choice import choices_in
from evaluators.scoring.text import folded

_LISTS = ("choices", "options", "endings", "answer_choices", "candidates", "question.choices")
_ONE_EACH = re.compile(
    r"(?:(?:option|choice|(?:mc_)?answer|ending|sol|opt?)[ _]?([a-j\d])|([a-j]))"
)
_BETWEEN_CHOICES = re.compile(r"(?:\s*[,;|]\s*|\s+)(?=\(?[B-Jb-j](?:[.:] | ?\)))")
_OWN_LABEL = re.compile(r"\(?([A-Za-z])(?:[.:] | ?\)) *(.+)", re.DOTALL)


@dataclass(frozen=True)
class Choices:
    """Holds a row's choices, and the labels that the row gives them, if any."""

    texts: list[str]
    labels: list[str]


def choice_columns(row: Row) -> list[str]:
    """Return the column that lists the choices, or the columns that have one each, if any do."""
    for name in _LISTS:
        if row.has(name) and _listed(structured(row.value(name))):
            return [next((c for c in row.values if column_key(c) == name), name)]
    matches = {name: _ONE_EACH.fullmatch(column_key(name)) for name in row.values}
    by_mark = {match[1] or match[2]: name for name, match in matches.items() if match}
    marks = "".join(sorted(by_mark))
    is_a_series = len(marks) > 1 and any(
        series.startswith(marks) for series in ("abcdefghij", "0123456789", "123456789")
    )
    return [by_mark[mark] for mark in marks] if is_a_series else []


def _listed(value: Any) -> Choices | None:
    if isinstance(value, str) and _OWN_LABEL.fullmatch(value.strip()):
        value = _BETWEEN_CHOICES.split(value.strip())
    if isinstance(value, list) and all(isinstance(item, dict) and "text" in item for item in value):
        value = {key: [item.get(key) for item in value] for key in ("text", "label")}
    if isinstance(value, dict) and isinstance(value.get("text"), list):
        labels = [as_text(label) for label in value.get("label") or [] if label is not None]
        return Choices([*map(as_text, value["text"])], labels)
    if isinstance(value, dict):
        given = {label: text for label, text in value.items() if text is not None}
        return Choices([*map(as_text, given.values())], [*given])
    if not isinstance(value, list):
        return None
    texts = [*map(as_text, value)]
    lettered = [match for text in texts if (match := _OWN_LABEL.fullmatch(text))]
    if "".join(match[1] for match in lettered).upper() == LETTERS[: len(texts)]:
        return Choices([match[2] for match in lettered], [])
    return Choices(texts, [])


def read_choices(row: Row, columns: Sequence[str], request: str) -> Choices:
    """Return a row's choices. Without columns, they are those that its request lists itself."""
    if not columns:
        return Choices([*choices_in(request).values()], [])
    if len(columns) == 1:
        choices = _listed(structured(row.value(columns[0])))
    else:
        last = max((at for at, name in enumerate(columns) if row.is_filled(name)), default=0)
        choices = Choices([row.text(name) for name in columns[: last + 1]], [*columns[: last + 1]])
    if choices is None or not 2 <= len(choices.texts) <= len(LETTERS):
        raise InputError(
            f'{row.place}: column "{columns[0]}" does not list from 2 to {len(LETTERS)} choices. '
            "Give a list there, or name a column for each choice in suite.choices."
        )
    return choices


def _position(target: str, names: Sequence[str]) -> int | None:
    if target in names:
        return names.index(target)
    keys = [*map(folded, names)]
    return keys.index(folded(target)) if folded(target) in keys else None


def _by_label(target: str, choices: Choices) -> int | None:
    if (position := _position(target, choices.labels)) is not None:
        return position
    lettered = _OWN_LABEL.fullmatch(target)
    letter = lettered[1] if lettered else target.strip("().")
    return _position(letter, [*LETTERS[: len(choices.texts) or None]])


def _by_text(target: str, choices: Choices) -> int | None:
    return _position(target, choices.texts)


def _by_index(first: int) -> Callable[[str, Choices], int | None]:
    def position(target: str, choices: Choices) -> int | None:
        indexes = [str(index + first) for index in range(len(choices.texts))]
        return _position(target.removesuffix(".0"), indexes)

    return position


def right_letters(
    rows: Sequence[Row], target: str, choices: Sequence[Choices], first_index: int | None
) -> tuple[list[str], int | None]:
    """Return each row's right letter and, if the targets are indexes, the index of choice A.

    The whole column is read in one way: as labels or letters, as texts, or as indexes.
    """
    targets = [row.text(target) for row in rows]
    ways: dict[int | str, Callable[[str, Choices], int | None]] = {}
    if first_index is None:
        ways = {"label": _by_label, "text": _by_text}
    ways |= {base: _by_index(base) for base in (0, 1) if first_index in (None, base)}
    readings = {name: [*map(way, targets, choices)] for name, way in ways.items()}
    whole = [name for name, positions in readings.items() if None not in positions]
    if not whole:
        closest = min(readings.values(), key=lambda positions: positions.count(None))
        at = closest.index(None)
        raise InputError(
            f'{rows[at].place}: the target "{targets[at][:80]}" names none of the row\'s '
            f"{len(choices[at].texts)} choices. Give every target as a letter, an index or a "
            "choice's text. If the columns are the wrong ones, set suite.target and suite.choices, "
            "or give `coevo init` --target and --choices."
        )
    # Where the choices are small numbers, a column of integers is one of indexes.
    if whole[0] == "text" and whole[1:] and isinstance(rows[0].value(target), int):
        whole = whole[1:]
    if whole[0] != "label" and any(readings[name] != readings[whole[0]] for name in whole):
        meaning = (
            "count from 0 or from 1" if whole == [0, 1] else "be indexes or the choices' texts"
        )
        raise InputError(
            f'{rows[0].place}: the numbers in column "{target}" could {meaning}. Set '
            "suite.first_index, or give `coevo init` --first-index, or write them as letters."
        )
    way = whole[0]
    letters = [LETTERS[position or 0] for position in readings[way]]
    return letters, way if isinstance(way, int) else None
