"""Combines harnesses without a model, by three-way merges of their lines."""

from difflib import SequenceMatcher

from archive.records import Harness
from harness_gen.builtin.patching import edits_in, with_edits
from harness_gen.checks.static import static_problem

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


class _Conflict(Exception):
    pass


def _with_both_changes(before: str, ours: str, theirs: str) -> str:
    """Merge by lines. Two insertions at one place are both kept, and any other overlap raises."""
    lines = before.splitlines(keepends=True)
    hunks = _hunks(lines, ours)
    for start, end, new in _hunks(lines, theirs):
        if any(start < b and a < end and (a, b, kept) != (start, end, new) for a, b, kept in hunks):
            raise _Conflict
        same_place = ("".join(kept) for a, b, kept in hunks if (a, b) == (start, end))
        if not any(f"\n{''.join(new)}" in f"\n{text}" for text in same_place):
            hunks.append((start, end, new))
    hunks.sort(key=lambda hunk: hunk[:2])  # Of two insertions at one place, ours stays first.
    for start, end, new in reversed(hunks):
        lines[start:end] = new
    return "".join(lines)


def _merged_files(
    before: dict[str, str], ours: dict[str, str], theirs: dict[str, str]
) -> dict[str, str]:
    files = {}
    for name in sorted(ours.keys() | theirs.keys()):
        old, mine, other = before.get(name), ours.get(name), theirs.get(name)
        if other in (old, mine):
            text = mine
        elif mine == old:
            text = other
        elif old is None or mine is None or other is None:
            raise _Conflict
        else:
            text = _with_both_changes(old, mine, other)
        if text is not None:
            files[name] = text
    return files


def carry_over(before: Harness, after: Harness, onto: Harness) -> Harness | None:
    """Make in `onto` the edit that turned `before` into `after`, as `git cherry-pick` would.

    Return None if it conflicts with what has changed there.
    """
    sides = before, onto, after
    try:
        if any(map(edits_in, sides)):  # Builtin edits all change the same lines, above `run`.
            plain = _merged_files(*(with_edits(side, {}).files for side in sides))
            edits = _merged_files(*map(edits_in, sides))
        else:
            plain, edits = _merged_files(*(side.files for side in sides)), {}
    except _Conflict:
        return None
    if static_problem(Harness(files=plain)):
        return None
    return with_edits(Harness(files=plain), edits) if edits else Harness(files=plain)
