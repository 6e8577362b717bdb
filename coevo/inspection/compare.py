"""Puts runs side by side, for `coevo compare`."""

from collections.abc import Sequence

from archive.records import Record, Spend
from archive.results import Estimate, Verdict
from coevo.inspection.reader import Reader
from coevo.text import duration, gain_with_interval, percent, score_with_interval
from evaluators.stats import difference_interval


class Entry(Record):
    """An entry is one run's column of the comparison."""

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
    same_test: bool  # whether it has the first run's test tasks and scorer
    over_first: Estimate | None  # its lead over the first run, paired by task


def _test_identity(run: Reader) -> list[str]:
    return [run.setup.identity[name] for name in ("the test tasks", "the scorer")]


def _test_scores(run: Reader) -> dict[str, float]:
    """Return the winner's score on each test task."""
    results = run.log.task_results(run.attempt().child, "test")
    return {task: result.score for task, result in results.items()}


def _lead_over(run: Reader, first: Reader) -> Estimate | None:
    """Estimate how far one run's winner is ahead of another's, on the test tasks that both ran."""
    ours, theirs = _test_scores(run), _test_scores(first)
    shared = [task for task in theirs if task in ours]
    if not shared:
        return None
    placings = first.log.placings("test")
    groups = [placings[task][0] for task in shared]
    return difference_interval([ours[task] - theirs[task] for task in shared], groups)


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
        over_first=_lead_over(run, first) if paired else None,
    )


def compare(runs: Sequence[Reader]) -> list[Entry]:
    """Summarise each run, and compare its winner with the first run's."""
    return [_entry(run, runs[0]) for run in runs]


def _column(entry: Entry) -> dict[str, str]:
    scores = {"test, baseline": entry.baseline, "test, winner": entry.score}
    gains = {"gain": entry.gain, "lead over the first run": entry.over_first}
    spent, tokens = entry.spent, entry.tokens_per_task
    return {
        "": entry.run,
        "policy": entry.policy,
        "proposer": entry.proposer,
        "operators": ",".join(entry.operators),
        "model-judged by": entry.judged_by or "",
        "verdict": (entry.verdict or "none yet").replace("_", " "),
        "dev, winner": percent(entry.dev_score),
        **{
            name: score_with_interval(score).strip() if score else ""
            for name, score in scores.items()
        },
        **{name: gain_with_interval(gain) if gain else "" for name, gain in gains.items()},
        "test openings": str(entry.opened),
        "tokens per task": "" if tokens is None else f"{tokens:,.0f}",
        "attempts": str(entry.attempts),
        "episodes": f"{spent.episodes:,}",
        "tokens": f"{spent.tokens:,}",
        "dollars": f"{spent.usd:,.2f}" if entry.priced else "unknown",
        "time": duration(spent.seconds),
    }


def comparison_rows(entries: list[Entry]) -> list[list[str]]:
    """Return the table, whose first row names the runs and whose first column labels the rows."""
    columns = [_column(entry) for entry in entries]
    names = [name for name in columns[0] if any(column[name] for column in columns)]
    return [[name, *(column[name] or "-" for column in columns)] for name in names]


def comparison_notes(entries: list[Entry]) -> list[str]:
    notes = []
    if others := [entry.run for entry in entries if not entry.same_test]:
        notes.append(
            f"Scores do not compare with the first run's in {', '.join(others)}, where the test "
            "tasks or the scorer differ."
        )
    if any(entry.over_first for entry in entries):
        notes.append(
            "Intervals cover the sampling of test tasks, but not the randomness of each search."
        )
    return notes


def comparison_text(entries: list[Entry]) -> str:
    rows = comparison_rows(entries)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    table = "\n".join("   ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
    return "\n\n".join([table, *comparison_notes(entries)])
