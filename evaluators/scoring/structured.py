"""Scores answers that have parts, JSON values and sets of labels, by the F1 of those parts."""

import json
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

from archive.episodes import Task
from evaluators.scoring.latex import marked_answer
from evaluators.scoring.text import composed, folded
from evaluators.suite import Grade

_Cut = Callable[[str], list[str]]

NO_ITEMS = "none"
_FENCE = re.compile(r"```[\w-]*\s*(.*?)```", re.DOTALL)
_DECODER = json.JSONDecoder(parse_constant=str, strict=False)
_MOST_STARTS = 200  # Each failed start may read to the end of the answer.
_LISTED = 8
_SEMICOLON = re.compile(r"[;|\uff1b\u061b]")
_COMMA = re.compile(r"[,\u3001\uff0c\u060c]")
_AND = re.compile(r" and ")
_BULLET = re.compile(r" *(?:[-*\u2022]|\d+[.)]) +")
_REMARK = re.compile(r": | [-\u2013\u2014] | \(")
_LEAD_IN = re.compile(r"^.*?(?::(?: |\W*$)|\uff1a)|^.*? (?:are|is) ")
_LATER_PARAGRAPHS = re.compile(rf"(?<![:\n])\n\n+(?!\n|{_BULLET.pattern}).*", re.DOTALL)
_WRAPPING = " \t\r\"'`*[]{}"


def _graded(matched: int, given: int, wanted: int, problems: list[str], read_as: str) -> Grade:
    f1 = 2 * matched / (given + wanted) if given + wanted else 1.0
    more = [f"There are {len(problems) - _LISTED} more."] if len(problems) > _LISTED else []
    metrics = {
        "all_right": (float(f1 == 1), 1.0),
        "precision": (float(matched), float(given)),
        "recall": (float(matched), float(wanted)),
    }
    return Grade(f1, " ".join(problems[:_LISTED] + more), read_as=read_as, metrics=metrics)


def json_values_in(answer: str) -> list[Any]:
    """Return the JSON values of an answer: all of it, its last code block, or those in prose."""
    for text in (answer, *reversed(_FENCE.findall(answer))):
        with suppress(ValueError, RecursionError):
            return [_DECODER.decode(text.strip())]
    values, reached = [], 0
    for start in islice(re.finditer(r"[{[]", answer), _MOST_STARTS):
        if start.start() < reached:
            continue
        try:
            value, reached = _DECODER.raw_decode(answer, start.start())
            values.append(value)
        except json.JSONDecodeError as error:
            reached = error.pos  # A part of a broken value is not the answer.
        except (ValueError, RecursionError):
            break
    return values


def _fields(value: Any) -> Iterator[tuple[tuple[str | int, ...], str]]:
    """Yield the path and the JSON text of each innermost value."""
    waiting: list[tuple[tuple[str | int, ...], Any]] = [((), value)]
    while waiting:
        path, item = waiting.pop()
        if item and isinstance(item, dict | list):
            parts = item.items() if isinstance(item, dict) else enumerate(item)
            waiting += reversed([((*path, key), part) for key, part in parts])
        else:
            is_whole = isinstance(item, float) and item.is_integer()
            yield path, composed(json.dumps(int(item) if is_whole else item, ensure_ascii=False))


def _name(path: tuple[str | int, ...]) -> str:
    return f'"{".".join(map(str, path))}"' if path else "The value"


def json_fields(task: Task, answer: str) -> Grade:
    """Give the F1 of the answer's fields, where a field is a path with its value."""
    reference = json_values_in(task.answer)[-1]
    wanted = dict(_fields(reference))
    values = json_values_in(answer)
    if not values:
        unread = _graded(0, 0, len(wanted), [], "")
        feedback = f"The answer is not valid JSON. Expected: {task.answer}"
        return Grade(0.0, feedback, malformed=True, metrics=unread.metrics)
    # Prose after the answer may have small values of its own, such as the citation [2].
    values = [value for value in values if type(value) is type(reference)] or values
    sizes = [sum(len(str(path)) + len(text) for path, text in _fields(one)) for one in values]
    value = [one for one, size in zip(values, sizes, strict=True) if size > 0.6 * max(sizes)][-1]
    given = dict(_fields(value))
    problems = [
        f"{_name(path)} is {given[path][:200]}, and should be {text}."
        if path in given
        else f"{_name(path)} is missing, and should be {text}."
        for path, text in wanted.items()
        if given.get(path) != text
    ]
    problems += [f"{_name(path)} should not be there." for path in given if path not in wanted]
    read_as = ", ".join(sorted(f"{_name(path)}: {text}" for path, text in given.items()))
    return _graded(len(given.items() & wanted.items()), len(given), len(wanted), problems, read_as)


def set_text(items: list[str]) -> str:
    """Write a set as a reference answer: with commas, or as JSON if that would be ambiguous."""
    text = ", ".join(items) or NO_ITEMS
    return text if items_in(text) == items else json.dumps(items, ensure_ascii=False)


def _item_key(item: str) -> str:
    return " ".join(folded(item).split()).strip(_WRAPPING).removesuffix(".").strip(_WRAPPING)


def _json_list(text: str) -> list[str] | None:
    """Return the items of a text's JSON list, which may be the only field of an object."""
    for value in reversed(json_values_in(text)):
        if isinstance(value, dict) and len(value) == 1:
            (value,) = value.values()
        if isinstance(value, list):
            return [item if isinstance(item, str) else json.dumps(item) for item in value]
    return None


def _pieces(text: str, wanted: Collection[str], cuts: Sequence[_Cut]) -> list[str]:
    """Cut a text in one way after another, until each piece is a wanted item or cannot be cut."""
    if not cuts or _item_key(text) in wanted:
        return [text]
    return [piece for part in cuts[0](text) for piece in _pieces(part, wanted, cuts[1:])]


def _without_lead_in(text: str) -> list[str]:
    return [_LEAD_IN.sub("", text)]


def _without_bullet(line: str, wanted: Collection[str]) -> str:
    """Return a bullet's item, without the reason in a line such as `- billing: charged twice`."""
    if not (bullet := _BULLET.match(line)):
        return line
    item = line[bullet.end() :]
    return item if _item_key(item) in wanted else _REMARK.split(item, maxsplit=1)[0]


def items_in(text: str, wanted: Collection[str] | None = None) -> list[str]:
    """Return the items of a JSON list, or of a list with separators or bullets.

    Given the keys of the `wanted` items, the text is read as a reply, which may have prose too.
    """
    if (listed := _json_list(text)) is not None:
        return listed
    if wanted is None:
        parts = _pieces(text, (), [str.splitlines, _SEMICOLON.split, _COMMA.split])
    else:
        cuts: list[_Cut] = [
            str.splitlines,
            _SEMICOLON.split,
            _COMMA.split,
            _without_lead_in,
            _AND.split,
        ]
        paragraph = _LATER_PARAGRAPHS.sub("", (marked_answer(text) or text).strip())
        lines = [_without_bullet(line, wanted) for line in paragraph.splitlines()]
        parts = _pieces("\n".join(lines), wanted, cuts)
    items = [item for part in parts if (item := part.strip(_WRAPPING))]
    return [] if [*map(_item_key, items)] == [NO_ITEMS] else items


def same_set(task: Task, answer: str) -> Grade:
    """Give the F1 of the answer's items, whatever their order and case."""
    wanted = {key: item for item in items_in(task.answer) if (key := _item_key(item))}
    if not answer.strip():
        unread = _graded(0, 0, len(wanted), [], "").metrics | {"all_right": (0.0, 1.0)}
        return Grade(0.0, f"Expected: {task.answer}", malformed=True, metrics=unread)
    given = {key: item for item in items_in(answer, wanted) if (key := _item_key(item))}
    problems = [f'"{item}" is missing.' for key, item in wanted.items() if key not in given]
    problems += [
        f'"{item[:80]}" does not belong.' for key, item in given.items() if key not in wanted
    ]
    read_as = ", ".join(sorted(given)) or NO_ITEMS
    return _graded(len(given.keys() & wanted), len(given), len(wanted), problems, read_as)
