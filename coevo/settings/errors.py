"""Turns a campaign file's validation errors into one message: the file, the line and the fix."""

import difflib
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel


def _line_of(keys: list[str], text: str) -> int | None:
    """Return the line that sets the key or, failing that, the line where its section starts."""
    section, section_line = "", None
    for number, line in enumerate(text.splitlines(), start=1):
        if header := re.match(r"\s*\[\s*([\w.-]+)\s*\]", line):
            section = header[1]
            section_line = number if keys[:1] == [section] else section_line
        key = re.match(r"\s*([\w.-]+)\s*=", line)
        if key and f"{section}.{key[1]}".lstrip(".") == ".".join(keys):
            return number
    return section_line


def _sections(model: type[BaseModel]) -> dict[str, list[str]]:
    sections = {"": list(model.model_fields)}
    for name, field in model.model_fields.items():
        for kind in (field.annotation, *get_args(field.annotation)):
            if isinstance(kind, type) and issubclass(kind, BaseModel):
                sections[name] = list(kind.model_fields)
    return sections


def _suggestion(word: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(word, list(known), n=1)
    return f'Did you mean "{close[0]}"?' if close else f"Use one of: {', '.join(known)}."


def _unknown_key(keys: list[str], model: type[BaseModel]) -> str:
    sections, here = _sections(model), ".".join(keys[:-1])
    if keys[0] == "models":  # Its sections have the user's own names.
        return f'unknown key "{".".join(keys)}". {_suggestion(keys[-1], sections["models"])}'
    homes = [name for name, known in sections.items() if keys[-1] in known]
    if homes:
        listed = " or ".join(f"[{home}]" for home in homes)
        place = f"under {listed}" if homes[0] else "at the top, before any section"
        return f'unknown key "{".".join(keys)}". It belongs {place}.'
    return f'unknown key "{".".join(keys)}". {_suggestion(keys[-1], sections[here])}'


def _problem(error: dict[str, Any], keys: list[str], model: type[BaseModel]) -> str:
    name = ".".join(keys)
    if error["type"] == "extra_forbidden":
        return _unknown_key(keys, model)
    if error["type"] == "missing":
        return f"{name if keys[1:] else f'the [{name}] section'} is missing. Add it."
    if error["type"] == "choice":
        given = "is missing" if error["input"] is None else f"cannot be {error['input']!r}"
        return f"{name} {given}. {_suggestion(str(error['input']), error['choices'])}"
    if error["type"] == "value_error":
        return f"{name}: {error['ctx']['error']}.".removeprefix(": ")
    return f"{name} cannot be {error['input']!r}. {error['msg'].replace('Input', 'It', 1)}."


def explain(errors: list[dict[str, Any]], model: type[BaseModel], file: Path, text: str) -> str:
    """Describe the most telling of the errors, with its file and line."""
    # A misspelt key also shows up as a missing one, and the spelling is the cause.
    error = min(errors, key=lambda error: error["type"] != "extra_forbidden")
    keys = [key for key in error["loc"] if isinstance(key, str)]
    line = _line_of(keys, text)
    where = f"{file} line {line}" if line else str(file)
    return f"{where}: {_problem(error, keys, model)}"
