"""The sections of a brief that say how things have gone: failures, episodes and past edits."""

import re
from collections import Counter

from archive.index import Recalled
from archive.records import Attempt
from evaluators.arena import Trace
from harness_gen.briefs.brief import Brief
from harness_gen.briefs.diagnosis import KINDS
from harness_gen.briefs.quoting import quoted, shortened
from harness_gen.briefs.transcripts import Transcriber

_OUTLINE = re.compile(r"\+\+\+ |[+-](?:def |class |@|[A-Z_]+ =|\s*(?:#|\"\"\"))")
_PARTIES = {
    "harness": "fixable in the harness",
    "model": "like a limit of the model",
    "data": "like a fault in the data",
    "unclear": "unclear",
}


def _one_line(text: str, most: int) -> str:
    return " ".join(shortened(text, most).split())


def _score(attempt: Attempt) -> str:
    return f"{attempt.dev_score:.1%}" if attempt.complete else f"about {attempt.dev_score:.0%}"


def failures(brief: Brief) -> str:
    diagnosis, parent = brief.diagnosis, brief.attempt
    lines = [f"It failed {len(diagnosis.failures)} of {len(diagnosis.traces)} train tasks."]
    if parent.dev_score is not None:
        lines[0] += f" It scores {_score(parent)} on held-out tasks."
    for kind, count in diagnosis.counts:
        causes = Counter(brief.causes[t.task.id] for k, t in diagnosis.failures if k == kind)
        lines.append(f"- {count} where {KINDS[kind]}:")
        lines += [
            f"  - {n} look{'s' * (n == 1)} {_PARTIES[cause.party]}: {cause.evidence}"
            for cause, n in causes.most_common()
        ]
    if diagnosis.mismatch_rate is not None:
        lines.append(
            f"\nMismatch rate: {diagnosis.mismatch_rate:.0%} of model turns were refused or cut "
            "off, made a bad tool call or gave a malformed answer. If that is high, the model "
            "needs a simpler interface."
        )
    return "\n".join(lines)


def _in_reading_order(brief: Brief) -> list[tuple[str, Trace]]:
    """One of each kind before a second of any. Each child of a parent starts at another one."""
    found = brief.diagnosis.failures
    start = 3 * (len(brief.children) + brief.seat) % max(len(found), 1)
    found = found[start:] + found[:start]
    kinds = [kind for kind, _ in found]

    def rank(at: int) -> tuple[bool, int]:
        return brief.causes[found[at][1].task.id].party == "data", kinds[:at].count(kinds[at])

    return [found[at] for at in sorted(range(len(found)), key=rank)]


def episodes(brief: Brief, transcriber: Transcriber, whole: int, in_short: int) -> str:
    ordered = _in_reading_order(brief)
    parts = [transcriber.write(f"A failure: {KINDS[kind]}", t) for kind, t in ordered[:whole]]
    solved = [trace for trace in brief.diagnosis.traces if trace.solved]
    parts += [transcriber.write("A success", trace) for trace in solved[:1]]
    wins = brief.mate.wins[: max(whole // 2, 1)] if brief.mate else []
    parts += [transcriber.write("The second harness, where the first fails", t) for t in wins]
    rest = [
        f"prompt:   {_one_line(trace.task.text, 700)}\n"
        f"returned: {_one_line(trace.episode.answer or trace.episode.feedback, 500)}\n"
        f"expected: {_one_line(trace.task.answer or trace.episode.feedback, 500)}\n"
        for _, trace in ordered[whole : whole + in_short]
    ]
    if rest:
        parts.append("## More failures, in short\n\n" + quoted("\n".join(rest)))
    return "\n\n".join(parts)


def _result(attempt: Attempt) -> str:
    if attempt.dev_gain is None:
        said = f"{attempt.outcome.replace('_', ' ')}: {_one_line(attempt.detail, 300)}"
    else:
        said = (
            f"{100 * attempt.dev_gain:+.1f} points on its parent, reaching {_score(attempt)} "
            f"by {attempt.dev_n} held-out tasks"
        )
    return said + (f"; nearly the same as {attempt.resembles}" if attempt.resembles else "")


def _line(brief: Brief, attempt: Attempt) -> str:
    place: str = "from this harness" if attempt in brief.children else attempt.operator
    if attempt.id == brief.attempt.id:
        place = "the edit that made this harness"
    return f"- {attempt.id} ({place}; {_result(attempt)}) {_one_line(attempt.hypothesis, 400)}"


def _diff(diff: str, longest: int) -> str:
    """Fragments of a large rewrite say less than the names of what it added."""
    if len(diff) <= longest:
        return quoted(diff, None, "diff")
    changed = [line for line in diff.splitlines() if line[:1] in ("+", "-") and line[1:].strip()]
    if len("\n".join(changed)) <= longest:
        return quoted("\n".join(changed), None, "diff")
    outline = [line for line in changed if _OUTLINE.match(line)] or changed
    return f"  It changed {len(changed)} lines. In outline:\n" + quoted(
        "\n".join(outline), longest // 2, "diff"
    )


def _designs(brief: Brief, designs: list[Recalled], with_diffs: int, longest: int) -> str:
    lines = []
    for at, design in enumerate(designs):
        lines.append(_line(brief, design.attempt))
        # The parent's own code is shown whole.
        if at < with_diffs and design.diff and design.attempt.id != brief.attempt.id:
            lines.append(_diff(design.diff, longest))
    return "\n".join(lines)


def recalled(brief: Brief, count: int, longest: int) -> str:
    edits = [memory for memory in brief.recalled if memory.diff]
    gains = [memory for memory in edits if (memory.attempt.dev_gain or 0.0) > 0]
    return _designs(brief, gains[: 2 * count + 1], count, longest)


def failed(brief: Brief, count: int, longest: int) -> str:
    similar = [m for m in brief.recalled if m.diff and (m.attempt.dev_gain or 0.0) <= 0]
    designs = {design.attempt.id: design for design in (*similar[:count], *brief.failed)}
    return _designs(brief, list(designs.values())[: 2 * count + 2], count // 2, longest)


def children(brief: Brief, count: int) -> str:
    """The gains among them may not have been recalled, and are not to be proposed again."""
    told = {memory.attempt.id for memory in brief.recalled}
    rest = [a for a in brief.children if a.outcome == "improved" and a.id not in told]
    return "\n".join(_line(brief, attempt) for attempt in rest[-count - 1 :])
