"""Merges the parent's checkpoint with the one that best makes up for its failures."""

from typing import Annotated

from pydantic import BaseModel, Field

from archive.index import Recalled
from archive.records import Attempt, MergeMethod, MergeRecipe
from meta_agent.adviser import consult, named, overruled
from meta_agent.budget import to_win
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
_AS_MUCH = 0.7  # of what the parent solves and the other does not
_QUESTION = """\
Choose two checkpoints to merge, and how. The merge is scored under the parent's harness, so it
should keep what the parent solves and add what it fails. The methods are linear (a weighted mean),
slerp, ties and dare_ties. The last two need two trained checkpoints, and keep the share `density`
of each one's changes. Reply with JSON only:

{"checkpoints": ["ID", "ID"], "method": "linear", "weights": [0.5, 0.5], "density": 1.0,
 "reason": "one sentence"}"""


class _Choice(BaseModel):
    checkpoints: tuple[str, str]
    method: MergeMethod
    weights: Annotated[
        list[Annotated[float, Field(gt=0, le=1.5)]], Field(min_length=2, max_length=2)
    ]
    density: float = Field(default=1.0, gt=0, le=1)
    reason: str = ""


def _can(search: Search, ids: list[str], method: MergeMethod) -> bool:
    assert search.checkpoints is not None
    return method == "linear" or not search.checkpoints.adds_adapters(ids)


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
        {parent.child.checkpoint for parent in search.parents_of(attempt)} >= set(ids)
        for attempt in search.population.by_operator["merge"]
        if attempt.outcome != "unfinished"
    )
    usual = _WITH_BASE if any(c.kind == "base" for c in pair) else _BOTH_TRAINED
    recipes = [recipe for recipe in usual if _can(search, ids, recipe.method)]
    return (ids, recipes[uses].changed(seed=search.seed)) if uses < len(recipes) else None


def _complementary(search: Search, parent: Attempt, other: Attempt) -> bool:
    """Merging in one that is simply worse only dilutes the parent."""
    return complement(search, parent, other) > _AS_MUCH * complement(search, other, parent)


def _training_still_pays(search: Search, parent: Attempt) -> bool:
    """Its last round raised the best standing, and another as large leaves room for a merge."""
    rounds = search.population.by_operator["sft"]
    if not rounds or "sft" not in search.operators:
        return False
    gained = search.standings.advances.get(rounds[-1].id)
    return bool(gained) and search.ledger.affords(rounds[-1].spent + to_win(search, parent))


def parents(search: Search, parent: Attempt) -> list[Attempt] | None:
    tried = search.population.by_operator["merge"]
    # A first merge takes any partner, even a worse one, so it must not crowd out training.
    if search.checkpoints is None or (not tried and _training_still_pays(search, parent)):
        return None
    # A merge that gained nothing holds nothing that its parents lack.
    merges = {made.id for made in search.store.checkpoints.all() if made.kind == "merge"}
    best_under = search.standings.best_by_checkpoint(
        lambda attempt: attempt.outcome == "improved" or attempt.child.checkpoint not in merges
    )
    if parent not in best_under.values():
        return None
    others = [
        other
        for other in best_under.values()
        if other.child.checkpoint != parent.child.checkpoint and _recipe(search, parent, other)
    ]
    if tried:
        others = [other for other in others if _complementary(search, parent, other)]
    adds = {other.id: complement(search, parent, other) for other in others}
    return [parent, max(others, key=lambda other: adds[other.id])] if others else None


def _checked(search: Search, choice: _Choice) -> tuple[list[Attempt], MergeRecipe, str]:
    sources, stored = [named(search, name) for name in choice.checkpoints], search.store.checkpoints
    ids = [source.child.checkpoint for source in sources]
    if ids[0] == ids[1]:
        raise ValueError("the two checkpoints are the same")
    if not _can(search, ids, choice.method):
        raise ValueError("this model's checkpoints can be merged only by the linear method")
    sparse = choice.method in ("ties", "dare_ties")
    if sparse and any(stored[key].kind == "base" for key in ids):
        raise ValueError(f"{choice.method} needs two trained checkpoints")
    weights = choice.weights if sparse else [w / sum(choice.weights) for w in choice.weights]
    density = choice.density if sparse else 1.0
    recipe = MergeRecipe(method=choice.method, weights=weights, density=density, seed=search.seed)
    if any((made.parents, made.recipe) == (ids, recipe) for made in stored.all()):
        raise ValueError("that merge has been made already")
    return sources, recipe, choice.reason[:600]


def apply(search: Search, attempt: Attempt, recalled: list[Recalled]) -> Attempt:
    first, second = search.parents_of(attempt)
    chosen = _recipe(search, first, second)
    assert search.checkpoints is not None and chosen is not None
    (ids, recipe), sources, reason = chosen, [first, second], ""
    if search.adviser:
        if advice := consult(search, attempt, _QUESTION, _Choice, lambda c: _checked(search, c)):
            sources, recipe, reason = advice
            ids = [source.child.checkpoint for source in sources]
        else:
            attempt = attempt.changed(detail=overruled(search, attempt))
    checkpoint, names = search.checkpoints.merge(ids, recipe), [source.id for source in sources]
    return attempt.changed(
        parents=list(dict.fromkeys([first.id, *names])),
        pairing=first.child.changed(checkpoint=checkpoint.id),
        edit=f"merge:{recipe.method}",
        hypothesis=reason
        or f"A {recipe.method} merge keeps what each of {' and '.join(names)} solves.",
    )
