"""Builds each operator from the parts of the search that it uses."""

from typing import get_args

from archive.records import OperatorName
from meta_agent.operators.base import Operator
from meta_agent.operators.crossover import Crossover
from meta_agent.operators.flywheel import Flywheel
from meta_agent.operators.merge import Merge
from meta_agent.operators.mutate import Mutate
from meta_agent.operators.rl import Rl
from meta_agent.operators.select import Select
from meta_agent.operators.sft import Sft
from meta_agent.proposals.adviser import Adviser
from meta_agent.search import Search
from meta_agent.training.filtering import RolloutFilter
from meta_agent.training.objectives import GroupRelative, ImitateSuccesses
from meta_agent.training.rollouts import RejectionSampler
from meta_agent.training.trainer import Trainer

OPERATORS = [name for name in get_args(OperatorName) if name != "seed"]
USUAL_OPERATORS = ["mutate", "crossover", "sft", "select", "merge", "flywheel"]


def build_operators(search: Search) -> dict[str, Operator]:
    """Return the operators that the policy allows, in the order in which they are first tried."""
    common = search.population, search.budget
    arena, seed, trusted = search.arena, search.seed, search.sampling.trusted
    operators: dict[str, Operator] = {
        "mutate": Mutate(*common, search.briefer, search.proposals, search.on_step),
        "crossover": Crossover(*common, arena, search.proposals, search.on_step),
    }
    if checkpoints := search.checkpoints:
        adviser = (
            Adviser(search.adviser, search.population, arena, seed) if search.adviser else None
        )
        trainer = Trainer(
            search.store, checkpoints, search.budget, seed, search.on_phase, search.on_step
        )
        rollout_filter = RolloutFilter(trusted, arena.scores_state)
        sampler = RejectionSampler(arena, search.budget, search.sampling)
        imitate = ImitateSuccesses(rollout_filter, search.care, search.sampling.keep)
        reinforce = GroupRelative(rollout_filter, search.care)
        order = search.heuristics.order_sft_tasks
        operators |= {
            "sft": Sft(*common, arena, order, sampler, imitate, trainer, search.sft),
            "rl": Rl(*common, arena, trusted, reinforce, trainer, search.rl, search.sft),
            "select": Select(*common, adviser),
            "merge": Merge(*common, arena, checkpoints, adviser, seed),
        }
    training = operators["sft"] if search.trains else None
    operators["flywheel"] = Flywheel(
        *common, arena, trusted, search.flywheel, search.task_writer, training, seed
    )
    return operators
