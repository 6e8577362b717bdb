"""The baseline, the best pairing and the best constant side by side, overall and by subset."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

from archive.episodes import Mark
from archive.records import Record
from archive.results import Estimate
from coevo.text import one_line
from evaluators.intervals import difference_interval

_MOSTLY = 0.5
_LITTLE = 0.2  # of the gain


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


@dataclass(frozen=True)
class Compared:
    """One task, and how each did on it."""

    group: str
    subset: str | None
    environment: str
    baseline: Mark
    best: Mark
    constant: Mark | None

    @property
    def gain(self) -> float:
        return self.best.score - self.baseline.score


def figures(marks: list[Mark]) -> Figures:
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
        gain = difference_interval([task.gain for task in tasks], [task.group for task in tasks])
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


def _plain(answer: str) -> str:
    return " ".join(answer.casefold().split())


def _collapse(tasks: list[Compared]) -> str | None:
    """Learning when to give one answer is a gain. Giving it whether or not it is right is not."""
    answers = Counter(_plain(task.best.answer) for task in tasks)
    usual, count = answers.most_common(1)[0]
    others = [t for t in tasks if not (t.best.score and _plain(t.best.answer) == usual)]
    misused = sum(_plain(task.best.answer) == usual for task in others)
    gain, elsewhere = sum(task.gain for task in tasks), sum(task.gain for task in others)
    if gain <= 0 or elsewhere > _LITTLE * gain or misused <= _MOSTLY * len(others):
        return None
    said = next(task.best.answer for task in tasks if _plain(task.best.answer) == usual)
    return (
        f'The gain is only a collapse onto one answer: the winner gave "{one_line(said, 60)}" on '
        f"{count} of {len(tasks)} tasks, and {misused} times it was wrong."
    )


def hollow_wins(tasks: list[Compared], split: str, scores_state: bool = False) -> list[str]:
    """Warnings for a score that does not mean what it seems to."""
    warnings = [] if scores_state else list(filter(None, [_collapse(tasks)]))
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
