"""Constrains the reply to the train answers' fields, with values copied from the request."""

import re
from typing import Any

from .wrapping import Run, held_to, rewriting

# For each way that an answer can start, the markers of the fields that may follow.
MARKERS: dict[str, list[str]] = {}
# By marker, the values that need not be in the request. None allows any text.
OTHER_VALUES: dict[str, list[str] | None] = {}
ENDINGS: list[str] = []
LOWER_CASE = False  # whether a value may be the request's words in lower case
_LONGEST_VALUE = 24  # words and punctuation marks
_ANY_TEXT = r'[^;|"\n]*'
_LONGEST_REQUEST = 200  # words; the pattern for a longer one would be slow to compile


def escape(text: str) -> str:
    return re.sub(r"([\\.^$|?*+()\[\]{}])", r"\\\1", text).replace("\n", r"\n")


def _any_of(texts: list[str]) -> str:
    return f"(?:{'|'.join(map(escape, texts))})"


def spans(request: str) -> str:
    """Return a regex for any run of the request's words."""
    pieces = re.findall(r"\s*(?:[A-Za-zÀ-ɏ]+|\d+|\S)", request)
    if not 0 < len(pieces) <= _LONGEST_REQUEST:
        return _ANY_TEXT

    def piece(text: str) -> str:
        return _any_of(sorted({text, text.lower()})) if LOWER_CASE else escape(text)

    starts = []
    for start, first in enumerate(pieces):
        rest = pieces[start + 1 : start + _LONGEST_VALUE]
        optional = "".join(f"(?:{piece(text)}" for text in rest) + ")?" * len(rest)
        starts.append(piece(first.strip()) + optional)
    return f"(?:{'|'.join(starts)})"


def pattern(request: str) -> str:
    copied, answers = spans(request), []
    for head, markers in MARKERS.items():
        copying = [marker for marker in markers if OTHER_VALUES.get(marker, []) is not None]
        fields = [_any_of(copying) + copied] if copying else []
        for marker in OTHER_VALUES.keys() & markers:
            others = OTHER_VALUES[marker]
            fields.append(escape(marker) + (_ANY_TEXT if others is None else _any_of(others)))
        answers.append(escape(head) + (f"(?:{'|'.join(sorted(fields))})*" if fields else ""))
    return f"(?:{'|'.join(answers)}){_any_of(ENDINGS)}"


def copied_fields(run: Run) -> Run:
    def edited(task: Any, client: Any, tools: Any) -> str:
        allowed = pattern(task.prompt)
        with rewriting(lambda request: held_to(request, regex=allowed)):
            return run(task, client, tools)

    return edited
