"""Merges the parent's checkpoint with its siblings: others that were trained apart from it.

Siblings differ in their shard of train or in their harness. A checkpoint is not merged with its own
ancestor, which would only undo part of its training.
"""

from dataclasses import dataclass
from functools import partial
from typing import Annotated

from pydantic import BaseModel, Field

from archive.index import Recalled
from archive.records import Attempt, MergeMethod, MergeRecipe
from evaluators.arena import Arena
from meta_agent.operators.base import Operator
from meta_agent.proposals.adviser import Adviser
from meta_agent.selection.parents import complement
from model_ops.checkpoints.manager import Checkpoints

_MOST_PARENTS = 4
# The methods, in the order in which they are tried, each with its density.
_METHODS: dict[MergeMethod, float] = {"linear": 1.0, "dare_ties": 0.7, "ties": 0.5, "slerp": 1.0}
_SPARSE = ("ties", "dare_ties")
_DARE_WEIGHT = 1.2  # in all; DARE adds the changes up, and siblings' changes partly cancel
_AS_MUCH = 0.4  # A partner must add this share of what the parent would add to it.
_QUESTION = """\
Choose two to four checkpoints to merge, and how. The merge is scored under the parent's harness, so
it should keep what the parent solves and add what it fails. The methods are linear (a weighted
mean), slerp (for two), ties and dare_ties. The last two need trained checkpoints, and keep the
share `density` of each one's changes. Reply with JSON only:

{"checkpoints": ["ID", "ID"], "method": "linear", "weights": [0.5, 0.5], "density": 1.0,
 "reason": "one sentence"}"""


class _Choice(BaseModel):
    checkpoints: Annotated[list[str], Field(min_length=2, max_length=_MOST_PARENTS)]
    method: MergeMethod
    weights: list[Annotated[float, Field(gt=0, le=1.5)]]
    density: float = Field(default=1.0, gt=0, le=1)
    reason: str = ""


@dataclass(frozen=True)
class Merge(Operator):
    arena: Arena
    checkpoints: Checkpoints
    adviser: Adviser | None
    seed: int

    top_parents = 2  # If the top-ranked pairing is a merge, its best parent may be merged anew.

    def parents(self, parent: Attempt) -> list[Attempt] | None:
        population, adds = self.population, partial(complement, self.arena)
        # A merge that gained nothing holds nothing that its parents lack.
        merges = {one.id for one in population.store.checkpoints.all() if one.kind == "merge"}
        candidates = population.ranking.best_by_checkpoint(
            lambda attempt: attempt.outcome == "improved" or attempt.child.checkpoint not in merges
        )
        if parent not in candidates.values():
            return None
        group = [parent]
        for other in candidates.values():
            # Merging in a checkpoint that is simply worse only dilutes the parent.
            complements = adds(parent, other) > _AS_MUCH * adds(other, parent)
            if len(group) < _MOST_PARENTS and complements and self._is_a_sibling(other, group):
                group.append(other)
        return group if len(group) > 1 and self._next_recipe(group) else None

    def apply(self, attempt: Attempt, recalled: list[Recalled]) -> Attempt:
        sources = self.population.parents_of(attempt)
        first, recipe, reason = sources[0], self._next_recipe(sources), ""
        if attempt.move:
            recipe, reason = attempt.move.recipe, attempt.move.reason
        elif self.adviser:
            validate = partial(self._validated, self.adviser)
            if advice := self.adviser.consult(attempt, _QUESTION, _Choice, validate):
                sources, recipe, reason = advice
            else:
                attempt = self.adviser.overruled(attempt)
        assert recipe is not None
        checkpoint = self.checkpoints.merge(_checkpoints(sources), recipe)
        names = [source.id for source in sources]
        usual_reason = f"A {recipe.method} merge of {' and '.join(names)} may solve what each does."
        return attempt.changed(
            parents=list(dict.fromkeys([first.id, *names])),
            pairing=first.child.changed(checkpoint=checkpoint.id),
            edit=f"merge:{recipe.method}",
            hypothesis=reason or usual_reason,
        )

    def _is_a_sibling(self, other: Attempt, group: list[Attempt]) -> bool:
        theirs, ancestors = other.child.checkpoint, self.population.ancestors
        return not any(
            ours == theirs or ours in ancestors(theirs) or theirs in ancestors(ours)
            for ours in _checkpoints(group)
        )

    def _can_merge(self, ids: list[str], method: MergeMethod) -> bool:
        if method == "slerp" and len(ids) > 2:
            return False
        return method == "linear" or not self.checkpoints.adds_adapters(ids)

    def _recipe(
        self, ids: list[str], method: MergeMethod, weights: list[float], density: float
    ) -> MergeRecipe:
        """TIES and DARE work on each parent's changes since the latest ancestor that all share."""
        shared = set.intersection(*map(self.population.ancestors, ids))
        stored = self.population.store.checkpoints.all()
        trained = [one.id for one in stored if one.id in shared and one.parents]
        base = trained[-1] if trained and method in _SPARSE else None
        return MergeRecipe(
            method=method, weights=weights, density=density, base=base, seed=self.seed
        )

    def _next_recipe(self, group: list[Attempt]) -> MergeRecipe | None:
        """Return an untried way to merge the group, unless a merge of it has lost."""
        population, ids = self.population, _checkpoints(group)
        earlier = [
            attempt
            for attempt in population.by_operator["merge"]
            if attempt.outcome != "unfinished"
            and set(_checkpoints(population.parents_of(attempt))) >= set(ids)
        ]
        untried = [method for method in _METHODS if self._can_merge(ids, method)][len(earlier) :]
        if not untried or any(attempt.outcome == "raced_out" for attempt in earlier):
            return None
        weight = (_DARE_WEIGHT if untried[0] == "dare_ties" else 1.0) / len(ids)
        return self._recipe(ids, untried[0], [weight] * len(ids), _METHODS[untried[0]])

    def _validated(
        self, adviser: Adviser, choice: _Choice
    ) -> tuple[list[Attempt], MergeRecipe, str]:
        sources = [adviser.named(name) for name in choice.checkpoints]
        recipe = self.recipe_for(sources, choice.method, choice.weights, choice.density)
        return sources, recipe, choice.reason[:600]

    def recipe_for(
        self, sources: list[Attempt], method: MergeMethod, weights: list[float], density: float
    ) -> MergeRecipe:
        """Turn a model's choice into a recipe, or raise ValueError to say what is wrong."""
        ids, stored = _checkpoints(sources), self.population.store.checkpoints
        if len(set(ids)) < len(ids):
            raise ValueError("two checkpoints are the same")
        if len(weights) != len(ids):
            raise ValueError("weights needs one number for each checkpoint")
        if method == "slerp" and len(ids) > 2:
            raise ValueError("slerp takes two checkpoints")
        if not self._can_merge(ids, method):
            raise ValueError("this model's checkpoints can be merged only by the linear method")
        sparse = method in _SPARSE
        if sparse and any(stored[key].kind == "base" for key in ids):
            raise ValueError(f"{method} needs trained checkpoints")
        weights = weights if sparse else [w / sum(weights) for w in weights]
        recipe = self._recipe(ids, method, weights, density if sparse else 1.0)
        if any((made.parents, made.recipe) == (ids, recipe) for made in stored.all()):
            raise ValueError("that merge has been made already")
        return recipe


def _checkpoints(attempts: list[Attempt]) -> list[str]:
    return [attempt.child.checkpoint for attempt in attempts]
