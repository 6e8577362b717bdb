"""`coevo compare`: runs side by side."""

from collections.abc import Sequence

from archive.records import Record, Spend
from archive.results import Estimate, Verdict
from coevo.inspection.reader import Reader
from coevo.text import duration, gain_with_interval, percent, score_with_interval
from evaluators.stats import difference_interval


class Entry(Record):
    run: str
    policy: str
    proposer: str
    operators: list[str]
    judged_by: str | None
    attempts: int
    spent: Spend
    priced: bool
    dev_score: float | None
    verdict: Verdict | None
    opened: int
    baseline: Estimate | None
    score: Estimate | None
    gain: Estimate | None
    tokens_per_task: float | None
    same_test: bool  # as the first run: the same tasks and scorer
    over_first: Estimate | None  # paired by task, where both have been tested


def _test_identity(run: Reader) -> list[str]:
    return [run.setup.identity[name] for name in ("the test tasks", "the scorer")]


def _test_scores(run: Reader) -> dict[str, tuple[float, str]]:
    """The winner's, by task, each with the task's group."""
    placings, marks = run.log.placings("test"), run.log.task_results(run.attempt().child, "test")
    return {task: (mark.score, placings[task][0]) for task, mark in marks.items()}


def _over(run: Reader, first: Reader) -> Estimate | None:
    ours, theirs = _test_scores(run), _test_scores(first)
    rows = [
        (ours[task][0] - score, group) for task, (score, group) in theirs.items() if task in ours
    ]
    return difference_interval([r[0] for r in rows], [r[1] for r in rows]) if rows else None


def _entry(run: Reader, first: Reader) -> Entry:
    report, same = run.report(), _test_identity(run) == _test_identity(first)
    test, best = report.test, report.best
    paired = same and run is not first and test and first.report().test
    return Entry(
        run=str(run.path),
        policy=report.policy,
        proposer=report.proposer.kind,
        operators=run.settings["search"]["operators"],
        judged_by=report.judged_by,
        attempts=report.attempts,
        spent=report.spent,
        priced=report.priced,
        dev_score=best.dev_score if best else None,
        verdict=report.verdict,
        opened=len(run.store.openings.all()),
        baseline=test.cells.baseline if test else None,
        score=test.cells.both if test else None,
        gain=test.gain if test else None,
        tokens_per_task=best.tokens_per_task if best else None,
        same_test=same,
        over_first=_over(run, first) if paired else None,
    )


def compare(runs: Sequence[Reader]) -> list[Entry]:
    return [_entry(run, runs[0]) for run in runs]


def _column(entry: Entry) -> dict[str, str]:
    scores = {"test, baseline": entry.baseline, "test, winner": entry.score}
    gains = {"gain": entry.gain, "over the first run": entry.over_first}
    spent, tokens = entry.spent, entry.tokens_per_task
    return {
        "": entry.run,
        "policy": entry.policy,
        "proposer": entry.proposer,
        "operators": ",".join(entry.operators),
        "model-judged by": entry.judged_by or "",
        "verdict": (entry.verdict or "none yet").replace("_", " "),
        "dev, winner": percent(entry.dev_score),
        **{name: score_with_interval(s).strip() if s else "" for name, s in scores.items()},
        **{name: gain_with_interval(gain) if gain else "" for name, gain in gains.items()},
        "test openings": str(entry.opened),
        "tokens a task": "" if tokens is None else f"{tokens:,.0f}",
        "attempts": str(entry.attempts),
        "episodes": f"{spent.episodes:,}",
        "tokens": f"{spent.tokens:,}",
        "dollars": f"{spent.usd:,.2f}" if entry.priced else "unknown",
        "time": duration(spent.seconds),
    }


def comparison_text(entries: list[Entry]) -> str:
    columns = [_column(entry) for entry in entries]
    names = [name for name in columns[0] if any(column[name] for column in columns)]
    table = [names, *([column[name] or "-" for name in names] for column in columns)]
    padded = [[cell.ljust(max(map(len, column))) for cell in column] for column in table]
    lines = ["   ".join(row).rstrip() for row in zip(*padded, strict=True)]
    if others := [entry.run for entry in entries if not entry.same_test]:
        lines.append(
            f"\nScores do not compare with the first run's in {', '.join(others)}, where the test "
            "tasks or the scorer differ."
        )
    if any(entry.over_first for entry in entries):
        lines.append("\nIntervals cover the draw of test tasks, and not the luck of each search.")
    return "\n".join(lines)
