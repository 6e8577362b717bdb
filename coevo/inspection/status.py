"""Summarises where a run stands. It works even before the run has finished its set-up."""

from collections import Counter

from archive.ledger import caps_of, spent_on
from archive.records import Outcome, Record, Spend
from archive.results import Estimate, Verdict
from archive.store import baseline, leader
from coevo.inspection.reader import Reader
from coevo.reporting.fields import AttemptSummary, Report, summarise
from coevo.reporting.report import current_test_result
from coevo.reporting.stops import resume_command, true_state
from coevo.reporting.wording import STEPS
from coevo.run_lock import is_running

_LATEST = 5


class Status(Record):
    """This holds the fields of `coevo status --json`."""

    running: bool
    phase: str
    doing: str | None
    stop_reason: str | None
    stop_message: str | None
    resume_command: str | None
    attempts: int
    outcomes: dict[Outcome, int]
    spent: Spend
    priced: bool
    budget: dict[str, float]  # the units of `spent` that have a cap
    baseline: AttemptSummary | None
    best: AttemptSummary | None
    latest: list[AttemptSummary]
    verdict: Verdict | None
    test_score: Estimate | None  # the winner's
    gain: Estimate | None
    judged_by: str | None
    warnings: list[str]


def status(run: Reader, report: Report | None = None) -> Status:
    """Return the run's status. Pass `report` if it has been built already, to save time."""
    running, attempts, setup = is_running(run.path), run.attempts(), run.store.setup
    state, judge = true_state(run.store, running), run.judged_by
    start, best = baseline(attempts), leader(attempts)
    result, doing = current_test_result(run.store.openings.all(), best), None
    if running and state.under_way:
        step, *others = state.under_way
        operator = run.store.attempts[step.attempt].operator
        doing = f"{step.attempt}, {operator}: {STEPS.get(step.step, step.step)}"
        if others:
            doing += f", and {len(others)} more in flight"
    return Status(
        running=running,
        phase=state.phase,
        doing=doing,
        stop_reason=state.stop_reason,
        stop_message=state.stop_message,
        resume_command=resume_command(state, run.path),
        attempts=len(attempts),
        outcomes=dict(Counter(attempt.outcome for attempt in attempts).most_common()),
        spent=spent_on(run.database),
        priced=setup.priced if setup else True,
        budget=caps_of(setup.campaign["budget"]) if setup else {},
        baseline=summarise(start, judge) if start else None,
        best=summarise(best, judge) if best else None,
        latest=[summarise(attempt, judge) for attempt in attempts[-_LATEST:]],
        verdict=result.verdict if result else None,
        test_score=result.cells.both if result else None,
        gain=result.gain if result else None,
        judged_by=judge,
        warnings=(report or run.report()).warnings if setup else state.warnings,
    )
