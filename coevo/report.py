"""The report's fields, and how they are worked out from a store."""

from collections import Counter
from typing import Literal

from archive.episode_log import EpisodeLog
from archive.episodes import Split
from archive.records import Attempt, OperatorName, Outcome, Record, Spend
from archive.results import (
    Cells,
    Controls,
    Estimate,
    FourCells,
    Opening,
    Setup,
    Verdict,
    four_pairings,
)
from archive.store import Store, baseline, leader
from coevo.breakdown import Breakdown, Compared, break_down, hollow_wins
from coevo.setbacks import proposed, setbacks
from coevo.text import gain_with_interval


class AttemptSummary(Record):
    """One row of `coevo ls`."""

    id: str
    operator: OperatorName
    parents: list[str]
    outcome: Outcome
    dev_score: float | None
    dev_n: int
    dev_gain: float | None
    mismatch_rate: float | None
    harness: str | None
    checkpoint: str | None
    hypothesis: str
    detail: str
    author: str | None
    resembles: str | None
    judged_by: str | None
    spent: Spend


class FrozenTestResult(Record):
    n: int
    unscored: int
    opened: int
    reused: bool
    gain: Estimate
    interaction: Estimate
    cells: Cells


class ControlsResult(Record):
    split: Literal["dev", "test"]
    constant_answer: str
    constant: Estimate
    nearest: Estimate | None


class ProposerResult(Record):
    kind: str
    authors: list[str]
    outcomes: dict[Outcome, int]  # of its mutations and crossovers
    tokens: int
    usd: float


class Report(Record):
    phase: str
    stop_reason: str | None
    suite: str
    policy: str
    judged_by: str | None
    evolves: list[Literal["harness", "weights"]]
    tasks: dict[str, int]
    attempts: int
    spent: Spend
    priced: bool
    proposer: ProposerResult
    baseline: AttemptSummary | None
    best: AttemptSummary | None
    verdict: Verdict | None
    test: FrozenTestResult | None
    controls: ControlsResult | None
    breakdown: Breakdown | None
    warnings: list[str]
    notes: list[str]


def summarise(attempt: Attempt, judge: str | None) -> AttemptSummary:
    pairing = attempt.pairing.model_dump() if attempt.pairing else {}
    fields = attempt.model_dump() | pairing | {"judged_by": judge}
    return AttemptSummary.model_validate(
        {name: fields.get(name) for name in AttemptSummary.model_fields}
    )


def _evolves(setup: Setup) -> list[Literal["harness", "weights"]]:
    operators = set(setup.campaign["search"]["operators"])
    parts: list[Literal["harness", "weights"]] = []
    if operators & {"mutate", "crossover"}:
        parts.append("harness")
    if "sft" in operators and setup.campaign["policy"]["checkpoint"]:
        parts.append("weights")
    return parts


def _proposer(store: Store, setup: Setup, attempts: list[Attempt]) -> ProposerResult:
    spend = store.proposer_spend()
    return ProposerResult(
        kind=setup.campaign["proposer"]["kind"],
        authors=list(dict.fromkeys(attempt.author for attempt in attempts if attempt.author)),
        outcomes=Counter(attempt.outcome for attempt in proposed(attempts)),
        tokens=spend.tokens,
        usd=spend.usd,
    )


def _doubts(result: FourCells, opening: Opening) -> list[str]:
    doubts, both = [], result.cells.both.value
    if opening.number > 1:
        doubts.append(
            f"The test has been opened {opening.number} times, so this verdict reuses it."
        )
    if opening.opened_elsewhere:
        doubts.append(
            "A run that this one started from opened the test, so this verdict reuses it."
        )
    if (controls := result.controls) is None:
        doubts.append("The controls could not be scored on the test, or not within the budget.")
    elif both <= controls.constant.value:
        doubts.append("The winner does no better than always giving the same answer.")
    if controls and controls.nearest and both <= controls.nearest.value:
        doubts.append("The winner does no better than copying the nearest train task's answer.")
    if result.unscored:
        doubts.append(f"{result.unscored} test tasks could not be scored, and are in no cell.")
    if result.worst_gain != result.gain:
        doubts.append(
            "On some of those, only the winner broke the scorer or a tool. Counting them as its "
            f"failures, the gain is {gain_with_interval(result.worst_gain)}."
        )
    return doubts


def _controls(controls: Controls, split: Literal["dev", "test"]) -> ControlsResult:
    return ControlsResult(split=split, **controls.model_dump(exclude={"constant_marks"}))


def _compared(
    log: EpisodeLog, start: Attempt, best: Attempt, split: Split, controls: Controls | None
) -> list[Compared]:
    """On the tasks that count: on the test, those that all four cells have a score for."""
    cells = four_pairings(start.child, best.child).values()
    marks = {
        p: log.marks(p, split)
        for p in (set(cells) if split == "test" else {start.child, best.child})
    }
    constant = controls.constant_marks if controls else {}
    return [
        Compared(*placing, marks[start.child][task], marks[best.child][task], constant.get(task))
        for task, placing in log.placings(split).items()
        if all(task in scored for scored in marks.values())
    ]


def build_report(store: Store, log: EpisodeLog, setup: Setup, spent: Spend) -> Report:
    attempts, openings, state = store.attempts.all(), store.openings.all(), store.state
    start, best = baseline(attempts), leader(attempts)
    proposer = _proposer(store, setup, attempts)
    warnings = state.warnings + setbacks(attempts, proposer.kind)
    result = openings[-1].result if openings and best and openings[-1].winner == best.id else None
    test = None
    if result:
        measured = {
            name: getattr(result, name)
            for name in ("n", "unscored", "gain", "interaction", "cells")
        }
        reused = len(openings) > 1 or openings[-1].opened_elsewhere
        test = FrozenTestResult(opened=len(openings), reused=reused, **measured)
        warnings += _doubts(result, openings[-1])
    elif openings and best and openings[-1].winner != best.id:
        warnings.append(f"The test was opened for an earlier winner, {openings[-1].winner}.")
    warnings += [f"Attempt {a.id}: {a.detail}" for a in attempts if a.outcome == "too_costly"]
    if unscored := log.count_unscored():
        warnings.append(f"{unscored} episodes have no score, after outages or scorer errors.")
    minutes = setup.campaign["budget"]["minutes"]
    if minutes and spent.seconds > 60 * minutes:
        warnings.append(f"The run went {spent.seconds - 60 * minutes:.0f} s over budget.minutes.")
    notes = list(setup.notes)
    if start and start.origin:
        notes.append(f"The baseline is inherited ({start.hypothesis}), so the gain is over that.")
    split: Literal["dev", "test"] = "test" if result else "dev"
    controls, breakdown = result.controls if result else setup.dev_controls, None
    if start and best and (tasks := _compared(log, start, best, split, controls)):
        breakdown = break_down(tasks, split, start.child == best.child)
        warnings += hollow_wins(tasks, split)
    return Report(
        phase=state.phase,
        stop_reason=state.stop_reason,
        suite=setup.campaign["suite"]["name"],
        policy=setup.campaign["policy"]["checkpoint"] or setup.campaign["policy"]["model"],
        evolves=_evolves(setup),
        tasks=setup.tasks,
        attempts=len(attempts),
        spent=spent,
        priced=setup.priced,
        proposer=proposer,
        baseline=summarise(start, setup.judge) if start else None,
        best=summarise(best, setup.judge) if best else None,
        verdict=result.verdict if result else None,
        test=test,
        controls=_controls(controls, split) if controls else None,
        breakdown=breakdown,
        judged_by=setup.judge,
        warnings=warnings,
        notes=notes,
    )
