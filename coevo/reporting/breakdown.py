"""The baseline, the best pairing and the best constant side by side, overall and by subset."""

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
    score: float
    tokens: float  # for a task
    calls: float
    metrics: dict[str, float | None]  # None where no task counts towards one


class Slice(Record):
    n: int
    baseline: Figures
    best: Figures
    constant: Figures | None
    gain: Estimate


class Breakdown(Record):
    split: Literal["dev", "test"]
    overall: Slice
    subsets: dict[str, Slice]
    environments: dict[str, Slice]


def figures(marks: list[TaskResult]) -> Figures:
    parts = defaultdict(list)
    for mark in marks:
        for name, ratio in mark.metrics.items():
            parts[name].append(ratio)
    sums = {
        name: [sum(side) for side in zip(*ratios, strict=True)] for name, ratios in parts.items()
    }
    return Figures(
        score=fmean(mark.score for mark in marks),
        tokens=fmean(mark.tokens for mark in marks),
        calls=fmean(mark.calls for mark in marks),
        metrics={name: above / below if below else None for name, (above, below) in sums.items()},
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
    def by(field: str) -> dict[str, Slice]:
        parts = defaultdict(list)
        for task in tasks:
            parts[getattr(task, field)].append(task)
        return {name: _slice(parts[name], one_pairing) for name in sorted(parts.keys() - {None})}

    overall = _slice(tasks, one_pairing)
    return Breakdown(
        split=split, overall=overall, subsets=by("subset"), environments=by("environment")
    )


def hollow_wins(tasks: list[Compared], split: str, scores_state: bool = False) -> list[str]:
    """Warnings for a score that does not mean what it seems to."""
    warnings = []
    if not scores_state and (collapse := find_collapse(tasks)):
        warnings.append(
            "The gain is only a collapse onto one answer: the winner gave "
            f'"{one_line(collapse.answer, 60)}" on {collapse.given} of {len(tasks)} tasks, and '
            f"{collapse.wrong} times it was wrong."
        )
    alone = sum(task.best.answered and not task.best.calls for task in tasks)
    if alone > _MOSTLY * len(tasks):
        warnings.append(
            f"The winner did not call the model on {alone} of {len(tasks)} {split} tasks, so its "
            "score is mostly its code's."
        )
    if failed := sum(not task.best.answered for task in tasks):
        warnings.append(
            f"The winner crashed or passed a limit on {failed} of {len(tasks)} {split} tasks, "
            "which score zero."
        )
    return warnings
