"""Compares the baseline, the best pairing and the best constant answer, overall and by subset."""

from collections import defaultdict
from statistics import fmean
from typing import Literal

from archive.episodes import TaskResult
from archive.records import Record
from archive.results import Estimate
from coevo.text import one_line
from evaluators.holdout.comparison import Compared, find_collapse, gain_on

_MOSTLY = 0.5


class Figures(Record):
    """Holds one pairing's means over a set of tasks."""

    score: float
    tokens: float  # per task
    calls: float
    metrics: dict[str, float | None]  # None where no task counts towards one


class Slice(Record):
    """Compares the baseline, the best pairing and the best constant answer on one set of tasks."""

    n: int
    baseline: Figures
    best: Figures
    constant: Figures | None
    gain: Estimate


class Breakdown(Record):
    """Holds the comparison on a whole split, on each subset and in each kind of environment."""

    split: Literal["dev", "test"]
    overall: Slice
    subsets: dict[str, Slice]
    environments: dict[str, Slice]


def figures(results: list[TaskResult]) -> Figures:
    """Average task results. A metric's numerators and denominators are summed before dividing."""
    ratios = defaultdict(list)
    for result in results:
        for name, ratio in result.metrics.items():
            ratios[name].append(ratio)
    metrics = {}
    for name, pairs in ratios.items():
        numerator, denominator = map(sum, zip(*pairs, strict=True))
        metrics[name] = numerator / denominator if denominator else None
    return Figures(
        score=fmean(result.score for result in results),
        tokens=fmean(result.tokens for result in results),
        calls=fmean(result.calls for result in results),
        metrics=metrics,
    )


def _slice(tasks: list[Compared], one_pairing: bool) -> Slice:
    constants = [task.constant for task in tasks if task.constant]
    gain = Estimate(value=0.0, low=0.0, high=0.0)
    if not one_pairing:
        gain = gain_on(tasks)
    return Slice(
        n=len(tasks),
        baseline=figures([task.baseline for task in tasks]),
        best=figures([task.best for task in tasks]),
        constant=figures(constants) if len(constants) == len(tasks) else None,
        gain=gain,
    )


def break_down(
    tasks: list[Compared], split: Literal["dev", "test"], one_pairing: bool
) -> Breakdown:
    """Build the breakdown. `one_pairing` means that the best pairing is the baseline itself."""

    def by(field: str) -> dict[str, Slice]:
        parts = defaultdict(list)
        for task in tasks:
            parts[getattr(task, field)].append(task)
        return {name: _slice(parts[name], one_pairing) for name in sorted(parts.keys() - {None})}

    overall = _slice(tasks, one_pairing)
    return Breakdown(
        split=split, overall=overall, subsets=by("subset"), environments=by("environment")
    )


def misleading_score_warnings(
    tasks: list[Compared], split: str, scores_state: bool = False
) -> list[str]:
    """Return warnings for a score that does not mean what it seems to."""
    warnings = []
    if not scores_state and (collapse := find_collapse(tasks)):
        warnings.append(
            "The gain is only a collapse onto one answer: the winner gave "
            f'"{one_line(collapse.answer, 60)}" on {collapse.given} of {len(tasks)} tasks, and '
            f"{collapse.wrong} times it was wrong."
        )
    without_model = sum(task.best.answered and not task.best.calls for task in tasks)
    if without_model > _MOSTLY * len(tasks):
        warnings.append(
            f"The winner did not call the model on {without_model} of {len(tasks)} {split} tasks, "
            "so its score comes mostly from its code."
        )
    if failed := sum(not task.best.answered for task in tasks):
        warnings.append(
            f"The winner crashed or exceeded a limit on {failed} of {len(tasks)} {split} tasks, "
            "which score zero."
        )
    return warnings
