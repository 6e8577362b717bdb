"""Races an attempt on dev, and saves its figures."""

import numpy as np

from archive.records import EDITS, Attempt, Outcome
from evaluators.race import RaceResult, race, whole_dev
from meta_agent.budget import in_episodes, save_if_testable
from meta_agent.search import Search
from meta_agent.standings import relatives

_MOST_UNSCORED, _BAD_LUCK = 0.25, 4  # a share of its episodes, and a number that proves nothing
_COLLAPSE_EVIDENCE = 6  # tasks, before a race's few results can show a collapse
_UNMETERED_WORTH = 40  # episodes, for a proposal whose cost the ledger cannot see
_CAUSES = {
    "suite_error": "scorer",
    "reset_failed": "server's reset",
    "outage": "provider, which failed on them",
}


def _fault(search: Search, attempt: Attempt) -> str | None:
    arena, child = search.arena, attempt.child
    unscored, tried = arena.unscored(child), arena.dev_tried(child)
    if len(unscored) > max(_MOST_UNSCORED * tried, min(_BAD_LUCK, tried - 1)):
        cause = next(cause for end, cause in _CAUSES.items() if end in unscored.values())
        return f"{len(unscored)} of its dev episodes could not be scored. Check the {cause}."
    if broken := [at for at, outcome in unscored.items() if outcome != "reset_failed"]:
        for parent in search.parents_of(attempt)[:1]:
            theirs = arena.run_dev(parent.child, broken)
            if 0 < np.nansum(arena.dev_scores(child) - theirs) <= np.nansum(theirs[broken]):
                errors = "outage" in unscored.values()
                cause = "drawing server errors" if errors else "breaking the scorer"
                return f"It leads only by {cause} on tasks that its parent solves."
    return None


def save_scores(search: Search, attempt: Attempt) -> None:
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
        lapses_per_task=arena.lapses_per_task(attempt.child),
    )
    if attempt.complete:
        attempt = attempt.changed(dev_score=float(np.nanmean(scores)))
    suspected = any(parent.one_answer_share for parent in search.parents_of(attempt))
    evidence = 1 if attempt.complete or suspected else _COLLAPSE_EVIDENCE
    attempt = attempt.changed(one_answer_share=arena.one_answer_share(attempt.child, evidence))
    save_if_testable(search, attempt)
    if attempt.complete:
        _rescore_on_common_tasks(search)
        _revise_estimates(search)


def _revise_estimates(search: Search) -> None:
    """They rest on relatives' scores, one of which has just become known."""
    scores = search.standings.scores
    for attempt in search.population.attempts:
        if attempt.id in scores and (score := _clamped(scores[attempt.id])) != attempt.dev_score:
            search.store.save(attempt.changed(dev_score=score))


def _clamped(score: float) -> float:
    return min(max(score, 0.0), 1.0)


def _rescore_on_common_tasks(search: Search) -> None:
    """A dev task that one contender has no score for counts for none of them."""
    contenders = [attempt for attempt in search.population.complete if attempt.contends]
    if all(attempt.dev_n == search.arena.dev_size for attempt in contenders):
        return
    scores = np.array([search.arena.dev_scores(attempt.child) for attempt in contenders])
    if (common := scores[:, ~np.isnan(scores).any(axis=0)]).size:
        for attempt, row in zip(contenders, common, strict=True):
            search.store.save(attempt.changed(dev_score=float(row.mean()), dev_n=len(row)))


def _race(search: Search, child: Attempt, parent: Attempt) -> RaceResult:
    if not search.racing:
        return whole_dev(search.arena, child.child, parent.child)
    near = relatives(search.population.attempts, search.population.by_id, child)
    random = search.random(f"race {parent.id}", child.number)
    return race(search.arena, child.child, parent.child, near, child.worth or 0.0, random)


def race_on_dev(search: Search, attempt: Attempt) -> None:
    if not attempt.parents:
        search.arena.run_dev(attempt.child)
        return save_scores(search, attempt.changed(outcome="scored"))
    parent = search.parents_of(attempt)[0]
    if attempt.worth is None:
        worth = in_episodes(search, search.ledger.account_total(), parent.child)
        if attempt.operator in EDITS and not search.proposer.metered:
            worth = max(worth, _UNMETERED_WORTH)
        attempt = search.store.save(attempt.changed(worth=worth))
    standing, result = search.standings.scores[parent.id], _race(search, attempt, parent)
    outcome: Outcome = "improved" if result.gain > 0 else "not_improved"
    raced = attempt.changed(
        outcome="raced_out" if result.dropped else outcome,
        dev_gain=result.gain,
        dev_score=_clamped(standing + result.gain),
    )
    return save_scores(search, raced)
