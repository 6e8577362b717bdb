"""Finds a nested value by a path such as `answers.text`, `meta.tags.0` or `turns[-1].text`."""

import difflib
import re
from collections.abc import Iterable, Iterator
from typing import Any

from evaluators.rows.cells import structured

_STEP_START = re.compile(r"[.\[]")
_INDEX = re.compile(r"\[(-?[0-9]{1,9})\]|\.(-?[0-9]{1,9})(?=[.\[]|$)")
_LISTED = 20


class NoSuchField(Exception):
    """Signals that a path leads nowhere. Its text says which part is missing, and what is there."""


class AmbiguousName(Exception):
    """Signals that a name matches two keys, which differ only in case or spacing."""


def column_key(name: str) -> str:
    """Return the form in which names are compared, which ignores case and spacing."""
    return " ".join(name.split()).casefold()


def splits_of(path: str) -> Iterator[tuple[str, str]]:
    """Yield each way to split a path into a name and the steps after it, longest name first."""
    yield path, ""
    for step in reversed(list(_STEP_START.finditer(path, 1))):
        yield path[: step.start()], path[step.start() :]


def first_step(fields: dict[str, Any], path: str) -> tuple[str, str] | None:
    """Return the key that the path starts with and the rest of the path, or None if none fits."""
    if path in fields:
        return path, ""
    for name, rest in splits_of(path):
        if name in fields:
            return name, rest
        wanted = column_key(name)
        keys = [key for key in fields if column_key(key) == wanted]
        if len(keys) > 1:
            raise AmbiguousName(f'"{name}" could be "{keys[0]}" or "{keys[1]}". Rename one.')
        if keys:
            return keys[0], rest
    return None


def alternatives(path: str, names: Iterable[str]) -> str:
    """Return two sentences that list the names that exist, and suggest one for the path."""
    names = list(names)
    close = [c for name, _ in splits_of(path) for c in difflib.get_close_matches(name, names, n=1)]
    advice = f'Did you mean "{close[0]}"?' if close else "Add it, or name one of those."
    listed = ", ".join(f'"{name[:60]}"' for name in names[:_LISTED])
    return f"It has {listed or 'none'}. {advice}"


def follow(value: Any, walked: str, steps: str) -> Any:
    """Return what the steps lead to from a value, which was reached by the path `walked`."""
    if not steps:
        return value
    value = structured(value)
    if value is None or (isinstance(value, str) and not value.strip()):
        return None
    index = _INDEX.match(steps)
    if isinstance(value, list) and index:
        position = int(index[1] or index[2])
        if not -len(value) <= position < len(value):
            raise NoSuchField(
                f'"{walked}" has no item {position}. Its length is {len(value)}, and the first '
                "item is 0."
            )
        return follow(value[position], walked + index[0], steps[index.end() :])
    if isinstance(value, list):
        return [follow(item, f"{walked}[{n}]", steps) for n, item in enumerate(value)]
    path = steps.removeprefix(".")
    if not isinstance(value, dict):
        raise NoSuchField(
            f'"{walked}" has no field "{path}", because it holds {str(value)[:40]!r} and not a '
            f'JSON object or list. Name "{walked}" itself.'
        )
    if (step := first_step(value, path)) is None:
        raise NoSuchField(f'"{walked}" has no field "{path}". {alternatives(path, value)}')
    key, rest = step
    return follow(value[key], f"{walked}.{key}", rest)
