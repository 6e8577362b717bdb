"""The operators, in the order in which untried ones get their first turn."""

from collections.abc import Callable
from dataclasses import dataclass

from archive.index import Recalled
from archive.records import Attempt, Spend
from meta_agent.budget import to_win
from meta_agent.operators import crossover, flywheel, merge, mutate, rl, select, sft
from meta_agent.search import Search


@dataclass(frozen=True)
class Operator:
    # Given a likely first parent: the parents, or None if it does not apply.
    parents: Callable[[Search, Attempt], list[Attempt] | None]
    # Returns the attempt with its child pairing and hypothesis, or raises AttemptFailed.
    apply: Callable[[Search, Attempt, list[Recalled]], Attempt]
    reads_failures: Callable[[Search], bool] = lambda search: False
    for_the_best: int = 0  # if not 0, its parent is the first of this many that it applies to
    least_cost: Callable[[Search, Attempt], Spend] = to_win  # for a child of this parent


OPERATORS = {
    "mutate": Operator(
        mutate.parents, mutate.apply, lambda search: True, least_cost=mutate.least_cost
    ),
    "crossover": Operator(
        crossover.parents, crossover.apply, lambda search: search.proposer.writes_code
    ),
    "sft": Operator(sft.parents, sft.apply, for_the_best=1, least_cost=sft.least_cost),
    "rl": Operator(rl.parents, rl.apply, for_the_best=3, least_cost=rl.least_cost),
    "select": Operator(select.parents, select.apply, for_the_best=3),
    "merge": Operator(merge.parents, merge.apply, for_the_best=1),
    "flywheel": Operator(
        flywheel.parents, flywheel.apply, lambda search: True, 1, flywheel.least_cost
    ),
}
USUAL_OPERATORS = [name for name in OPERATORS if name != "rl"]
