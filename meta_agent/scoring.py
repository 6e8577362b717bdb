"""Scores an attempt on dev: a race at first, and the whole of dev if it comes to lead."""

import contextlib

import numpy as np

from archive.errors import BudgetSpent
from archive.records import Attempt, Outcome
from evaluators.race import RaceResult, race, whole_dev
from meta_agent.budget import hold_back, if_testable, in_episodes, rest_of_dev
from meta_agent.search import Search
from meta_agent.standings import ranked, relatives, standings

_MOST_UNSCORED = 0.25
_UNMETERED_WORTH = 40  # episodes, for a proposal whose cost the ledger cannot see
# The favourite is confirmed during the search once that adds this little to what has been spent
# since the last confirmation. It keeps the best so far fit to export, and the standings true.
_CONFIRMING_SHARE = 0.08
_FINALISTS = 3
_NEAR = 0.02


def _fault(search: Search, attempt: Attempt) -> str | None:
    arena, child = search.arena, attempt.child
    unscored, tried = arena.unscored(child), arena.dev_tried(child)
    if len(unscored) > _MOST_UNSCORED * tried:
        return f"{len(unscored)} of its dev episodes could not be scored. Check the scorer."
    if broken := [at for at, outcome in unscored.items() if outcome == "suite_error"]:
        for parent in search.parents_of(attempt)[:1]:
            theirs = arena.run_dev(parent.child, broken)
            if 0 < np.nansum(arena.dev_scores(child) - theirs) <= np.nansum(theirs[broken]):
                return "It leads only by breaking the scorer on tasks that its parent solves."
    return None


def _save(search: Search, attempt: Attempt) -> None:
    """With the figures of all the dev episodes that it has by now."""
    arena, scores = search.arena, search.arena.dev_scores(attempt.child)
    if fault := _fault(search, attempt):
        unranked = {} if attempt.dev_n else {"dev_score": None, "dev_gain": None}
        search.store.save(attempt.changed(outcome="invalid", detail=fault, **unranked))
        return
    attempt = attempt.changed(
        dev_n=int((~np.isnan(scores)).sum()),
        complete=arena.dev_tried(attempt.child) == arena.dev_size,
        mismatch_rate=arena.mismatch_rate(attempt.child),
        samples=arena.samples(attempt.child),
        tokens_per_task=arena.cost(attempt.child, 100).tokens / 100,
    )
    if attempt.complete:
        attempt = attempt.changed(dev_score=float(np.nanmean(scores)))
    search.store.save(if_testable(search, attempt))
    if attempt.complete:
        _rescore_on_common_tasks(search)


def _rescore_on_common_tasks(search: Search) -> None:
    """A dev task that one contender has no score for counts for none of them."""
    contenders = [attempt for attempt in search.store.attempts.all() if attempt.contends]
    if all(attempt.dev_n == search.arena.dev_size for attempt in contenders):
        return
    scores = np.array([search.arena.dev_scores(attempt.child) for attempt in contenders])
    if (common := scores[:, ~np.isnan(scores).any(axis=0)]).size:
        for attempt, row in zip(contenders, common, strict=True):
            search.store.save(attempt.changed(dev_score=float(row.mean()), dev_n=len(row)))


def _race(search: Search, child: Attempt, opponent: Attempt) -> RaceResult:
    if not search.racing:
        return whole_dev(search.arena, child.child, opponent.child)
    near = relatives(search.store.attempts.all(), child, opponent)
    random = search.random(f"race {opponent.id}", child.number)
    return race(search.arena, child.child, opponent.child, near, child.worth or 0.0, random)


def race_on_dev(search: Search, attempt: Attempt) -> None:
    arena, attempts = search.arena, search.store.attempts.all()
    if not attempt.parents:
        arena.run_dev(attempt.child)
        return _save(search, attempt.changed(outcome="scored"))
    parent = search.parents_of(attempt)[0]
    if attempt.worth is None:
        worth = in_episodes(search, search.ledger.account_total(), parent.child)
        if attempt.operator in ("mutate", "crossover") and not search.proposer.metered:
            worth = max(worth, _UNMETERED_WORTH)
        attempt = search.store.save(attempt.changed(worth=worth))
    scores, result = standings(attempts), _race(search, attempt, parent)
    outcome: Outcome = "improved" if result.gain > 0 else "not_improved"
    attempt = attempt.changed(
        outcome="raced_out" if result.dropped else outcome, dev_gain=result.gain, rival=None
    )
    standing = scores[parent.id] + result.gain
    favourite = ranked([other for other in attempts if other.number < attempt.number])[0]
    # Gains over different opponents are too rough to say which of two is better.
    if favourite.id != parent.id and standing > scores[favourite.id] - _NEAR and result.gain > 0:
        gain = _race(search, attempt, favourite).gain
        attempt, standing = (
            attempt.changed(rival=favourite.id, rival_gain=gain),
            scores[favourite.id] + gain,
        )
    return _save(search, attempt.changed(dev_score=min(max(standing, 0.0), 1.0)))


def _confirm(search: Search, attempt: Attempt) -> None:
    search.on_phase("confirming")
    search.ledger.open_account(attempt.id)
    search.arena.run_dev(attempt.child)
    parent = search.parents_of(attempt)[0]
    if parent.complete:
        gain = whole_dev(search.arena, attempt.child, parent.child).gain
        attempt = attempt.changed(dev_gain=gain, outcome="improved" if gain > 0 else "not_improved")
    _save(search, attempt.changed(spent=search.ledger.account_total()))
    search.on_confirmed(search.store.attempts[attempt.id])


def confirm_if_due(search: Search) -> None:
    attempts = search.store.attempts.all()
    favourite = next(iter(ranked(attempts)), None)
    if favourite is None or favourite.complete:
        return
    latest = max(attempt.number for attempt in attempts if attempt.complete)
    since = sum(a.spent.episodes + (a.worth or 0) for a in attempts if a.number > latest)
    missing = rest_of_dev(search, favourite)
    if missing.episodes <= _CONFIRMING_SHARE * since:
        hold_back(search, confirming=True)
        if search.ledger.affords(missing):
            _confirm(search, favourite)


def confirm_finalists(search: Search) -> None:
    """Until the one that stands highest has run all of dev, or nothing more can be paid for."""
    for number in range(_FINALISTS):
        hold_back(search, confirming=True)
        # Time was kept for the first. If it ran short, the search's last gains would be lost.
        with search.ledger.lifting(*["seconds"] * (not number)), contextlib.suppress(BudgetSpent):
            for finalist in ranked(search.store.attempts.all()):
                if finalist.complete:
                    return
                if search.ledger.affords(rest_of_dev(search, finalist)):
                    _confirm(search, finalist)
                    break
