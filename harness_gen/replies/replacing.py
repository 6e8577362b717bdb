"""Applies one search-and-replace edit to a file, or refuses it if it is ambiguous.

Indentation is part of a program. An edit that does not quote whole lines exactly is therefore made
only where there is one way to read it.
"""

import difflib
import io
import re
import tokenize
from collections import Counter

from archive.errors import AttemptFailed
from harness_gen.checks.static import syntax_problem
from harness_gen.replies.whole_files import unapplied

_BLANK_ENDS = re.compile(r"\A(?:[ \t]*\n)+|(?:\n[ \t]*)+\Z")


def _indent(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" \t"))]


def _indents(text: str) -> list[str]:
    return [_indent(line) for line in text.split("\n") if line.strip()]


def _spans(pattern: str, text: str) -> list[tuple[int, int]]:
    """Return every match, including those that overlap."""
    return [match.span(1) for match in re.finditer(f"(?m)(?=({pattern}))", text)]


def _exact_lines(text: str, search: str) -> list[tuple[int, int]]:
    return _spans(f"^{re.escape(search)}$", text)


def _lines_at_any_indent(name: str, text: str, search: str) -> list[tuple[int, int]]:
    lines = (rf"[ \t]*{re.escape(line.strip())}" for line in search.split("\n"))
    comment = "(?:#.*)?" if name.endswith(".py") else ""
    return _spans("^" + r"[ \t]*\n".join(lines) + rf"(?=[ \t]*{comment}$)", text)


def _parts_of_lines(text: str, search: str) -> list[tuple[int, int]]:
    """Return the matches that split no word: "x = 1" is not in "max = 10"."""
    start, end = (r"\b" if re.match(r"\w", edge) else "" for edge in (search[0], search[-1]))
    return _spans(f"{start}{re.escape(search)}{end}", text)


def _shifted(text: str, old: str, new: str) -> str | None:
    """Return the text with the indentation `old` changed to `new`, or None if a line lacks it."""
    if not all(indent.startswith(old) for indent in _indents(text)):
        return None
    lines = text.split("\n")
    return "\n".join(new + line.removeprefix(old) if line.strip() else line for line in lines)


def _readings(matched: str, search: str, replacement: str) -> set[str]:
    """Return what the replacement may mean, given how the quoted lines are really indented."""
    real, quoted, written = _indents(matched), _indents(search), _indents(replacement)
    if real == quoted or not written:
        return {replacement}
    if written[0] != quoted[0]:
        return set()  # It may be moving the line, or correcting for the wrong quotation.
    readings = set()
    old, new = min(quoted, key=len), min(real, key=len)
    same_shape = _indents(_shifted(search, old, new) or "") == real
    shifts_a_string = len(written) > 1 and ('"""' in replacement or "'''" in replacement)
    if same_shape and not shifts_a_string and (shifted := _shifted(replacement, old, new)):
        readings.add(shifted)
    # A quotation often starts at the first word of its line, and is exact from there on.
    starts_at_first_word = not quoted[0] and quoted[1:] == real[1:]
    stays_in_block = len(quoted) > 1 or all(indent.startswith(real[0]) for indent in written[1:])
    if starts_at_first_word and stays_in_block:
        readings.add(real[0] + replacement)
    return readings


def _replace_lines(name: str, text: str, span: tuple[int, int], search: str, new: str) -> str:
    before, matched, after = text[: span[0]], text[span[0] : span[1]], text[span[1] :]
    results = [before + reading + after for reading in _readings(matched, search, new)]
    if len(results) > 1 and name.endswith(".py"):
        results = [result for result in results if not syntax_problem(name, result)]
    if len(results) != 1:
        raise unapplied(
            f"The quoted text is indented differently from {name}, which has {matched[:300]!r}, "
            "so it is unclear where the new lines belong. Indent both halves as the file does."
        )
    return results[0]


def _token_counts(source: str) -> Counter[int] | None:
    try:
        return Counter(t.type for t in tokenize.generate_tokens(io.StringIO(source).readline))
    except (tokenize.TokenError, SyntaxError):
        return None


def _changes_its_surroundings(name: str, text: str, span: tuple[int, int], new: str) -> bool:
    """Return whether replacing part of a line would move or disable code that was not quoted."""
    start, end = span
    head, tail = text[:start].rpartition("\n")[2], text[end:].partition("\n")[0]
    old = text[start:end]
    if head and not head.strip() and _indent(old) != _indent(new):
        return True
    if name.endswith((".yaml", ".yml")):
        return any(not indent.startswith(_indent(head + old)) for indent in _indents(new)[1:])
    several_lines, may_hide_tail = "\n" in old + new, bool("#" in new and tail.strip())
    if not name.endswith(".py") or not (several_lines or may_hide_tail):
        return False
    before, after = _token_counts(text), _token_counts(text[:start] + new + text[end:])
    if before is None or after is None:
        return True
    # Line breaks inside brackets and strings are harmless, and are not NEWLINE tokens.
    if before[tokenize.NEWLINE] != after[tokenize.NEWLINE]:
        return True
    return may_hide_tail and after[tokenize.COMMENT] > before[tokenize.COMMENT]


def _missing(name: str, text: str, search: str) -> AttemptFailed:
    lines = text.split("\n")
    wanted = [line for line in search.split("\n") if line.strip()]
    stray = next((line for line in wanted if line not in lines), wanted[0])
    close = difflib.get_close_matches(stray, lines, n=1)
    hint = f" The closest line is {close[0][:200]!r}." if close and close[0] != stray else ""
    return unapplied(
        f"The quoted text with the line {stray[:200]!r} is not in {name}.{hint} Copy it exactly."
    )


def _only(spans: list[tuple[int, int]], name: str, search: str) -> tuple[int, int]:
    if len(spans) > 1:
        raise unapplied(
            f"The quoted text {search[:200]!r} matches {len(spans)} places in {name}. Add the "
            "lines around it, so that it matches one."
        )
    return spans[0]


def replace_once(name: str, text: str, search: str, replacement: str) -> str:
    """Return the file's new text. Raises AttemptFailed with the cause if the edit is refused."""
    if spans := _exact_lines(text, search):
        start, end = _only(spans, name, search)
        return text[:start] + replacement + text[end:]
    search, replacement = _BLANK_ENDS.sub("", search), _BLANK_ENDS.sub("", replacement)
    if spans := _lines_at_any_indent(name, text, search):
        same_indent = [(a, b) for a, b in spans if _indents(text[a:b]) == _indents(search)]
        span = _only(same_indent or spans, name, search)
        return _replace_lines(name, text, span, search, replacement)
    if not (spans := _parts_of_lines(text, search)):
        raise _missing(name, text, search)
    start, end = _only(spans, name, search)
    if _changes_its_surroundings(name, text, (start, end), replacement):
        raise unapplied(
            f"The quoted text {search[:200]!r} starts or ends in the middle of a line of {name}, "
            "so the edit would change the code around it. Quote whole lines, with their "
            "indentation."
        )
    return text[:start] + replacement + text[end:]
