"""Builds a run's report from its store."""

from collections import Counter
from typing import Literal

from archive.database import Database
from archive.episode_log import EpisodeLog
from archive.episodes import Split
from archive.ledger import accounts, unconfirmed
from archive.records import EDITS, Attempt, Spend
from archive.results import (
    Controls,
    FollowUps,
    FourCells,
    Opening,
    Setup,
    four_pairings,
)
from archive.store import Store, baseline, leader
from coevo.reporting.breakdown import break_down, misleading_score_warnings
from coevo.reporting.fields import (
    ControlsResult,
    FrozenTestResult,
    ProposerResult,
    Report,
    summarise,
)
from coevo.reporting.models import model_costs, moved_work_warnings
from coevo.reporting.stops import resume_command, true_state
from coevo.reporting.training import (
    admission_result,
    flywheel_result,
    parts_of,
)
from coevo.reporting.warnings import (
    collapsed_rival_warnings,
    conduct_warnings,
    cost_warnings,
    proposal_warnings,
    skipped_check_notes,
    specialised,
    unconfirmed_candidate_notes,
    unscored_episode_warnings,
    verdict_warnings,
)
from evaluators.holdout.comparison import Compared, compare


def _evolves(setup: Setup) -> list[Literal["harness", "weights"]]:
    operators = set(setup.campaign["search"]["operators"])
    parts: list[Literal["harness", "weights"]] = []
    if operators & {*EDITS}:
        parts.append("harness")
    inherited = setup.campaign["search"]["start_from"] and operators & {"merge", "select", "rl"}
    if ("sft" in operators or inherited) and setup.campaign["policy"]["checkpoint"]:
        parts.append("weights")
    return parts


def _proposer(store: Store, setup: Setup, attempts: list[Attempt]) -> ProposerResult:
    spend = store.proposer_spend()
    return ProposerResult(
        kind=setup.campaign["proposer"]["kind"],
        authors=list(dict.fromkeys(attempt.author for attempt in attempts if attempt.author)),
        outcomes=Counter(attempt.outcome for attempt in attempts if attempt.is_finished_edit),
        tokens=spend.tokens,
        usd=spend.usd,
    )


def _test(opening: Opening, result: FourCells, seed: Attempt, best: Attempt) -> FrozenTestResult:
    follow_ups = opening.follow_ups or FollowUps()
    return FrozenTestResult(
        **result.model_dump(
            include={"n", "unscored", "gain", "interaction", "cells", "objections", "mixed_n"}
        ),
        **dict(follow_ups),
        opened=opening.number,
        reused=opening.number > 1 or opening.opened_elsewhere,
        repeats=2 if opening.repeated else 1,
        dev_gap=(best.dev_score or 0.0) - result.cells.both.value,
        baseline_dev_gap=(seed.dev_score or 0.0) - result.cells.baseline.value,
        specialised=specialised(result, follow_ups),
    )


def _costs(by_account: dict[str, Spend], attempts: list[Attempt]) -> dict[str, Spend]:
    operators, costs = {attempt.id: attempt.operator for attempt in attempts}, dict[str, Spend]()
    for account, spend in by_account.items():
        name = operators.get(account, account if account in ("confirming", "test") else "setup")
        costs[name] = costs.get(name, Spend()) + spend
    return costs


def _controls(controls: Controls, split: Literal["dev", "test"]) -> ControlsResult:
    return ControlsResult(split=split, **controls.model_dump(exclude={"constant_marks"}))


def _compared(
    log: EpisodeLog,
    seed: Attempt,
    best: Attempt,
    result: FourCells | None,
    controls: Controls | None,
) -> list[Compared]:
    """Compare the two pairings task by task, on the test's tasks that count, or else on dev."""
    split: Split = "test" if result else "dev"
    cells = four_pairings(seed.child, best.child).values()
    pairings = set(cells) if result and not result.mixed_n else {seed.child, best.child}
    results = {pairing: log.task_results(pairing, split) for pairing in pairings}
    constant = controls.constant_marks if controls else {}
    compared = compare(log.placings(split), results[seed.child], results[best.child], constant)
    return [row for task, row in compared.items() if all(task in cell for cell in results.values())]


def current_test_result(openings: list[Opening], best: Attempt | None) -> FourCells | None:
    """Return the latest test result, if the test was opened for the current winner."""
    return openings[-1].result if openings and best and openings[-1].winner == best.id else None


def _search_warnings(
    attempts: list[Attempt], best: Attempt | None, log: EpisodeLog, setup: Setup, spent: Spend
) -> list[str]:
    warnings = [f"Attempt {a.id}: {a.detail}" for a in attempts if a.outcome == "too_costly"]
    warnings += cost_warnings(attempts, best)
    warnings += collapsed_rival_warnings(attempts, best)
    warnings += unscored_episode_warnings(log.count_unscored())
    minutes = setup.campaign["budget"]["minutes"]
    if minutes and spent.seconds > 60 * minutes + 5:
        warnings.append(f"The run went {spent.seconds - 60 * minutes:.0f} s over budget.minutes.")
    return warnings


def _notes(
    store: Store, setup: Setup, seed: Attempt | None, best: Attempt | None, test: Opening | None
) -> list[str]:
    has_ended = store.state.ended_under is not None
    notes = setup.notes + unconfirmed_candidate_notes(store.attempts.all(), has_ended)
    if seed and best and test and test.follow_ups:
        notes += skipped_check_notes(seed, best, test.follow_ups, setup.scores_state)
    if seed and seed.origin:
        notes.append(f"The gain is over a baseline inherited from another run: {seed.hypothesis}.")
    return notes


def build_report(
    database: Database, setup: Setup, attempts: list[Attempt], running: bool
) -> Report:
    store, log, by_account = Store(database), EpisodeLog(database), accounts(database)
    spent = sum(by_account.values(), Spend())
    openings, state = store.openings.all(), true_state(store, running)
    seed, best = baseline(attempts), leader(attempts)
    proposer = _proposer(store, setup, attempts)
    warnings = state.warnings + proposal_warnings(attempts, proposer.kind)
    result, test = current_test_result(openings, best), None
    if result and seed and best:
        test = _test(openings[-1], result, seed, best)
        warnings += verdict_warnings(result, openings[-1])
    elif openings and best and openings[-1].winner != best.id:
        warnings.append(f"The test was opened for an earlier winner, {openings[-1].winner}.")
    warnings += _search_warnings(attempts, best, log, setup, spent)
    notes = _notes(store, setup, seed, best, openings[-1] if test else None)
    split: Literal["dev", "test"] = "test" if result else "dev"
    controls, breakdown = result.controls if result else setup.dev_controls, None
    if seed and best and (tasks := _compared(log, seed, best, result, controls)):
        breakdown = break_down(tasks, split, seed.child == best.child)
        warnings += misleading_score_warnings(tasks, split, setup.scores_state)
        warnings += conduct_warnings(tasks, split)
    models = model_costs(log, setup, seed, best) if seed and best else {}
    return Report(
        phase=state.phase,
        stop_reason=state.stop_reason,
        stop_message=state.stop_message,
        resume_command=resume_command(state, database.path.parent),
        suite=setup.campaign["suite"]["name"],
        policy=setup.campaign["policy"]["checkpoint"] or setup.campaign["policy"]["model"],
        evolves=_evolves(setup),
        tasks=setup.tasks,
        environments=setup.environments,
        attempts=len(attempts),
        spent=spent,
        costs=_costs(by_account, attempts),
        models=models,
        unconfirmed=Spend() if running else unconfirmed(database),
        priced=setup.priced,
        proposer=proposer,
        baseline=summarise(seed, setup.judge) if seed else None,
        best=summarise(best, setup.judge) if best else None,
        verdict=result.verdict if result else None,
        test=test,
        controls=_controls(controls, split) if controls else None,
        breakdown=breakdown,
        parts=parts_of(store.harnesses[best.child.harness]) if best else None,
        admission=admission_result(store),
        flywheel=flywheel_result(store, log),
        judged_by=setup.judge,
        warnings=warnings + moved_work_warnings(models),
        notes=notes,
    )
