"""Crosses two harnesses without a model, by merging their changes since a common ancestor."""

from difflib import SequenceMatcher

from archive.records import Harness
from harness_gen.builtin.patching import edits_in, with_edits

_Hunk = tuple[int, int, list[str]]  # a range of the ancestor's lines, and the lines that replace it


def _hunks(ancestor: list[str], text: str) -> list[_Hunk]:
    lines = text.splitlines(keepends=True)
    opcodes = SequenceMatcher(None, ancestor, lines, autojunk=False).get_opcodes()
    return [(a, b, lines[c:d]) for tag, a, b, c, d in opcodes if tag != "equal"]


def merge_text(ancestor: str, first: str, second: str) -> str:
    """Do a three-way merge by lines. Where both changed the same lines, the first wins."""
    lines = ancestor.splitlines(keepends=True)
    ours = _hunks(lines, first)
    theirs = [
        (start, end, new)
        for start, end, new in _hunks(lines, second)
        if not any(start == a or (start < b and a < end) for a, b, _ in ours)
    ]
    for start, end, new in sorted(ours + theirs, reverse=True):
        lines[start:end] = new
    return "".join(lines)


def cross(first: Harness, second: Harness, ancestor: Harness | None) -> Harness:
    """Return a harness with the changes and builtin edits of both. The first wins any conflict."""
    ours, theirs = with_edits(first, {}).files, with_edits(second, {}).files
    tree = dict(ours)
    if ancestor is not None:
        old = with_edits(ancestor, {}).files
        for name, text in theirs.items():
            if name in ours and name in old:
                tree[name] = merge_text(old[name], ours[name], text)
            elif name not in ours and name not in old:
                tree[name] = text
    return with_edits(Harness(files=tree), edits_in(second) | edits_in(first))
