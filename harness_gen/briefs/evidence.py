"""Writes the sections of a brief that report results: failures, episodes and past edits."""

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
ONE_ANSWER = "gives nearly one answer to everything, and gets no credit for that answer"


def _one_line(text: str, most: int) -> str:
    return " ".join(shortened(text, most).split())


def _score(attempt: Attempt) -> str:
    return f"{attempt.dev_score:.1%}" if attempt.complete else f"about {attempt.dev_score:.0%}"


def failures(brief: Brief) -> str:
    """Summarise the parent's score, and its train failures by kind and likely cause."""
    diagnosis, parent = brief.diagnosis, brief.attempt
    lines = [f"It failed {len(diagnosis.failures)} of {len(diagnosis.traces)} train tasks."]
    if parent.dev_score is not None:
        lines[0] += f" It scores {_score(parent)} on held-out tasks."
    if parent.one_answer_share > 0:
        lines[0] += f" It {ONE_ANSWER}."
    for kind, count in diagnosis.counts:
        causes = Counter(brief.causes[t.task.id] for k, t in diagnosis.failures if k == kind)
        lines.append(f"- {count} where {KINDS[kind]}:")
        for cause, number in causes.most_common():
            verb = "looks" if number == 1 else "look"
            lines.append(f"  - {number} {verb} {_PARTIES[cause.party]}: {cause.evidence}")
    if diagnosis.mismatch_rate is not None:
        lines.append(
            f"\nMismatch rate: {diagnosis.mismatch_rate:.0%} of model calls were refused or cut "
            "off, made a bad tool call or gave a malformed answer. If that is high, the model "
            "needs a simpler interface."
        )
    return "\n".join(lines)


def _in_reading_order(brief: Brief) -> list[tuple[str, Trace]]:
    """Order the failures so that each kind appears once before any kind repeats.

    Each child of a parent starts at a different failure. Faults in the data come last.
    """
    failing = brief.diagnosis.failures
    start = 3 * (len(brief.children) + brief.seat) % max(len(failing), 1)
    failing = failing[start:] + failing[:start]
    kinds = [kind for kind, _ in failing]

    def rank(index: int) -> tuple[bool, int]:
        return brief.causes[failing[index][1].task.id].party == "data", kinds[:index].count(
            kinds[index]
        )

    return [failing[index] for index in sorted(range(len(failing)), key=rank)]


def episodes(brief: Brief, transcriber: Transcriber, whole: int, in_short: int) -> str:
    """Show `whole` failures as transcripts, one success, and `in_short` more failures briefly."""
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
        parts.append("## More failures, in brief\n\n" + quoted("\n".join(rest)))
    return "\n\n".join(parts)


def _result(attempt: Attempt) -> str:
    if attempt.dev_gain is None:
        result = f"{attempt.outcome.replace('_', ' ')}: {_one_line(attempt.detail, 300)}"
    else:
        result = (
            f"{100 * attempt.dev_gain:+.1f} points over its parent, reaching {_score(attempt)} "
            f"after {attempt.dev_n} held-out tasks"
        )
    if attempt.one_answer_share > 0:
        result += f"; it {ONE_ANSWER}"
    if attempt.resembles:
        result += f"; nearly the same as {attempt.resembles}"
    return result


def _line(brief: Brief, attempt: Attempt) -> str:
    place: str = "from this harness" if attempt in brief.children else attempt.operator
    if attempt.id == brief.attempt.id:
        place = "the edit that made this harness"
    return f"- {attempt.id} ({place}; {_result(attempt)}) {_one_line(attempt.hypothesis, 400)}"


def _diff(diff: str, longest: int) -> str:
    """Quote a diff, or outline a long one: the names that it adds say more than fragments would."""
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
    for index, design in enumerate(designs):
        lines.append(_line(brief, design.attempt))
        # The parent's diff is left out, because its whole code is shown.
        if index < with_diffs and design.diff and design.attempt.id != brief.attempt.id:
            lines.append(_diff(design.diff, longest))
    return "\n".join(lines)


def recalled(brief: Brief, count: int, longest: int) -> str:
    """List the recalled edits that gained on dev, with the diffs of the first `count`."""
    edits = [memory for memory in brief.recalled if memory.diff]
    gains = [memory for memory in edits if (memory.attempt.dev_gain or 0.0) > 0]
    return _designs(brief, gains[: 2 * count + 1], count, longest)


def failed(brief: Brief, count: int, longest: int) -> str:
    """List the recalled and recent edits that gained nothing."""
    similar = [m for m in brief.recalled if m.diff and (m.attempt.dev_gain or 0.0) <= 0]
    designs = {design.attempt.id: design for design in (*similar[:count], *brief.failed)}
    return _designs(brief, list(designs.values())[: 2 * count + 2], count // 2, longest)


def children(brief: Brief, count: int) -> str:
    """List the parent's improved children that were not recalled, so that none is repeated."""
    already_listed = {memory.attempt.id for memory in brief.recalled}
    rest = [a for a in brief.children if a.outcome == "improved" and a.id not in already_listed]
    return "\n".join(_line(brief, attempt) for attempt in rest[-count - 1 :])
