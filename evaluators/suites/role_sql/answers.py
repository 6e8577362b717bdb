"""Reads an answer as SQL, as a refusal, or as neither."""

import re
import sqlite3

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
_REFUSES = re.compile(
    r"\W*(?:sorry\W+)?i\s+(?:cannot|can['\u2019]t|can not)\s+answer\b", re.IGNORECASE
)
_PROSE = re.compile(r"\n[ \t]*\n(?=[A-Z][a-z]+[ :]|\*\*)(?!(?:From|Where|Join|Group|Order)\b)")


def _visible(answer: str) -> str:
    return answer.rpartition("</think>")[2].partition("<think>")[0].strip()


def _first_statement(text: str) -> str:
    for mark in re.finditer(";", text):
        if sqlite3.complete_statement(text[: mark.end()]):
            return text[: mark.start()]
    return _PROSE.split(text, maxsplit=1)[0]


def statements_in(answer: str) -> list[str]:
    """Those in its code blocks, if it has any. Repeats of one are dropped."""
    text, found = _visible(answer).replace("\0", " "), []
    if len(text) > _LONGEST:
        return []
    for rest in [block for block in _FENCED.findall(text) if _START.search(block)] or [text]:
        while start := _START.search(rest):
            inline = rest[: start.end()].endswith("`")
            rest = rest[start.end() :]
            statement = _first_statement(rest.partition("`")[0] if inline else rest)
            found.append(statement.strip())
            rest = rest[len(statement) :]
    return list(dict.fromkeys(found))


def refuses(answer: str) -> bool:
    """It has to say so, and to offer no query as well."""
    text = _visible(answer)
    text = "".join(_FENCED.findall(text)) if text.startswith("```") else text
    return bool(_REFUSES.match(text)) and not _START.search(_visible(answer))
