"""What an attempt changed in its parent's harness."""

import difflib

from archive.records import Attempt, Design, Harness
from archive.store import Store


def file_diffs(before: Harness, after: Harness) -> dict[str, list[str]]:
    """The lines of a unified diff, for each file that differs."""
    diffs = {}
    for name in sorted(before.files.keys() | after.files.keys(), key=lambda n: ("/" in n, n)):
        old, new = (harness.files.get(name, "").splitlines() for harness in (before, after))
        if lines := list(difflib.unified_diff(old, new, f"a/{name}", f"b/{name}", lineterm="")):
            diffs[name] = lines
    return diffs


def harness_diff(before: Harness, after: Harness) -> str:
    return "\n".join(line for lines in file_diffs(before, after).values() for line in lines)


def design_of(store: Store, attempt: Attempt) -> Design:
    if attempt.pairing is None or not attempt.parents:
        return Design(attempt=attempt, diff="")
    before = store.harnesses[store.attempts[attempt.parents[0]].child.harness]
    return Design(
        attempt=attempt, diff=harness_diff(before, store.harnesses[attempt.child.harness])
    )


def design_text(design: Design) -> str:
    """For the index. An embedder reads only a text's start, so unchanged lines are left out."""
    changed = [line for line in design.diff.splitlines() if line[:1] in ("+", "-")]
    added_first = sorted(changed, key=lambda line: line[0] != "+")
    code = [" ".join(line.split()) for line in added_first if not line.startswith(("+++", "---"))]
    return "\n".join([design.attempt.hypothesis, *code])[:2000]
