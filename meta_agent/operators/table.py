"""Builds each operator from the parts of the search that it uses."""

from typing import get_args

from archive.records import OperatorName
from meta_agent.operators.adapt import Adapt
from meta_agent.operators.base import Operator
from meta_agent.operators.crossover import Crossover
from meta_agent.operators.flywheel import Flywheel
from meta_agent.operators.join import Join
from meta_agent.operators.merge import Merge
from meta_agent.operators.moves import AllowedMoves
from meta_agent.operators.mutate import Mutate
from meta_agent.operators.rl import Rl
from meta_agent.operators.select import Select
from meta_agent.operators.sft import Sft
from meta_agent.proposals.adviser import Adviser
from meta_agent.search import Search
from meta_agent.training.filtering import RolloutFilter
from meta_agent.training.objectives import GroupRelative, ImitateSuccesses
from meta_agent.training.references import References
from meta_agent.training.rollouts import RejectionSampler
from meta_agent.training.rounds import Rounds
from meta_agent.training.sources import Sources
from meta_agent.training.trainer import Trainer
from model_ops.checkpoints.manager import Checkpoints

# A campaign does not name `adapt`, which is on whenever `mutate` and `sft` both are, nor `join`,
# which is on whenever mutations overlap.
OPERATORS = [name for name in get_args(OperatorName) if name not in ("seed", "adapt", "join")]
USUAL_OPERATORS = ["mutate", "crossover", "sft", "select", "merge", "flywheel"]


def _rounds(
    search: Search, checkpoints: Checkpoints, trainer: Trainer, rollout_filter: RolloutFilter
) -> Rounds:
    arena, sampling, allowed = search.arena, search.sampling, search.sources
    sources = Sources(
        arena=arena,
        sampler=RejectionSampler(arena, search.budget, sampling) if "own" in allowed else None,
        references=References(arena, search.briefer.form) if "reference" in allowed else None,
        teacher=search.teacher if "teacher" in allowed else None,
        checkpoints=checkpoints,
        context_tokens=search.policy.context_tokens,
    )
    return Rounds(
        population=search.population,
        arena=arena,
        budget=search.budget,
        order_tasks=search.heuristics.order_sft_tasks,
        sources=sources,
        objective=ImitateSuccesses(rollout_filter, search.care, sampling.keep),
        trainer=trainer,
        sampling=sampling,
        settings=search.sft.changed(rehearsal=0) if sampling.sources == ["own"] else search.sft,
    )


def build_operators(search: Search) -> dict[str, Operator]:
    """Return the operators that the policy allows, in the order in which they are first tried."""
    common = search.population, search.budget
    arena, seed, trusted = search.arena, search.seed, search.sampling.trusted
    operators: dict[str, Operator] = {
        "mutate": Mutate(*common, search.diagnoser, search.proposals, search.on_step),
        "crossover": Crossover(*common, arena, search.proposals, search.on_step),
        "join": Join(*common, search.proposals),
    }
    if checkpoints := search.checkpoints:
        adviser = (
            Adviser(search.adviser, search.population, arena, seed) if search.adviser else None
        )
        trainer = Trainer(search.store, checkpoints, seed, search.on_phase, search.on_step)
        rollout_filter = RolloutFilter(trusted, arena.scores_state, arena.task_of, arena.what_if)
        sft = Sft(*common, _rounds(search, checkpoints, trainer, rollout_filter), search.pacing)
        reinforce = GroupRelative(rollout_filter, search.care)
        operators |= {
            "adapt": Adapt(*common, sft, search.briefer, search.proposals, search.checks),
            "sft": sft,
            "rl": Rl(*common, arena, trusted, reinforce, trainer, search.rl, search.sft),
            "select": Select(*common, adviser, bool(sft.pacing)),
            "merge": Merge(*common, arena, checkpoints, adviser, seed),
        }
    training = operators["sft"] if search.trains else None
    operators["flywheel"] = Flywheel(
        *common, arena, trusted, search.flywheel, search.task_writer, training, seed
    )
    enabled = {name: one for name, one in operators.items() if name in search.operators}
    search.proposals.moves_for = lambda attempt: (
        AllowedMoves(attempt, enabled, search.population, search.checks)
        if attempt.operator == "mutate"
        else None
    )
    return operators
