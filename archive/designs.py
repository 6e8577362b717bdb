"""What an attempt changed in its parent's harness."""

import difflib

from archive.records import Attempt, Design, Harness
from archive.store import Store


def harness_diff(before: Harness, after: Harness) -> str:
    lines: list[str] = []
    for name in sorted(before.files.keys() | after.files.keys(), key=lambda n: ("/" in n, n)):
        old, new = (harness.files.get(name, "").splitlines() for harness in (before, after))
        lines += difflib.unified_diff(old, new, f"a/{name}", f"b/{name}", lineterm="")
    return "\n".join(lines)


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
