"""Compares the baseline and the winner task by task, and says where a gain comes from."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from archive.episodes import TaskResult
from archive.results import Estimate
from evaluators.scoring.collapse import normalised
from evaluators.stats import difference_interval

_MOSTLY = 0.5
_LITTLE = 0.2  # of the gain


@dataclass(frozen=True)
class Compared:
    """Holds one task's results for the baseline, the best pairing and the best constant answer."""

    group: str
    subset: str | None
    environment: str
    baseline: TaskResult
    best: TaskResult
    constant: TaskResult | None

    @property
    def gain(self) -> float:
        return self.best.score - self.baseline.score


def gain_on(tasks: Sequence[Compared]) -> Estimate:
    return difference_interval([task.gain for task in tasks], [task.group for task in tasks])


@dataclass(frozen=True)
class Collapse:
    """Describes the one answer that a winner gives to most tasks."""

    answer: str
    given: int
    wrong: int


def find_collapse(tasks: Sequence[Compared]) -> Collapse | None:
    """Return the one answer that nearly all of the gain comes from, if it is given blindly.

    Learning when to give an answer is a gain. Giving it whether or not it is right is not.
    """
    usual, given = Counter(normalised(task.best.answer) for task in tasks).most_common(1)[0]
    others = [t for t in tasks if not (t.best.score and normalised(t.best.answer) == usual)]
    wrong = sum(normalised(task.best.answer) == usual for task in others)
    gain, elsewhere = sum(task.gain for task in tasks), sum(task.gain for task in others)
    if gain <= 0 or elsewhere > _LITTLE * gain or wrong <= _MOSTLY * len(others):
        return None
    answer = next(task.best.answer for task in tasks if normalised(task.best.answer) == usual)
    return Collapse(answer, given, wrong)


def gains_by_doing_nothing(tasks: Sequence[Compared]) -> bool:
    """Return whether nearly all of the gain is on tasks that pass without any action."""
    needing_action = [task for task in tasks if not (task.constant and task.constant.score == 1)]
    gain, elsewhere = sum(task.gain for task in tasks), sum(task.gain for task in needing_action)
    solved = sum(task.best.score for task in needing_action)
    return elsewhere <= _LITTLE * gain and solved < _MOSTLY * len(needing_action)


def beats_the_constant(tasks: Sequence[Compared]) -> bool:
    """Return whether the winner is significantly better than the best constant answer."""
    leads = [task.best.score - task.constant.score for task in tasks if task.constant]
    groups = [task.group for task in tasks if task.constant]
    return bool(leads) and difference_interval(leads, groups).low > 0


@dataclass(frozen=True)
class SimulatedGain:
    """Splits a gain between the simulated tasks and the others."""

    simulated: float
    other_tasks: int
    elsewhere: Estimate | None  # None if every task is simulated


def gain_only_in_simulation(tasks: Sequence[Compared]) -> SimulatedGain | None:
    """Return both parts of the gain, if simulated tasks show one and the others do not."""
    simulated = [task.gain for task in tasks if task.environment == "simulated"]
    others = [task for task in tasks if task.environment != "simulated"]
    if not simulated or fmean(simulated) <= 0:
        return None
    elsewhere = gain_on(others) if others else None
    if elsewhere and elsewhere.low > 0:
        return None
    return SimulatedGain(fmean(simulated), len(others), elsewhere)


def compare(
    placings: Mapping[str, tuple[str, str | None, str]],
    baseline: Mapping[str, TaskResult],
    best: Mapping[str, TaskResult],
    constant: Mapping[str, TaskResult],
) -> dict[str, Compared]:
    """Pair up the tasks that both pairings have a score for. Every mapping is keyed by task id."""
    return {
        task: Compared(*placing, baseline[task], best[task], constant.get(task))
        for task, placing in placings.items()
        if task in baseline and task in best
    }
