"""Builds the table of scores that has a row for each harness and a column for each checkpoint."""

from dataclasses import dataclass

from archive.records import Attempt, Checkpoint, Pairing
from archive.results import four_pairings
from archive.store import baseline, leader
from coevo.inspection.reader import Reader
from coevo.reporting.report import current_test_result


@dataclass(frozen=True)
class Grid:
    """The grid's cells are keyed by the ids of a harness and a checkpoint."""

    rows: list[Attempt]  # the first attempt to use each harness
    checkpoints: list[Checkpoint]
    cells: dict[tuple[str, str], Attempt]
    tested: dict[tuple[str, str], float]  # test scores
    highest: float  # the score that gets the strongest colour

    def columns(self, rows: list[Attempt]) -> list[Checkpoint]:
        """Return the checkpoints that any of these rows has been paired with."""
        harnesses = {row.child.harness for row in rows}
        used = {column for row, column in [*self.cells, *self.tested] if row in harnesses}
        return [checkpoint for checkpoint in self.checkpoints if checkpoint.id in used]


def _key(pairing: Pairing) -> tuple[str, str]:
    return pairing.harness, pairing.checkpoint


def grid(run: Reader) -> Grid:
    """Build the grid, with the winner's row first, then the baseline's, then the rest by score."""
    attempts = run.attempts()
    start, best, tested = baseline(attempts), leader(attempts), {}
    if start and best and (result := current_test_result(run.store.openings.all(), best)):
        for name, pairing in four_pairings(start.child, best.child).items():
            tested[_key(pairing)] = getattr(result.cells, name).value
    scored = [attempt for attempt in attempts if attempt.dev_score is not None]
    first_use = {attempt.child.harness: attempt for attempt in reversed(scored)}
    ranking = sorted(scored, key=lambda attempt: -(attempt.dev_score or 0.0))
    order = [*filter(None, [best, start]), *ranking]
    return Grid(
        rows=[first_use[key] for key in dict.fromkeys(attempt.child.harness for attempt in order)],
        checkpoints=run.store.checkpoints.all(),
        cells={_key(attempt.child): attempt for attempt in scored},
        tested=tested,
        highest=max((attempt.dev_score or 0.0 for attempt in scored), default=0.0) or 1.0,
    )
