"""Writes the sections of a brief that report results: failures, episodes and past edits."""

import re
from collections import Counter

from archive.episodes import Task
from archive.index import Recalled
from archive.records import Attempt
from evaluators.arena import Trace
from harness_gen.briefs.brief import Brief, Flips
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
_CONFUSIONS, _FLIPS_QUOTED = 12, 2
ONE_ANSWER = "gives nearly one answer to everything, and gets no credit for that answer"


def one_line(text: str, most: int) -> str:
    return " ".join(shortened(text, most).split())


def score(attempt: Attempt) -> str:
    return f"{attempt.dev_score:.1%}" if attempt.complete else f"about {attempt.dev_score:.0%}"


def failures(brief: Brief) -> str:
    """Summarise the parent's score, and its train failures by kind and likely cause."""
    diagnosis, parent = brief.diagnosis, brief.attempt
    lines = [f"It failed {len(diagnosis.failures)} of {len(diagnosis.traces)} train tasks."]
    if parent.parents:
        lines[0] += " Some may have been chosen because an earlier harness failed them."
    if parent.dev_score is not None:
        lines[0] += f" It scores {score(parent)} on held-out tasks."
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


def confusions(brief: Brief) -> str:
    """Tabulate the parent's most frequent mistakes, where each answer is one of a set of labels."""
    if not brief.form.labels:
        return ""
    labels = {label.casefold(): label for label in brief.form.labels}
    totals, mistakes = (
        Counter(t.task.answer for t in brief.diagnosis.traces),
        Counter[tuple[str, str]](),
    )
    for _, trace in brief.diagnosis.failures:
        given = (trace.episode.read_as or trace.episode.answer).strip().casefold()
        mistakes[trace.task.answer, labels.get(given, "(not a label)")] += 1
    rows = [
        f"{one_line(right, 80)} -> {one_line(given, 80)}: {count} of {totals[right]}"
        for (right, given), count in mistakes.most_common(_CONFUSIONS)
    ]
    heading = "Each row has the right label, the one that was given, and how often."
    return f"{heading}\n" + quoted("\n".join(rows)) if rows else ""


def _in_reading_order(brief: Brief) -> list[tuple[str, Trace]]:
    """Order the failures so that each kind appears once before any kind repeats.

    Each child of a parent starts at a later failure. Faults in the data come last.
    """
    failing = brief.diagnosis.failures
    start = 3 * brief.earlier_children % max(len(failing), 1)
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
        f"prompt:   {one_line(trace.task.text, 700)}\n"
        f"returned: {one_line(trace.episode.answer or trace.episode.feedback, 500)}\n"
        f"expected: {one_line(trace.task.answer or trace.episode.feedback, 500)}\n"
        for _, trace in ordered[whole : whole + in_short]
    ]
    if rest:
        parts.append("## More failures, in brief\n\n" + quoted("\n".join(rest)))
    return "\n\n".join(parts)


def _tasks(verb: str, tasks: list[Task]) -> str:
    examples = ", ".join(repr(one_line(task.text, 100)) for task in tasks[:_FLIPS_QUOTED])
    return f"{verb} {len(tasks)}" + (f", such as {examples}" if tasks else "")


def _on_held_out_tasks(attempt: Attempt, flips: Flips | None) -> str:
    """A race's estimate is a forecast, so only a score on all of dev is given in points."""
    if flips is None:
        gain = attempt.dev_gain or 0.0
        return f"{'better' if gain > 0 else 'no better'} than its parent on held-out tasks"
    if not flips.won and not flips.lost:
        return f"no change on the {flips.held_out} held-out tasks that it shared with its parent"
    text = f"won {flips.won} and lost {flips.lost} of {flips.held_out} held-out tasks"
    return f"{text}, and scores {score(attempt)}" if attempt.complete else text


def result(attempt: Attempt, flips: Flips | None) -> str:
    """Say how an attempt did against its parent, and what it costs."""
    if attempt.dev_gain is None:
        return f"{attempt.outcome.replace('_', ' ')}: {one_line(attempt.detail, 300)}"
    parts = [_on_held_out_tasks(attempt, flips)]
    if flips and flips.on_train:
        changes = f"{_tasks('fixed', flips.fixed)}, and {_tasks('broke', flips.broken)}"
        parts.append(f"of {flips.on_train} train tasks it {changes}")
    if attempt.tokens_per_task or (flips and flips.parent_tokens):
        before = f", from {flips.parent_tokens:,.0f}" if flips else ""
        parts.append(f"{attempt.tokens_per_task or 0:,.0f} tokens a task{before}")
    if attempt.one_answer_share > 0:
        parts.append(f"it {ONE_ANSWER}")
    if attempt.passed_over:
        parts.append("too expensive to win")
    return "; ".join(parts)


def _line(brief: Brief, attempt: Attempt) -> str:
    place: str = "from this harness" if attempt in brief.children else attempt.operator
    if attempt.id == brief.attempt.id:
        place = "the edit that made this harness"
    outcome = result(attempt, brief.flips.get(attempt.id))
    if attempt.resembles:
        outcome += f"; nearly the same as {attempt.resembles}"
    return f"- {attempt.id} ({place}) {one_line(attempt.hypothesis, 400)}\n  Result: {outcome}"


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
