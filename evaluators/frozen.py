"""The frozen test: opened only for a winner already fixed on dev, and always on the record."""

from collections.abc import Sequence

from archive.episodes import Task
from archive.errors import Stopped
from archive.records import Attempt, Pairing, Spend
from archive.results import Cells, Estimate, FourCells, Opening, four_pairings
from evaluators.controls import score_controls
from evaluators.examples import ExamplePool
from evaluators.intervals import difference_interval, score_interval
from evaluators.runner import Runner

_NOTHING = Estimate(value=0.0, low=0.0, high=0.0)


class FrozenTest:
    def __init__(self, runner: Runner, train: ExamplePool, tasks: Sequence[Task]) -> None:
        self._runner, self._train, self._tasks = runner, train, list(tasks)

    def open(
        self, baseline: Attempt, winner: Attempt, *, opened_elsewhere: bool = False
    ) -> Opening:
        """Asking again about the same winner continues, or returns, the same opening."""
        openings = self._runner.store.openings
        earlier = openings.all()
        opening = earlier[-1] if earlier else None
        if opening is None or (opening.baseline, opening.winner) != (baseline.id, winner.id):
            cells = set(four_pairings(baseline.child, winner.child).values())
            new = [pairing for pairing in cells if not self._runner.log.of(pairing, "test")]
            self._runner.ledger.require(Spend(episodes=len(new) * len(self._tasks)))
            opening = Opening(
                number=len(earlier) + 1,
                baseline=baseline.id,
                winner=winner.id,
                opened_elsewhere=opened_elsewhere,
            )
            openings.put(str(opening.number), opening)
        if opening.result is None:
            self._runner.log.add_tasks("test", self._tasks)
            opening = opening.changed(result=self._measure(baseline.child, winner.child))
            openings.put(str(opening.number), opening)
        return opening

    def _measure(self, baseline: Pairing, winner: Pairing) -> FourCells:
        pairings = four_pairings(baseline, winner)
        # By checkpoint, so that each is loaded once.
        distinct = sorted(set(pairings.values()), key=lambda p: (p.checkpoint, p.harness))
        episodes = {pairing: self._runner.run(pairing, self._tasks, "test") for pairing in distinct}
        kept = [
            row
            for row in range(len(self._tasks))
            if all(played[row].score is not None for played in episodes.values())
        ]
        if not kept:
            raise Stopped("No test task could be scored in all four cells. Check the scorer.")
        tasks = [self._tasks[row] for row in kept]
        groups = [task.group for task in tasks]
        scores = {
            cell: [episodes[pairing][row].score or 0.0 for row in kept]
            for cell, pairing in pairings.items()
        }
        rows = list(zip(*scores.values(), strict=True))
        gains = [both - base for base, _, _, both in rows]
        interactions = [both - model - harness + base for base, model, harness, both in rows]
        dodged = [
            (-theirs.score, task.group)
            for task, ours, theirs in zip(
                self._tasks, episodes[winner], episodes[baseline], strict=True
            )
            if ours.outcome == "suite_error" and theirs.score is not None
        ]
        worst = gains + [gain for gain, _ in dodged], groups + [group for _, group in dodged]
        return FourCells(
            worst_gain=difference_interval(*worst) if len(distinct) > 1 else _NOTHING,
            n=len(kept),
            unscored=len(self._tasks) - len(kept),
            cells=Cells(**{cell: score_interval(scores[cell], groups) for cell in scores}),
            # Where cells are one and the same pairing, their difference is zero by definition.
            gain=difference_interval(gains, groups) if len(distinct) > 1 else _NOTHING,
            interaction=(
                difference_interval(interactions, groups, 2.0) if len(distinct) == 4 else _NOTHING
            ),
            controls=score_controls(self._runner.suite, self._train, tasks, self._constant()),
        )

    def _constant(self) -> str | None:
        setup = self._runner.store.setup
        return setup.dev_controls.constant_answer if setup and setup.dev_controls else None
