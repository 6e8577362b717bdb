"""Joins two harnesses that solve different tasks."""

import networkx as nx

from archive.index import Recalled
from archive.lineage import lineage
from archive.records import Attempt, Harness
from harness_gen.crossover import cross
from meta_agent.operators.complement import complement
from meta_agent.search import Search

_CONTENDERS = 6


def _crossed(search: Search, first: Attempt, second: Attempt) -> Harness:
    harnesses, ids = search.store.harnesses, (first.child.harness, second.child.harness)
    ancestor = nx.lowest_common_ancestor(lineage(search.store), *ids)
    return cross(harnesses[ids[0]], harnesses[ids[1]], harnesses[ancestor] if ancestor else None)


def parents(search: Search, parent: Attempt, archive: list[Attempt]) -> list[Attempt] | None:
    contenders = [attempt for attempt in archive if attempt.complete][:_CONTENDERS]
    if parent not in contenders:
        return None
    others = [other for other in contenders if other.child.harness != parent.child.harness]
    adds = {other.id: complement(search, parent, other) for other in others}
    for other in sorted(others, key=lambda other: -adds[other.id]):
        if adds[other.id] and not search.store.harnesses.get(_crossed(search, parent, other).id):
            return [parent, other]
    return None


def apply(search: Search, attempt: Attempt, recalled: list[Recalled]) -> Attempt:
    first, second = search.parents_of(attempt)
    harness = search.store.add_harness(_crossed(search, first, second))
    return attempt.changed(
        pairing=first.child.changed(harness=harness),
        hypothesis=f"{first.id} and {second.id} solve different tasks, so their edits add up.",
    )
