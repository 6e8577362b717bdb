"""Lays the attempts out in time, with one lane for the harness and one for the weights."""

from collections import Counter
from typing import NamedTuple

from archive.records import Attempt, OperatorName, ReplySource
from coevo.inspection.reader import Reader

# The lanes that an operator's attempts are drawn in.
_LANES: dict[OperatorName, tuple[str, ...]] = {
    "seed": ("Seeds",),
    "mutate": ("Harness",),
    "crossover": ("Harness",),
    "join": ("Harness",),
    "adapt": ("Harness", "Weights"),
    "sft": ("Weights",),
    "rl": ("Weights",),
    "merge": ("Weights",),
    "select": ("Weights",),
    "flywheel": ("New tasks",),
}


class Span(NamedTuple):
    """A span is when an attempt ran, in seconds on the run's clock."""

    attempt: Attempt
    start: float
    end: float


class Round(NamedTuple):
    """A round is an attempt that trained, with its number of rows from each source."""

    attempt: Attempt
    rows: Counter[ReplySource]

    @property
    def total(self) -> int:
        return self.rows.total()


def spans(attempts: list[Attempt], now: float) -> list[Span]:
    """Return when each attempt ran. One that has not ended runs up to `now`.

    Format 1 stored no times, but it made one attempt at a time, so those are laid end to end.
    """
    laid, latest = [], 0.0
    for attempt in attempts:
        if attempt.began_s is None and not attempt.spent.seconds:
            continue  # It is waiting to begin.
        if attempt.began_s is None:
            start, end = latest, latest + attempt.spent.seconds
        elif attempt.ended_s is None or attempt.outcome == "unfinished":
            start, end = attempt.began_s, max(now, attempt.began_s)
        else:
            start, end = attempt.began_s, attempt.ended_s
        laid.append(Span(attempt, start, end))
        latest = max(latest, end)
    return laid


def lanes(laid: list[Span]) -> dict[str, list[list[Span]]]:
    """Return each lane's tracks. Attempts that were in flight together get a track each."""
    tracks: dict[str, list[list[Span]]] = {name: [] for names in _LANES.values() for name in names}
    for span in sorted(laid, key=lambda span: span.start):
        for name in _LANES[span.attempt.operator]:
            free = next((track for track in tracks[name] if track[-1].end <= span.start), None)
            if free is None:
                tracks[name].append([span])
            else:
                free.append(span)
    return {name: lane for name, lane in tracks.items() if lane}


def rounds(run: Reader, attempts: list[Attempt]) -> list[Round]:
    """Return the attempts that trained. One of RL makes a checkpoint at each of its steps."""
    checkpoints = {checkpoint.id: checkpoint for checkpoint in run.store.checkpoints.all()}
    seen, found = set[str](), []
    for attempt in (attempt for attempt in attempts if attempt.pairing):
        checkpoint, rows = checkpoints[attempt.child.checkpoint], Counter[ReplySource]()
        while checkpoint.training and checkpoint.id not in seen:
            seen.add(checkpoint.id)
            rows.update(row.source for row in checkpoint.training.rows)
            checkpoint = checkpoints[checkpoint.parents[0]]
        if rows and attempt.parents:  # A seed's weights were trained in an earlier run.
            found.append(Round(attempt, rows))
    return found
