"""Checks that a proposer left the user's protected files and regions unchanged."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

from archive.records import Harness
from evaluators.sandbox.mounts import MANIFEST

START, END = "coevo: protect", "coevo: end"
_MARKER = re.compile(r"^.*\bcoevo: ?(protect|end)\b.*$", re.MULTILINE)


def protected_files(harness: Harness, patterns: Sequence[str]) -> dict[str, str]:
    """Return the files that match any pattern, which may be a path, a folder or a glob."""
    stems = [pattern.removeprefix("./").rstrip("/") for pattern in patterns]
    return {
        name: text
        for name, text in harness.files.items()
        if any(fnmatchcase(name, stem) or fnmatchcase(name, f"{stem}/*") for stem in stems)
    }


def protected_regions(text: str) -> list[str]:
    """Return each protected region of the text, including its marker lines."""
    markers = list(_MARKER.finditer(text))
    pairs = zip(markers[::2], markers[1::2], strict=False)
    return [text[start.start() : end.end()] for start, end in pairs]


def marker_problem(harness: Harness) -> str | None:
    """Describe the first protection marker that has no partner, or return None."""
    for name, text in harness.files.items():
        markers = list(_MARKER.finditer(text))
        stray = [m for index, m in enumerate(markers) if m[1] != ("protect", "end")[index % 2]]
        if not stray and len(markers) % 2:
            stray = markers[-1:]
        for marker in stray:
            line = text.count("\n", 0, marker.start()) + 1
            return f'{name} line {line}: each "{START}" needs one "{END}" after it.'
    return None


def protection_problem(parent: Harness, child: Harness, patterns: Sequence[str]) -> str | None:
    """Describe the first change to a protected file or region, or return None."""
    before, after = protected_files(parent, patterns), protected_files(child, patterns)
    for name in sorted(parent.files.keys() | child.files.keys()):
        changes_mounts = name == MANIFEST and parent.files.get(name) != child.files.get(name)
        if changes_mounts or before.get(name) != after.get(name):
            return f"{name} is protected. Leave it exactly as it was."
        old, new = (protected_regions(harness.files.get(name, "")) for harness in (parent, child))
        if old != new:
            return (
                f'The lines of {name} from "{START}" to "{END}" are protected. Leave them, and '
                "the markers, exactly as they were."
            )
    return marker_problem(child)
