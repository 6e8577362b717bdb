"""The text of `ls`, `search`, `diff`, and `show` for an attempt."""

from collections import Counter
from collections.abc import Sequence

from archive.index import harness_diff
from archive.records import Attempt, Harness, Turn
from coevo.inspection.difference import Difference, Flip
from coevo.inspection.reader import Reader
from coevo.reporting import wording
from coevo.reporting.fields import AttemptSummary
from coevo.terminal.output import table, with_note
from coevo.text import count, dev_score, fact_lines, points

_NAME = 12
_MOST_LISTED = 8  # files of one folder


def attempts_text(attempts: Sequence[Attempt | AttemptSummary], best: str | None) -> str:
    rows = [
        ["", "id", "operator", "parents", "outcome", "dev", "gain", "n", "tokens", "hypothesis"]
    ]
    for one in attempts:
        what = [one.id, one.operator, ",".join(one.parents) or "-", one.outcome]
        figures = [dev_score(one), points(one.dev_gain), str(one.dev_n), count(one.tokens_per_task)]
        rows.append(["*" * (one.id == best), *what, *figures, wording.note(one)])
    return table(rows, figures=range(5, 9))


def dialogue_text(turns: list[Turn]) -> str:
    parts = [f"======== {title}\n{text}" for title, text in wording.exchanges(turns)]
    return "\n\n".join(parts) or "No proposer took part in this attempt."


def _listing(harness: Harness) -> str:
    tops = Counter(name.partition("/")[0] for name in harness.files)
    many = {top: f"{top}/ ({n} files)" for top, n in tops.items() if n > _MOST_LISTED}
    return ", ".join(dict.fromkeys(many.get(n.partition("/")[0], n) for n in harness.files))


def attempt_text(run: Reader, attempt: Attempt) -> str:
    gain = f", {points(attempt.dev_gain)} points on its parent" * (attempt.dev_gain is not None)
    turns = run.dialogue(attempt.id)
    facts = {
        "Attempt": f"{attempt.id}, {attempt.operator}, {attempt.outcome.replace('_', ' ')}",
        "Parents": ", ".join(attempt.parents),
        "Hypothesis": attempt.hypothesis,
        "Author": attempt.author,
        "Detail": attempt.detail,
        "Resembles": attempt.resembles,
        "Dev": attempt.dev_n and f"{dev_score(attempt)}, from {attempt.dev_n} tasks{gain}",
        "Scoring": run.judged_by and f"model-judged, by {run.judged_by}",
        "Mismatch": attempt.mismatch_rate is not None
        and f"{attempt.mismatch_rate:.1%} of model turns",
        "Spent": wording.spend(attempt.spent, run.setup.priced),
        "Brief": turns and f"{len(turns[0].sent[0]['content']):,} characters (see --dialogue)",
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
    lines = fact_lines([(name, str(text)) for name, text in facts.items() if text], _NAME)
    return f"{lines}\n\n{code}".rstrip()


def _flip_lines(flip: Flip) -> list[str]:
    sides = [
        with_note(f"    {side.episode[:8]} {side.score:4.2g}  ", side.answer)
        for side in (flip.before, flip.after)
    ]
    return [with_note("  ", flip.prompt), *sides]


def difference_text(found: Difference) -> str:
    facts = [
        (name, f"{one.id}, {dev_score(one)} on dev, {count(one.tokens_per_task)} tokens a task")
        for name, one in (("From", found.before), ("To", found.after))
    ]
    if found.before.checkpoint != found.after.checkpoint:
        facts.append(("Weights", "differ too, so the code is not all that flips a task"))
    if judge := found.after.judged_by:
        facts.append(("Scoring", wording.judged(judge)))
    flipped = f"{len(found.gained)} gained and {len(found.lost)} lost"
    facts.append(("Tasks", f"{flipped}, of the {found.n} on {found.split} that both ran"))
    lines = [fact_lines(facts), "", found.diff or "The harness is the same."]
    for title, flips in (("Gained", found.gained), ("Lost", found.lost)):
        lines += [
            "",
            f"{title} (each with its episode, score and answer, before and after)",
        ] * bool(flips)
        lines += [line for flip in flips for line in _flip_lines(flip)]
    return "\n".join(lines)
