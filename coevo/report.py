"""The report's fields, and how they are worked out from a store."""

from typing import Literal

from archive.records import Attempt, OperatorName, Outcome, Record, Spend
from archive.results import Cells, Controls, Estimate, FourCells, Setup, Verdict
from archive.store import Store, baseline, leader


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
    spent: Spend


class FrozenTestResult(Record):
    n: int
    unscored: int
    opened: int
    reused: bool
    gain: Estimate
    interaction: Estimate
    cells: Cells


class ControlsResult(Controls):
    split: Literal["dev", "test"]


class Report(Record):
    phase: str
    stop_reason: str | None
    suite: str
    policy: str
    evolves: list[Literal["harness", "weights"]]
    tasks: dict[str, int]
    attempts: int
    spent: Spend
    priced: bool
    baseline: AttemptSummary | None
    best: AttemptSummary | None
    verdict: Verdict | None
    test: FrozenTestResult | None
    controls: ControlsResult
    warnings: list[str]
    notes: list[str]


def summarise(attempt: Attempt) -> AttemptSummary:
    pairing = attempt.pairing.model_dump() if attempt.pairing else {}
    fields = attempt.model_dump() | pairing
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


def _doubts(result: FourCells, opened: int) -> list[str]:
    doubts, both = [], result.cells.both.value
    if opened > 1:
        doubts.append(f"The test has been opened {opened} times, so this verdict reuses it.")
    if both <= result.controls.constant.value:
        doubts.append("The winner does no better than always giving the same answer.")
    if both <= result.controls.nearest.value:
        doubts.append("The winner does no better than copying the nearest train task's answer.")
    if result.unscored:
        doubts.append(f"{result.unscored} test tasks could not be scored, and are in no cell.")
    return doubts


def build_report(store: Store, setup: Setup, spent: Spend, unscored: int) -> Report:
    attempts, openings, state = store.attempts.all(), store.openings.all(), store.state
    start, best = baseline(attempts), leader(attempts)
    warnings = list(state.warnings)
    result = openings[-1].result if openings and best and openings[-1].winner == best.id else None
    test = None
    if result:
        measured = {
            name: getattr(result, name)
            for name in ("n", "unscored", "gain", "interaction", "cells")
        }
        test = FrozenTestResult(opened=len(openings), reused=len(openings) > 1, **measured)
        warnings += _doubts(result, len(openings))
    elif openings and best and openings[-1].winner != best.id:
        warnings.append(f"The test was opened for an earlier winner, {openings[-1].winner}.")
    warnings += [f"Attempt {a.id}: {a.detail}" for a in attempts if a.outcome == "too_costly"]
    if unscored:
        warnings.append(f"{unscored} episodes have no score, after outages or scorer errors.")
    minutes = setup.campaign["budget"]["minutes"]
    if minutes and spent.seconds > 60 * minutes:
        warnings.append(f"The run went {spent.seconds - 60 * minutes:.0f} s over budget.minutes.")
    controls = result.controls if result else setup.dev_controls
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
        baseline=summarise(start) if start else None,
        best=summarise(best) if best else None,
        verdict=result.verdict if result else None,
        test=test,
        controls=ControlsResult(split="test" if result else "dev", **dict(controls)),
        warnings=warnings,
        notes=setup.notes,
    )
