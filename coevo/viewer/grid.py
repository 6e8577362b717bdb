"""Builds the table of scores that has a row for each harness and a column for each checkpoint."""

from dataclasses import dataclass
from typing import NamedTuple

from archive.records import Attempt, Checkpoint, Pairing
from archive.results import four_pairings
from archive.store import baseline, by_id, leader
from coevo.inspection.reader import Reader
from coevo.viewer.transcripts import MIXED_CELLS


class Tested(NamedTuple):
    """Says how a pairing did on the test."""

    score: float | None
    n: int
    listed_as: str | None  # the name under which its episodes are listed


@dataclass(frozen=True)
class Grid:
    """The grid's cells are keyed by the ids of a harness and a checkpoint."""

    rows: list[Attempt]  # the first attempt to use each harness
    checkpoints: list[Checkpoint]
    cells: dict[tuple[str, str], Attempt]
    tested: dict[tuple[str, str], Tested]
    unscored: dict[tuple[str, str], Attempt]  # under way, or ended without a dev score
    highest: float  # the score that gets the strongest colour

    def columns(self, rows: list[Attempt]) -> list[Checkpoint]:
        """Return the checkpoints that any of these rows has been paired with."""
        harnesses = {row.child.harness for row in rows}
        used = {
            column
            for row, column in [*self.cells, *self.tested, *self.unscored]
            if row in harnesses
        }
        return [checkpoint for checkpoint in self.checkpoints if checkpoint.id in used]


def _key(pairing: Pairing) -> tuple[str, str]:
    return pairing.harness, pairing.checkpoint


def _tested(run: Reader, attempts: list[Attempt]) -> dict[tuple[str, str], Tested]:
    """Return every pairing that ran the test, at this opening or an earlier one."""
    # The controls run further pairings, whose scores are not in the result.
    tested = {
        _key(pairing): Tested(mean, n, None)
        for pairing, (mean, n) in run.log.mean_scores("test").items()
    }
    known, start, best = by_id(attempts), baseline(attempts), leader(attempts)
    for opening in run.store.openings.all():
        if (result := opening.result) is None:
            continue
        seed, winner = known[opening.baseline], known[opening.winner]
        is_current = (seed, winner) == (start, best)
        pairings = four_pairings(seed.child, winner.child)
        for name in MIXED_CELLS:
            score, n = getattr(result.cells, name).value, result.mixed_n or result.n
            tested[_key(pairings[name])] = Tested(score, n, name if is_current else None)
        for attempt, cell in ((seed, result.cells.baseline), (winner, result.cells.both)):
            tested[_key(attempt.child)] = Tested(cell.value, result.n, attempt.id)
    return tested


def grid(run: Reader) -> Grid:
    """Build the grid, with the winner's row first, then the baseline's, then the rest by score."""
    attempts = run.attempts()
    start, best = baseline(attempts), leader(attempts)
    scored = [attempt for attempt in attempts if attempt.dev_score is not None]
    first_use = {attempt.child.harness: attempt for attempt in reversed(scored)}
    ranking = sorted(scored, key=lambda attempt: -(attempt.dev_score or 0.0))
    order = [*filter(None, [best, start]), *ranking]
    return Grid(
        rows=[first_use[key] for key in dict.fromkeys(attempt.child.harness for attempt in order)],
        checkpoints=run.store.checkpoints.all(),
        cells={_key(attempt.child): attempt for attempt in scored},
        tested=_tested(run, attempts),
        unscored={
            _key(one.child): one for one in attempts if one.pairing and one.dev_score is None
        },
        highest=max((attempt.dev_score or 0.0 for attempt in scored), default=0.0) or 1.0,
    )
