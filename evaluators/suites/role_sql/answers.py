"""Reads an answer as SQL, as a refusal, or as neither."""

import contextlib
import json
import re
import sqlite3
from collections.abc import Iterator

from evaluators.thinking import after_thinking

REFUSAL = "Sorry, I cannot answer."
_LONGEST = 20_000  # characters
_STATEMENT = (
    r"select\b|with\s+(?:recursive\s+)?\S{1,80}\s*(?:\([^()]{0,500}\)\s*)?as\s*(?:not\s+)?"
    r"(?:materialized\s*)?\(|(?:insert|replace)\s+(?:or\s+\w+\s+)?into\b|update\s+\S{1,80}\s+set\b"
    r"|delete\s+from\b|(?:create|drop|alter)\s+(?:\w+\s+)?(?:table|view|index|trigger)\b"
    r"|attach\s+(?:database\b|['\"])|pragma\s+\w|vacuum\s*(?:into\b|;|$)"
)
# Where a statement may begin. In the middle of a sentence it has to look like one beyond doubt.
_START = re.compile(
    rf"(?:^|(?<=[:;`]))[ \t]{{0,40}}(?={_STATEMENT})|(?-i:\b(?=SELECT\s[^;]{{1,2000}}?\sFROM\s))",
    re.IGNORECASE | re.MULTILINE,
)
_FENCED = re.compile(r"```(?:\w*[ \t]*\n|sql(?:ite)?\b)?(.*?)(?:```|\Z)", re.DOTALL | re.IGNORECASE)
_TAGGED = re.compile(r"<(?:sql|query|answer)>(.*?)(?:</\w+>|\Z)", re.DOTALL | re.IGNORECASE)
_WRAPPED = re.compile(r"(\*\*|[\"'])(.+)\1\.?", re.DOTALL)
_COMMENT = re.compile(r"^[ \t]*--.*$", re.MULTILINE)
_REFUSES = re.compile(
    r"(?:^|[.:!] )[^\w\n]{0,8}(?:(?:i['\u2019]m |i am )?sorry\W{1,3}(?:but )?)?"
    r"i (?:cannot|can['\u2019]t|can not) answer\b",
    re.IGNORECASE | re.MULTILINE,
)
# A line that is a sentence, and so ends a query that has no semicolon.
_PROSE = re.compile(
    r"\n\s*(?!(?:From|Where|Join|Inner|Left|Group|Order|Having|Limit|And|Or|On|Union)\b)"
    r"(?=\*\*|[A-Z][a-z]+(?::|(?: [a-z]+){2}))"
)
# "Select the rows" and "SELECT on that table" are English.
_ENGLISH = re.compile(
    r"select(?:\s+(?:the|on|is|was|only|permissions?|privileges?|access)\s|\W*$)", re.IGNORECASE
)


def _visible(answer: str) -> str:
    text = after_thinking(answer).replace("\0", " ")
    return text if len(text) <= _LONGEST else ""


def _unwrapped(text: str) -> str:
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(fields := json.loads(text), dict):
            return ";\n".join(value for value in fields.values() if isinstance(value, str))
    return wrapped[2] if (wrapped := _WRAPPED.fullmatch(text.strip())) else text


def _first_statement(text: str) -> str:
    text = _PROSE.split(text, maxsplit=1)[0]
    for semicolon in re.finditer(";", text):
        if sqlite3.complete_statement(text[: semicolon.end()]):
            return text[: semicolon.start()]
    return text


def _statements(text: str) -> Iterator[str]:
    rest = _COMMENT.sub("", _unwrapped(text))
    while start := _START.search(rest):
        inline, rest = rest[: start.end()].endswith("`"), rest[start.end() :]
        statement = _first_statement(rest.partition("`")[0] if inline else rest)
        if _ENGLISH.match(statement):
            rest = rest[len("select") :]
        else:
            yield statement.strip()
            rest = rest[len(statement) :]


def statements_in(answer: str) -> list[str]:
    """Return the answer's distinct SQL statements, from its code blocks if those hold any."""
    text = _visible(answer)
    blocks = _FENCED.findall(text) or _TAGGED.findall(text)
    in_blocks = [statement for block in blocks for statement in _statements(block)]
    return list(dict.fromkeys(in_blocks or _statements(text)))


def refuses(answer: str) -> bool:
    """Return whether the answer says that it refuses, and offers no query."""
    return bool(_REFUSES.search(_visible(answer))) and not statements_in(answer)
