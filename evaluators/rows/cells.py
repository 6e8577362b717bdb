"""Reads a cell that holds a list or an object, which a CSV or a workbook can only hold as text."""

import ast
import json
import re
import warnings
from contextlib import suppress
from typing import Any

_LONGEST_LITERAL = 100_000  # Python's parser needs much memory for each character.
_STRING = r"""(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
_ARRAY = re.compile(r"\barray\((\[.*?\])(?:,\s*dtype=\w+)?\)", re.DOTALL)  # inside an object
_UNREADABLE = (ValueError, SyntaxError, TypeError, RecursionError)


class WrittenNumber(float):
    """Remembers how a number was written, since 1.10 is not the same answer as 1.1."""

    __slots__ = ("written",)

    def __init__(self, written: str) -> None:
        self.written = written


def structured(value: Any) -> Any:
    """Return the list or object that a text spells, in JSON or as pandas writes it, or the text."""
    if not (isinstance(value, str) and value.lstrip().startswith(("[", "{"))):
        return value
    with suppress(*_UNREADABLE):
        return json.loads(value, parse_float=WrittenNumber)
    if len(value) <= _LONGEST_LITERAL:
        with suppress(*_UNREADABLE), warnings.catch_warnings(action="ignore"):
            return json.loads(
                json.dumps(ast.literal_eval(_with_commas(_ARRAY.sub(r"\1", value.strip()))))
            )
    return value


def _with_commas(text: str) -> str:
    """Add the commas to NumPy's ['a' 'b'], which Python would read as one string."""
    is_array = re.fullmatch(rf"\[(?:{_STRING}\s+)+{_STRING}\]", text)
    return f"[{', '.join(re.findall(_STRING, text))}]" if is_array else text


def as_text(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text.encode(errors="replace").decode().strip()
