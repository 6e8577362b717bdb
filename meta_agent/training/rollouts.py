"""Chooses the train tasks to sample, and collects the rollouts: a pairing's episodes on them."""

import math
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass
from random import Random

from archive.episodes import Task
from archive.records import Pairing, Spend, Verifier
from evaluators.arena import Arena, Trace
from meta_agent.budget import Budget
from meta_agent.training.settings import SamplingSettings

TaskOrder = Callable[[Arena, Pairing, Collection[Verifier], Random], list[Task]]

_SETTLED = 4  # episodes that all agree
_MIXED_PREFERENCE = 12  # A task that is solved half of the time is drawn four times as readily.
_RETRIES_AT_ONCE = 3
_SHORT_ANSWER = 100  # tokens


def most_informative_first(
    arena: Arena, pairing: Pairing, trusted: Collection[Verifier], random: Random
) -> list[Task]:
    """Order the train tasks by what sampling them is likely to add to a round of SFT.

    First come those that the pairing has already solved, that are solved only sometimes, or that
    the flywheel has just made; then the untried; and last those that are always or never solved.
    Small subsets get more than their share. A task with an untrusted verifier is left out.
    """
    already_run, rates = arena.solved_on_train(pairing), arena.train_rates()
    tasks = [t for t in arena.all_train() if t.id in already_run or arena.verifier(t) in trusted]
    sizes, taken = Counter(task.subset for task in tasks), Counter[object]()

    def rank(task: Task) -> tuple[int, float]:
        rate, count = rates.get(task.id, (0.0, 0))
        if already_run.get(task.id) or 0 < rate < 1 or (task.made_by and count < _SETTLED):
            tier = 0
        else:
            tier = 2 if count >= _SETTLED else int(task.id not in already_run)
        taken[tier, task.subset] += 1
        return tier, (taken[tier, task.subset] - random.random()) / math.sqrt(sizes[task.subset])

    return sorted(random.sample(tasks, len(tasks)), key=rank)


def mixed_results_first(arena: Arena, trusted: Collection[Verifier], random: Random) -> list[Task]:
    """Order the train tasks at random, preferring those that are solved only sometimes.

    RL learns only from rollouts of one task that differ in reward.
    """
    rates = arena.train_rates()

    def wait(task: Task) -> float:
        rate = rates.get(task.id, (0.0, 0))[0]
        return random.expovariate(1 + _MIXED_PREFERENCE * rate * (1 - rate))

    return sorted((task for task in arena.all_train() if arena.verifier(task) in trusted), key=wait)


@dataclass(frozen=True)
class RejectionSampler:
    """Runs each task as the pairing would, and samples the failed ones again at a temperature."""

    arena: Arena
    budget: Budget
    settings: SamplingSettings

    def sample(self, pairing: Pairing, tasks: list[Task]) -> list[Trace]:
        arena, settings = self.arena, self.settings
        traces = arena.run_train(pairing, tasks)
        repeats = range(1, settings.retries + 1)
        # Retries go several at a time, since they share a cached prompt.
        for start in range(0, len(repeats), _RETRIES_AT_ONCE):
            solved = [trace for trace in traces if trace.solved]
            done = {t.task.id for t in solved if start or not self._could_be_cheaper(t)}
            again = [t for t in tasks if t.id not in done and arena.verifier(t) in settings.trusted]
            if start:  # By now, only tasks that some pairing has solved are worth more tries.
                rates = arena.train_rates()
                again = [task for task in again if rates.get(task.id, (0, 0))[0]]
            now = repeats[start : start + _RETRIES_AT_ONCE]
            episodes = len(again) * len(now) + self.budget.after_training(pairing).episodes
            if not self.budget.ledger.affords(Spend(episodes=episodes)):
                break
            traces += arena.run_train(pairing, again, now, settings.temperature)
        return traces

    def _could_be_cheaper(self, trace: Trace) -> bool:
        """Return whether another rollout might solve the task in fewer tokens."""
        written = sum(call.completion_tokens for call in trace.episode.model_calls)
        return self.arena.scores_state or written > _SHORT_ANSWER
