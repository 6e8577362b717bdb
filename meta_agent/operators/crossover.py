"""Joins two harnesses that solve different tasks."""

from itertools import islice

from archive.index import Recalled
from archive.records import Attempt, Harness
from archive.store import ancestry
from harness_gen.crossover import cross
from meta_agent.briefing import with_proposal
from meta_agent.operators.complement import complement
from meta_agent.search import Search

_CONTENDERS = 6


def _ancestor(search: Search, first: Attempt, second: Attempt) -> str | None:
    """The latest harness that both descend from."""
    attempts = search.population.by_id
    theirs = {attempt.child.harness for attempt in ancestry(attempts, second)}
    ours = (attempt.child.harness for attempt in reversed(ancestry(attempts, first)))
    return next((harness for harness in ours if harness in theirs), None)


def _crossed(search: Search, first: Attempt, second: Attempt) -> Harness:
    harnesses, ancestor = search.store.harnesses, _ancestor(search, first, second)
    ours, theirs = harnesses[first.child.harness], harnesses[second.child.harness]
    return cross(ours, theirs, harnesses[ancestor] if ancestor else None)


def _is_new(search: Search, first: Attempt, second: Attempt) -> bool:
    if not search.proposer.writes_code:
        return search.store.harnesses.get(_crossed(search, first, second).id) is None
    pair = frozenset({first.child.harness, second.child.harness})
    return not search.population.crossings[pair] and _ancestor(search, first, second) not in pair


def parents(search: Search, parent: Attempt) -> list[Attempt] | None:
    gained = (a for a in search.standings.ranked if a.outcome in ("scored", "improved"))
    contenders = list(islice(gained, _CONTENDERS))
    if parent not in contenders:
        return None
    others = [other for other in contenders if other.child.harness != parent.child.harness]
    adds = {other.id: complement(search, parent, other) for other in others}
    for other in sorted(others, key=lambda other: -adds[other.id]):
        if adds[other.id] and _is_new(search, parent, other):
            return [parent, other]
    return None


def apply(search: Search, attempt: Attempt, recalled: list[Recalled]) -> Attempt:
    if search.proposer.writes_code:
        return with_proposal(search, attempt, recalled)
    first, second = search.parents_of(attempt)
    harness = search.store.add_harness(_crossed(search, first, second))
    return attempt.changed(
        pairing=first.child.changed(harness=harness),
        hypothesis=f"{first.id} and {second.id} solve different tasks, so their edits add up.",
    )
