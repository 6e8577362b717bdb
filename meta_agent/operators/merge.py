"""Merges the parent's checkpoint with the one that best makes up for its failures."""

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
_AS_MUCH = 0.7  # A partner must add this share of what the parent would add to it.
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


@dataclass(frozen=True)
class Merge(Operator):
    arena: Arena
    checkpoints: Checkpoints
    adviser: Adviser | None
    seed: int

    top_parents = 1

    def parents(self, parent: Attempt) -> list[Attempt] | None:
        # A merge that gained nothing holds nothing that its parents lack.
        merges = {one.id for one in self.population.store.checkpoints.all() if one.kind == "merge"}
        candidates = self.population.ranking.best_by_checkpoint(
            lambda attempt: attempt.outcome == "improved" or attempt.child.checkpoint not in merges
        )
        if parent not in candidates.values():
            return None
        others = [
            other
            for checkpoint, other in candidates.items()
            if checkpoint != parent.child.checkpoint and self._next_recipe(parent, other)
        ]
        adds = partial(complement, self.arena)
        if self.population.by_operator["merge"]:
            # Merging in a checkpoint that is simply worse only dilutes the parent.
            others = [one for one in others if adds(parent, one) > _AS_MUCH * adds(one, parent)]
        return [parent, max(others, key=partial(adds, parent))] if others else None

    def apply(self, attempt: Attempt, recalled: list[Recalled]) -> Attempt:
        first, second = sources = self.population.parents_of(attempt)
        chosen = self._next_recipe(first, second)
        assert chosen is not None
        (ids, recipe), reason = chosen, ""
        if self.adviser:
            validate = partial(self._validated, self.adviser)
            if advice := self.adviser.consult(attempt, _QUESTION, _Choice, validate):
                sources, recipe, reason = advice
                ids = [source.child.checkpoint for source in sources]
            else:
                attempt = self.adviser.overruled(attempt)
        checkpoint, names = self.checkpoints.merge(ids, recipe), [source.id for source in sources]
        usual_reason = f"A {recipe.method} merge of {' and '.join(names)} may solve what each does."
        return attempt.changed(
            parents=list(dict.fromkeys([first.id, *names])),
            pairing=first.child.changed(checkpoint=checkpoint.id),
            edit=f"merge:{recipe.method}",
            hypothesis=reason or usual_reason,
        )

    def _can_merge(self, ids: list[str], method: MergeMethod) -> bool:
        return method == "linear" or not self.checkpoints.adds_adapters(ids)

    def _next_recipe(self, first: Attempt, second: Attempt) -> tuple[list[str], MergeRecipe] | None:
        """Return the two checkpoints, a trained one first, and an untried way to merge them."""
        population, stored = self.population, self.population.store.checkpoints
        pair = [stored[first.child.checkpoint], stored[second.child.checkpoint]]
        if any(
            one.kind == "merge" and other.id in one.parents for one, other in (pair, pair[::-1])
        ):
            return None  # One of them holds the other already.
        ids = [checkpoint.id for checkpoint in sorted(pair, key=lambda one: one.kind == "base")]
        uses = sum(
            {parent.child.checkpoint for parent in population.parents_of(attempt)} >= set(ids)
            for attempt in population.by_operator["merge"]
            if attempt.outcome != "unfinished"
        )
        usual = _WITH_BASE if any(one.kind == "base" for one in pair) else _BOTH_TRAINED
        recipes = [recipe for recipe in usual if self._can_merge(ids, recipe.method)]
        return (ids, recipes[uses].changed(seed=self.seed)) if uses < len(recipes) else None

    def _validated(
        self, adviser: Adviser, choice: _Choice
    ) -> tuple[list[Attempt], MergeRecipe, str]:
        """Turn the model's choice into a recipe, or raise ValueError to say what is wrong."""
        sources = [adviser.named(name) for name in choice.checkpoints]
        ids, stored = [one.child.checkpoint for one in sources], self.population.store.checkpoints
        if ids[0] == ids[1]:
            raise ValueError("the two checkpoints are the same")
        if not self._can_merge(ids, choice.method):
            raise ValueError("this model's checkpoints can be merged only by the linear method")
        sparse = choice.method in ("ties", "dare_ties")
        if sparse and any(stored[key].kind == "base" for key in ids):
            raise ValueError(f"{choice.method} needs two trained checkpoints")
        weights = choice.weights if sparse else [w / sum(choice.weights) for w in choice.weights]
        density = choice.density if sparse else 1.0
        recipe = MergeRecipe(method=choice.method, weights=weights, density=density, seed=self.seed)
        if any((made.parents, made.recipe) == (ids, recipe) for made in stored.all()):
            raise ValueError("that merge has been made already")
        return sources, recipe, choice.reason[:600]
