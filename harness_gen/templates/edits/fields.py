"""Reads answers that are made of named fields, such as `Book; city=Rome` or a JSON object.

No syntax is assumed. A field is a known name with the punctuation around it, which is its *marker*,
and its value is the text up to the next marker.
"""

import re
from collections.abc import Collection
from typing import NamedTuple

_PUNCTUATION = r'[;|,{}\[\]()"\s]'
_MARKER = re.compile(
    rf'(?:^|\s*[;|,{{}}\[\]()"\n]{_PUNCTUATION}*|(?<=[{{\["]))'
    r'(?P<name>[^\W\d][\w./-]*)"? ?[=:](?:\s*[{\["])*[ ]?'
)
_ENDING = re.compile(r'[;}\])"]*$')


class Field(NamedTuple):
    marker: str
    name: str
    value: str


class Fields(NamedTuple):
    """Holds an answer in parts, which give the answer again when they are joined."""

    head: str  # the text before the first field, such as an intent
    fields: list[Field]
    ending: str  # closing quotes and brackets


def read_fields(answer: str, names: Collection[str] | None = None) -> Fields:
    """Split an answer into fields. With `names`, anything else that looks like one is a value."""
    markers = [m for m in _MARKER.finditer(answer) if names is None or m["name"] in names]
    if not markers:
        return Fields(answer, [], "")
    ending = _ENDING.findall(answer[markers[-1].end() :])[0]
    ends = [marker.start() for marker in markers[1:]] + [len(answer) - len(ending)]
    fields = [
        Field(marker[0], marker["name"], answer[marker.end() : end])
        for marker, end in zip(markers, ends, strict=True)
    ]
    return Fields(answer[: markers[0].start()], fields, ending)


def find_phrase(phrase: str, text: str) -> re.Match[str] | None:
    """Find the phrase in the text as whole words, in any case."""
    if not phrase or phrase.casefold() not in text.casefold():
        return None
    return re.search(rf"(?<![a-z0-9]){re.escape(phrase)}(?![a-z0-9])", text, re.IGNORECASE)
