"""Orders the train tasks by what sampling them is likely to add to a pairing's training."""

import math
from collections import Counter
from random import Random

from archive.episodes import Task
from archive.records import Pairing
from evaluators.arena import Arena

_SETTLED = 4  # episodes that all agree


def worth_sampling(arena: Arena, pairing: Pairing, random: Random) -> list[Task]:
    """First those that it has solved already, or that are solved only sometimes; then the untried;
    and last those that are always or never solved. Small subsets get more than their share."""
    paid_for, rates = arena.solved_on_train(pairing), arena.train_rates()
    sizes, taken = Counter(task.subset for task in arena.train), Counter[object]()

    def rank(task: Task) -> tuple[int, float]:
        rate, count = rates.get(task.id, (0.0, 0))
        if paid_for.get(task.id) or 0 < rate < 1:
            tier = 0
        else:
            tier = 2 if count >= _SETTLED else int(task.id not in paid_for)
        taken[tier, task.subset] += 1
        return tier, (taken[tier, task.subset] - random.random()) / math.sqrt(sizes[task.subset])

    return sorted(random.sample(arena.train, len(arena.train)), key=rank)
