"""Races a child against its parent on the same dev tasks, and drops it once it is far behind."""

from collections.abc import Iterator
from dataclasses import dataclass
from statistics import fmean

from archive.records import Pairing
from evaluators.arena import Arena
from evaluators.intervals import standard_error

_FIRST_BATCH = 24
# Dropping a good child costs little, since the archive keeps it as a possible parent.
_STANDARD_ERRORS_BEHIND = 1.3


@dataclass(frozen=True)
class RaceResult:
    score: float | None
    n: int  # the tasks that were scored
    unscored: int
    gain: float | None
    finished: bool


def _stages(total: int) -> Iterator[int]:
    size = _FIRST_BATCH
    while size * 2 <= total:
        yield size
        size *= 2
    yield total


def race(arena: Arena, child: Pairing, parent: Pairing | None) -> RaceResult:
    for size in _stages(arena.dev_size) if parent else [arena.dev_size]:
        scores = arena.dev_scores(child, size)
        theirs = arena.dev_scores(parent, size) if parent else []
        gaps = [
            a - b for a, b in zip(scores, theirs, strict=False) if a is not None and b is not None
        ]
        if len(gaps) > 1 and fmean(gaps) + _STANDARD_ERRORS_BEHIND * standard_error(gaps) < 0:
            break
    scored = [score for score in scores if score is not None]
    return RaceResult(
        score=fmean(scored) if scored else None,
        n=len(scored),
        unscored=size - len(scored),
        gain=fmean(gaps) if gaps else None,
        finished=size == arena.dev_size,
    )
