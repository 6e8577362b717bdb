"""Chooses the train tasks to sample, and collects the rollouts: a pairing's episodes on them."""

import math
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass
from random import Random

from archive.episodes import Task
from archive.records import Pairing, Spend, Verifier
from evaluators.arena import Arena, Trace
from evaluators.data.labels import closed_set
from meta_agent.budget import Budget
from meta_agent.training.settings import SamplingSettings

TaskOrder = Callable[[Arena, Pairing, Collection[Verifier], Random], list[Task]]

_SETTLED = 4  # episodes that all agree
_MIXED_PREFERENCE = 12  # A task that is solved half of the time is drawn four times as readily.
_RETRIES_AT_ONCE = 3
_SHORT_ANSWER = 100  # tokens


def _balanced(tasks: list[Task], random: Random, tier: Callable[[Task], int]) -> list[Task]:
    """Sort the tasks by tier, and interleave the subsets and labels within each.

    Each is drawn in proportion to the square root of its size, so small ones get more than their
    share. Its own tasks stay in their order.
    """
    has_labels = closed_set([task.answer for task in tasks]) is not None

    def stratum(task: Task) -> tuple[str | None, str]:
        return task.subset, task.answer if has_labels else ""

    sizes, taken = Counter(map(stratum, tasks)), Counter[object]()

    def rank(task: Task) -> tuple[int, float]:
        place = tier(task), stratum(task)
        taken[place] += 1
        return place[0], (taken[place] - random.random()) / math.sqrt(sizes[stratum(task)])

    return sorted(tasks, key=rank)


def most_informative_first(
    arena: Arena, pairing: Pairing, trusted: Collection[Verifier], random: Random
) -> list[Task]:
    """Order the train tasks by what sampling them is likely to add to a round of SFT.

    First come those that the pairing has already solved, that are solved only sometimes, or that
    the flywheel has just made; then the untried; and last those that are always or never solved.
    A task with an untrusted verifier is left out.
    """
    already_run, rates = arena.solved_on_train(pairing), arena.train_rates()
    tasks = [t for t in arena.all_train() if t.id in already_run or arena.verifier(t) in trusted]

    def tier(task: Task) -> int:
        rate, count = rates.get(task.id, (0.0, 0))
        if already_run.get(task.id) or 0 < rate < 1 or (task.made_by and count < _SETTLED):
            return 0
        return 2 if count >= _SETTLED else int(task.id not in already_run)

    return _balanced(random.sample(tasks, len(tasks)), random, tier)


def least_trained_first(tasks: list[Task], rounds: Counter[str], random: Random) -> list[Task]:
    """Order the tasks so that each subset and label offers its least trained tasks first.

    `rounds` counts, by task id, the earlier rounds that trained on each.
    """
    shuffled = random.sample(tasks, len(tasks))
    return _balanced(sorted(shuffled, key=lambda task: rounds[task.id]), random, lambda task: 0)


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
