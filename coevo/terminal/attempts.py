"""Formats the output of `ls`, `search` and `diff`, and of `show` for an attempt."""

from collections import Counter
from collections.abc import Sequence

from archive.index import harness_diff
from archive.records import Attempt, Harness, Turn
from coevo.inspection.difference import Difference, Flip, Side
from coevo.inspection.reader import Reader
from coevo.reporting import wording
from coevo.reporting.fields import AttemptSummary, Found
from coevo.terminal.output import table, with_note
from coevo.text import count, dev_score, fact_lines, points

_LABEL_WIDTH = 12
_MOST_LISTED = 8  # A folder with more files than this is shown as a count.
_LEGEND = (
    "gain: points over the best parent. n: dev tasks run. tokens: per task.\n"
    "A * is the best attempt, a ~ an estimate from part of dev, and raced_out was stopped early."
)


def attempts_text(attempts: Sequence[Attempt | AttemptSummary], best: str | None) -> str:
    rows = [
        ["", "id", "operator", "parents", "outcome", "dev", "gain", "n", "tokens", "hypothesis"]
    ]
    for attempt in attempts:
        names = [attempt.id, attempt.operator, ",".join(attempt.parents) or "-", attempt.outcome]
        figures = [
            dev_score(attempt),
            points(attempt.dev_gain),
            str(attempt.dev_n),
            count(attempt.tokens_per_task),
        ]
        rows.append(["*" if attempt.id == best else "", *names, *figures, wording.note(attempt)])
    return f"{table(rows, figures=range(5, 9))}\n\n{_LEGEND}"


def matches_text(matches: Sequence[Found], best: str | None) -> str:
    """Lay out a search's results as `ls` does, with why each one matched under it."""
    if not matches:
        return "No attempt matches. Try other words, or an id."
    heading, *rows = attempts_text(matches, best).split("\n")
    lines = [heading]
    for match, row in zip(matches, rows, strict=False):
        lines += [row, with_note(f"      {match.matched}: ", match.excerpt)]
    return "\n".join([*lines, *rows[len(matches) :]])


def dialogue_text(turns: list[Turn]) -> str:
    parts = [f"======== {title}\n{text}" for title, text in wording.exchanges(turns)]
    return "\n\n".join(parts) or "No proposer took part in this attempt."


def _listing(harness: Harness) -> str:
    top_levels = {name: name.partition("/")[0] for name in harness.files}
    sizes = Counter(top_levels.values())
    entries = (
        f"{top}/ ({sizes[top]} files)" if sizes[top] > _MOST_LISTED else name
        for name, top in top_levels.items()
    )
    return ", ".join(dict.fromkeys(entries))


def attempt_text(run: Reader, attempt: Attempt) -> str:
    parent = "its best parent" if len(attempt.parents) > 1 else "its parent"
    gain = "" if attempt.dev_gain is None else f", {points(attempt.dev_gain)} points over {parent}"
    dialogue = run.dialogue(attempt.id)
    facts = {
        "Attempt": f"{attempt.id}, {attempt.operator}, {attempt.outcome.replace('_', ' ')}",
        "Parents": ", ".join(attempt.parents),
        "Hypothesis": attempt.hypothesis,
        "Author": attempt.author,
        "Detail": attempt.detail,
        "Asked for": attempt.requested_by and f"by the proposer, in {attempt.requested_by}",
        "Cannot win": attempt.passed_over,
        "Resembles": attempt.resembles,
        "Dev": attempt.dev_n and f"{dev_score(attempt)}, from {attempt.dev_n} tasks{gain}",
        "Scoring": run.judged_by and f"model-judged, by {run.judged_by}",
        "Mismatch": attempt.mismatch_rate is not None
        and f"{attempt.mismatch_rate:.1%} of model calls were refused, cut off or malformed",
        "Spent": wording.spend(attempt.spent, run.setup.priced),
        "Brief": dialogue
        and f"{len(dialogue[0].sent[0]['content']):,} characters to the proposer (see --dialogue)",
    }
    code = ""
    if attempt.pairing:
        harness, counts = run.harness(attempt.id), run.log.counts(attempt.child)
        episodes = ", ".join(f"{n:,} on {split}" for split, n in counts.items())
        facts["Episodes"] = episodes and f"{episodes} (see --episodes SPLIT)"
        facts["Harness"] = f"{harness.id}: {_listing(harness)}"
        facts["Checkpoint"] = wording.provenance(run.checkpoint(attempt.id))
        before = run.harness(attempt.parents[0]) if attempt.parents else Harness(files={})
        code = harness_diff(before, harness)
    lines = fact_lines([(name, str(text)) for name, text in facts.items() if text], _LABEL_WIDTH)
    return f"{lines}\n\n{code}".rstrip()


def _side_line(side: Side) -> str:
    repeats = f"({side.repeats}) " if side.repeats else ""
    return with_note(f"    {side.episode[:8]} {side.score:4.2g}  {repeats}", side.answer)


def _flip_lines(flip: Flip) -> list[str]:
    return [with_note("  ", flip.prompt), _side_line(flip.before), _side_line(flip.after)]


def difference_text(difference: Difference) -> str:
    facts = [
        (
            name,
            f"{attempt.id}, {dev_score(attempt)} on dev, "
            f"{count(attempt.tokens_per_task)} tokens per dev task",
        )
        for name, attempt in (("From", difference.before), ("To", difference.after))
    ]
    parents = difference.after.parents
    if difference.before.id in parents and len(parents) > 1:
        facts.append(("Parents", f"{' and '.join(parents)}. `ls` compares it with the best one."))
    if difference.before.checkpoint != difference.after.checkpoint:
        facts.append(("Weights", "differ too, so the code may not be why a result flips"))
    if judge := difference.after.judged_by:
        facts.append(("Scoring", wording.judged(judge)))
    flipped = f"{len(difference.gained)} gained and {len(difference.lost)} lost"
    facts.append(("Tasks", f"{flipped}, of the {difference.n} on {difference.split} that both ran"))
    lines = [fact_lines(facts), "", difference.diff or "The harness is the same."]
    for title, flips in (("Gained", difference.gained), ("Lost", difference.lost)):
        if flips:
            lines += [
                "",
                f"{title} (each task, then its episode, score and answer before and after)",
            ]
        lines += [line for flip in flips for line in _flip_lines(flip)]
    return "\n".join(lines)
