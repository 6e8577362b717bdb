"""Works a report out from a store."""

from collections import Counter
from typing import Literal

from archive.database import Database
from archive.episode_log import EpisodeLog
from archive.episodes import Split
from archive.ledger import accounts, spent_on, unconfirmed
from archive.records import EDITS, Attempt, Spend
from archive.results import (
    Controls,
    FollowUps,
    FourCells,
    Opening,
    RunState,
    Setup,
    four_pairings,
)
from archive.store import Store, baseline, leader
from coevo.reporting.breakdown import break_down, hollow_wins
from coevo.reporting.conduct import conduct_warnings
from coevo.reporting.fields import (
    ControlsResult,
    FrozenTestResult,
    ProposerResult,
    Report,
    summarise,
)
from coevo.reporting.training import (
    admission_result,
    flywheel_result,
    parts_of,
)
from coevo.reporting.warnings import doubts, omissions, setbacks, specialised
from coevo.text import dev_score
from evaluators.holdout.comparison import Compared, compare
from meta_agent.selection.ranking import Ranking


def reported_attempts(database: Database, store: Store) -> list[Attempt]:
    """With the bill so far of one that is under way. The search keeps a race's estimate of a gain,
    but beside a score on all of dev, a reader expects the plain difference."""
    attempts = {attempt.id: attempt for attempt in store.attempts.all()}
    for key, attempt in attempts.items():
        if attempt.outcome == "unfinished" or not attempt.recorded:
            attempts[key] = attempt.changed(spent=spent_on(database, key))
        if attempt.complete and attempt.parents:
            gain = (attempt.dev_score or 0.0) - (attempts[attempt.parents[0]].dev_score or 0.0)
            raced = "improved" if gain > 0 else "not_improved"
            outcome = raced if attempt.contends else attempt.outcome
            attempts[key] = attempts[key].changed(dev_gain=gain, outcome=outcome)
    return list(attempts.values())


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


def _test(opening: Opening, result: FourCells, start: Attempt, best: Attempt) -> FrozenTestResult:
    follow_ups = opening.follow_ups or FollowUps()
    return FrozenTestResult(
        **result.model_dump(
            include={"n", "unscored", "gain", "interaction", "cells", "objections"}
        ),
        **dict(follow_ups),
        opened=opening.number,
        reused=opening.number > 1 or opening.opened_elsewhere,
        repeats=2 if opening.repeated else 1,
        dev_gap=(best.dev_score or 0.0) - result.cells.both.value,
        baseline_dev_gap=(start.dev_score or 0.0) - result.cells.baseline.value,
        specialised=specialised(result, follow_ups),
    )


def _costs(bills: dict[str, Spend], attempts: list[Attempt]) -> dict[str, Spend]:
    operators, costs = {attempt.id: attempt.operator for attempt in attempts}, dict[str, Spend]()
    for account, spend in bills.items():
        name = operators.get(account, account if account in ("confirming", "test") else "setup")
        costs[name] = costs.get(name, Spend()) + spend
    return costs


def _controls(controls: Controls, split: Literal["dev", "test"]) -> ControlsResult:
    return ControlsResult(split=split, **controls.model_dump(exclude={"constant_marks"}))


def _compared(
    log: EpisodeLog, start: Attempt, best: Attempt, split: Split, controls: Controls | None
) -> list[Compared]:
    """On the tasks that count: on the test, those that all four cells have a score for."""
    cells = four_pairings(start.child, best.child).values()
    marks = {
        p: log.task_results(p, split)
        for p in (set(cells) if split == "test" else {start.child, best.child})
    }
    constant = controls.constant_marks if controls else {}
    compared = compare(log.placings(split), marks[start.child], marks[best.child], constant)
    return [one for task, one in compared.items() if all(task in cell for cell in marks.values())]


def _unconfirmed_favourite(attempts: list[Attempt], ended: bool) -> list[str]:
    favourite = next(iter(Ranking(attempts).ranked), None)
    if favourite is None or favourite.complete:
        return []
    how = "Raise the budget" if ended else "The run, or `coevo test`, has yet"
    return [
        f"Attempt {favourite.id} looks better than the best ({dev_score(favourite)} on dev), but "
        f"has not run all of dev. {how} to confirm it."
    ]


def _collapsed_rival(attempts: list[Attempt], best: Attempt | None) -> list[str]:
    """Explain why an attempt with a higher dev score is not the best."""
    collapsed = [attempt for attempt in attempts if attempt.contends and attempt.one_answer_share]
    rival = max(collapsed, key=lambda attempt: attempt.dev_score or 0.0, default=None)
    if rival is None or best is None or (rival.dev_score or 0.0) <= (best.dev_score or 0.0):
        return []
    return [
        f"Attempt {rival.id} scores higher on dev ({dev_score(rival)}), but it gives nearly one "
        "answer to everything, and gets no credit for that answer."
    ]


def _unscored(counts: dict[str, int]) -> list[str]:
    invalid = counts.get("reset_failed", 0)
    texts = {
        "have no score, after outages or scorer errors": sum(counts.values()) - invalid,
        "are invalid and have no score, because the environment's reset failed": invalid,
    }
    return [f"{count} episodes {text}." for text, count in texts.items() if count]


def true_state(store: Store, running: bool) -> RunState:
    """A run that was killed had no chance to say so."""
    state = store.state
    if state.phase == "stopped":
        return state.changed(stop_reason=state.halted_by or state.stop_reason)
    if running or state.phase == "done":
        return state
    return state.changed(phase="stopped", stop_reason="killed")


def standing_result(openings: list[Opening], best: Attempt | None) -> FourCells | None:
    """What the test said, if it was opened for the present winner."""
    return openings[-1].result if openings and best and openings[-1].winner == best.id else None


def build_report(database: Database, setup: Setup, running: bool) -> Report:
    store, log, bills = Store(database), EpisodeLog(database), accounts(database)
    spent = sum(bills.values(), Spend())
    attempts, openings = reported_attempts(database, store), store.openings.all()
    state = true_state(store, running)
    start, best = baseline(attempts), leader(attempts)
    proposer = _proposer(store, setup, attempts)
    warnings = state.warnings + setbacks(attempts, proposer.kind)
    result, test = standing_result(openings, best), None
    if result and start and best:
        test = _test(openings[-1], result, start, best)
        warnings += doubts(result, openings[-1])
    elif openings and best and openings[-1].winner != best.id:
        warnings.append(f"The test was opened for an earlier winner, {openings[-1].winner}.")
    warnings += [f"Attempt {a.id}: {a.detail}" for a in attempts if a.outcome == "too_costly"]
    warnings += _collapsed_rival(attempts, best)
    warnings += _unscored(log.count_unscored())
    minutes = setup.campaign["budget"]["minutes"]
    if minutes and spent.seconds > 60 * minutes + 5:
        warnings.append(f"The run went {spent.seconds - 60 * minutes:.0f} s over budget.minutes.")
    notes = setup.notes + _unconfirmed_favourite(
        store.attempts.all(), state.ended_under is not None
    )
    if test and start and best and (follow_ups := openings[-1].follow_ups):
        notes += omissions(start, best, follow_ups, setup.scores_state)
    if start and start.origin:
        notes.append(f"The baseline is inherited ({start.hypothesis}), so the gain is over that.")
    split: Literal["dev", "test"] = "test" if result else "dev"
    controls, breakdown = result.controls if result else setup.dev_controls, None
    if start and best and (tasks := _compared(log, start, best, split, controls)):
        breakdown = break_down(tasks, split, start.child == best.child)
        warnings += hollow_wins(tasks, split, setup.scores_state) + conduct_warnings(tasks, split)
    return Report(
        phase=state.phase,
        stop_reason=state.stop_reason,
        suite=setup.campaign["suite"]["name"],
        policy=setup.campaign["policy"]["checkpoint"] or setup.campaign["policy"]["model"],
        evolves=_evolves(setup),
        tasks=setup.tasks,
        environments=setup.environments,
        attempts=len(attempts),
        spent=spent,
        costs=_costs(bills, attempts),
        unconfirmed=Spend() if running else unconfirmed(database),
        priced=setup.priced,
        proposer=proposer,
        baseline=summarise(start, setup.judge) if start else None,
        best=summarise(best, setup.judge) if best else None,
        verdict=result.verdict if result else None,
        test=test,
        controls=_controls(controls, split) if controls else None,
        breakdown=breakdown,
        parts=parts_of(store.harnesses[best.child.harness]) if best else None,
        admission=admission_result(store),
        flywheel=flywheel_result(store, log),
        judged_by=setup.judge,
        warnings=warnings,
        notes=notes,
    )
