"""Merges the parent's checkpoint with the one that best makes up for its failures."""

from archive.index import Recalled
from archive.records import Attempt, MergeRecipe
from meta_agent.operators.complement import complement
from meta_agent.search import Search

# TIES and DARE settle conflicts between two sets of changes to the base, so they need two.
_WITH_BASE = (
    MergeRecipe(method="linear", weights=[0.75, 0.25]),
    MergeRecipe(method="slerp", weights=[0.5, 0.5]),
)
_BOTH_TRAINED = (
    MergeRecipe(method="linear", weights=[0.5, 0.5]),
    MergeRecipe(method="dare_ties", weights=[0.6, 0.6], density=0.7),
    MergeRecipe(method="ties", weights=[0.6, 0.4], density=0.5),
    MergeRecipe(method="slerp", weights=[0.7, 0.3]),
)


def _recipe(
    search: Search, first: Attempt, second: Attempt
) -> tuple[list[str], MergeRecipe] | None:
    """The next way to merge these two that has not been tried, with a trained one first."""
    stored = search.store.checkpoints
    pair = [stored[first.child.checkpoint], stored[second.child.checkpoint]]
    if any(one.kind == "merge" and other.id in one.parents for one, other in (pair, pair[::-1])):
        return None  # it holds the other already
    ids = [checkpoint.id for checkpoint in sorted(pair, key=lambda c: c.kind == "base")]
    uses = sum(
        {parent.child.checkpoint for parent in search.parents_of(attempt)} == set(ids)
        for attempt in search.store.attempts.all()
        if attempt.operator == "merge" and attempt.outcome != "unfinished"
    )
    recipes = _WITH_BASE if any(c.kind == "base" for c in pair) else _BOTH_TRAINED
    return (ids, recipes[uses].changed(seed=search.seed)) if uses < len(recipes) else None


def parents(search: Search, parent: Attempt, archive: list[Attempt]) -> list[Attempt] | None:
    if search.checkpoints is None:
        return None
    best_under: dict[str, Attempt] = {}
    for attempt in archive:
        # A merge that gained nothing holds nothing that its parents lack.
        merged = search.store.checkpoints[attempt.child.checkpoint].kind == "merge"
        if attempt.outcome == "improved" or not merged:
            best_under.setdefault(attempt.child.checkpoint, attempt)
    if parent not in best_under.values():
        return None
    others = [
        other
        for other in best_under.values()
        if other.child.checkpoint != parent.child.checkpoint and _recipe(search, parent, other)
    ]

    def adds(other: Attempt) -> float:
        return complement(search, parent, other) if parent.complete and other.complete else 0.0

    return [parent, max(others, key=adds)] if others else None


def apply(search: Search, attempt: Attempt, recalled: list[Recalled]) -> Attempt:
    first, second = search.parents_of(attempt)
    chosen = _recipe(search, first, second)
    assert search.checkpoints is not None and chosen is not None
    checkpoint, recipe = search.checkpoints.merge(*chosen), chosen[1]
    return attempt.changed(
        pairing=first.child.changed(checkpoint=checkpoint.id),
        edit=f"merge:{recipe.method}",
        hypothesis=f"A {recipe.method} merge keeps what each of {first.id} and {second.id} solves.",
    )
