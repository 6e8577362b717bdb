"""Turns source files and diffs into highlighted lines. Templates escape them like other text."""

import re
from functools import cache
from pathlib import PurePosixPath
from typing import NamedTuple

from pygments.lexer import Lexer
from pygments.lexers import find_lexer_class_for_filename
from pygments.token import Token, is_token_subtype

from archive.index import file_diffs
from archive.records import Harness

Spans = list[tuple[str, str]]  # each a CSS class and its text
_CLASSES = {
    Token.Comment: "comment",
    Token.Keyword: "keyword",
    Token.Operator.Word: "keyword",
    Token.Literal.String: "string",
    Token.Literal.Number: "number",
    Token.Name.Function: "name",
    Token.Name.Class: "name",
    Token.Name.Decorator: "name",
}
_MOST_HIGHLIGHTED = 100_000  # characters; a lexer's patterns can be slow on more
_SUFFIXES = (".py", ".json", ".toml", ".yaml", ".yml", ".sql")
_HUNK = re.compile(r"@@ -(\d+)\S* \+(\d+)")


class Line(NamedTuple):
    """A line of code has a number in the old file, the new file, or both."""

    kind: str  # added, removed, gap, or empty
    old: int | None
    new: int | None
    spans: Spans


class FileChange(NamedTuple):
    name: str
    is_new: bool
    lines: list[Line]

    @property
    def added(self) -> int:
        return sum(line.kind == "added" for line in self.lines)

    @property
    def removed(self) -> int:
        return sum(line.kind == "removed" for line in self.lines)


@cache  # Each look-up goes through the entry points of every installed package.
def _lexer(suffix: str) -> type[Lexer] | None:
    return find_lexer_class_for_filename(f"file{suffix}") if suffix in _SUFFIXES else None


def _highlight(name: str, text: str) -> list[Spans]:
    plain, lexer = text.splitlines(), _lexer(PurePosixPath(name).suffix)
    if not lexer or len(text) > _MOST_HIGHLIGHTED:
        return [[("", line)] for line in plain]
    lines: list[Spans] = [[]]
    for _, token, value in lexer().get_tokens_unprocessed("\n".join([*plain, ""])):
        style = next(
            (style for kind, style in _CLASSES.items() if is_token_subtype(token, kind)), ""
        )
        first, *others = value.split("\n")
        lines[-1].append((style, first))
        lines += [[(style, other)] for other in others]
    return lines[: len(plain)]


def listing(name: str, text: str) -> list[Line]:
    """Return a whole file as numbered, highlighted lines."""
    return [Line("", None, n, spans) for n, spans in enumerate(_highlight(name, text), 1)]


def _changed_lines(diff: list[str], before: list[Spans], after: list[Spans]) -> list[Line]:
    lines: list[Line] = []
    old = new = 0
    for text in diff[2:]:
        if hunk := _HUNK.match(text):
            old, new = (max(int(start), 1) - 1 for start in hunk.groups())
            if lines:
                lines.append(Line("gap", None, None, []))
        elif text[0] == "-":
            old += 1
            lines.append(Line("removed", old, None, before[old - 1]))
        elif text[0] == "+":
            new += 1
            lines.append(Line("added", None, new, after[new - 1]))
        else:
            old, new = old + 1, new + 1
            lines.append(Line("", old, new, after[new - 1]))
    return lines


def changes(before: Harness, after: Harness) -> list[FileChange]:
    """Return the highlighted diff of each file that differs between two harnesses."""
    changed = []
    for name, diff in file_diffs(before, after).items():
        old, new = (_highlight(name, harness.files.get(name, "")) for harness in (before, after))
        changed.append(FileChange(name, name not in before.files, _changed_lines(diff, old, new)))
    return changed
