"""Runs the frozen test, only for a winner already chosen on dev, and records every opening.

The test has four cells: the baseline's and the winner's harness, each with the baseline's and the
winner's checkpoint. The verdict rests on two of them. The other two are the *mixed* cells.
"""

import logging
from collections.abc import Collection, Sequence

from archive.episodes import Task
from archive.records import Attempt, Pairing, Spend
from archive.results import MIXED_MARGIN, MIXED_TASKS, Controls, FollowUps, Opening, four_pairings
from evaluators.data.examples import ExamplePool
from evaluators.episodes.runner import Runner
from evaluators.holdout.controls import score_controls
from evaluators.holdout.follow_ups import FollowUp, episode_cost
from evaluators.holdout.verdict import Referee
from model_ops.gateway.gateway import Gateway

logger = logging.getLogger(__name__)

_FOLLOW_UPS_S = 15.0


class FrozenTest:
    """Holds the test tasks, which nothing else may run."""

    def __init__(
        self,
        runner: Runner,
        gateway: Gateway,
        train: ExamplePool,
        tasks: Sequence[Task],
        leaked: Collection[str] = (),
    ) -> None:
        """Take the test tasks, and in `leaked` the ids of those that the winner may have seen."""
        self._runner, self._train, self._tasks = runner, train, list(tasks)
        self._gateway = gateway
        self._referee = Referee(runner.suite, runner.log, train.tasks, self._tasks, leaked)

    def open(
        self,
        baseline: Attempt,
        winner: Attempt,
        *,
        opened_elsewhere: bool = False,
        at_any_cost: bool = False,
    ) -> Opening:
        """Score the baseline and the winner on the test, and return the stored opening.

        Asking again about the same winner resumes or returns the same opening. `at_any_cost` frees
        the four cells from the budget, but not their repeats or follow-ups.
        """
        openings, ledger = self._runner.store.openings, self._runner.ledger
        earlier = openings.all()
        lifted = list(ledger.caps) if at_any_cost else []
        opening = earlier[-1] if earlier else None
        if opening is None or (opening.baseline, opening.winner) != (baseline.id, winner.id):
            cells = set(four_pairings(baseline.child, winner.child).values())
            new = [pairing for pairing in cells if not self._runner.log.of(pairing, "test")]
            with ledger.lifting(*lifted):
                ledger.require(Spend(episodes=len(new) * len(self._tasks)))
            opening = Opening(
                number=len(earlier) + 1,
                baseline=baseline.id,
                winner=winner.id,
                opened_elsewhere=opened_elsewhere,
                repeated=self._worth_repeating(baseline, winner),
                short_of_time=not at_any_cost and self._is_short_of_time(baseline, winner),
            )
            openings.put(str(opening.number), opening)
        if opening.result is None:
            logger.info(
                "Opening the frozen test (opening %d): winner %s against baseline %s, on %d tasks.",
                opening.number,
                winner.id,
                baseline.id,
                len(self._tasks),
            )
            self._runner.log.add_tasks("test", self._tasks)
            with ledger.lifting(*lifted):
                self._play(baseline.child, winner.child, opening)
                result = self._referee.result(
                    baseline.child,
                    winner.child,
                    self._controls,
                    short_of_time=opening.short_of_time,
                )
            opening = opening.changed(result=result)
            openings.put(str(opening.number), opening)
            logger.info("Scored the frozen test on %d of %d tasks.", result.n, len(self._tasks))
        follow_up = FollowUp(self._runner, self._gateway, self._tasks, baseline, winner)
        opening = opening.changed(follow_ups=follow_up.measure(opening.follow_ups or FollowUps()))
        openings.put(str(opening.number), opening)
        return opening

    def _worth_repeating(self, baseline: Attempt, winner: Attempt) -> list[str]:
        """Return the harnesses to run twice: those that sample, if the budget allows.

        This uses only dev results, so that the test's own cannot influence it.
        """
        attempts = {attempt.child.harness: attempt for attempt in (baseline, winner)}
        cost = Spend()
        for cell in set(four_pairings(baseline.child, winner.child).values()):
            attempt = attempts[cell.harness]
            hundred = episode_cost(self._runner, attempt.child).changed(episodes=100)
            cost += hundred * ((1 + attempt.samples) * len(self._tasks)) * (1 / 100)
        affordable = self._runner.ledger.affords(cost.changed(tokens=round(1.1 * cost.tokens)))
        return [harness for harness, attempt in attempts.items() if attempt.samples and affordable]

    def _is_short_of_time(self, baseline: Attempt, winner: Attempt) -> bool:
        """Return whether the minutes that are left might not cover four different cells."""
        if len(set(four_pairings(baseline.child, winner.child).values())) < 4:
            return False
        hundred_s = sum(episode_cost(self._runner, one.child).seconds for one in (baseline, winner))
        seconds = (1 + MIXED_MARGIN) * hundred_s * len(self._tasks) / 100
        return not self._runner.ledger.affords(Spend(seconds=seconds + _FOLLOW_UPS_S))

    def _play(self, baseline: Pairing, winner: Pairing, opening: Opening) -> None:
        cells = four_pairings(baseline, winner).values()
        repeats = {cell: 2 if cell.harness in opening.repeated else 1 for cell in cells}
        if not opening.short_of_time:
            self._play_in_turn(baseline, winner, repeats)
            return
        self._play_in_turn(
            baseline, winner, {cell: repeats.pop(cell) for cell in (baseline, winner)}
        )
        # The test is in random order, so the tasks that there is time for are a fair sample.
        ledger, last_batch_s = self._runner.ledger, 0.0
        for start in range(0, len(self._tasks), MIXED_TASKS):
            if start and not ledger.affords(Spend(seconds=1.5 * last_batch_s + _FOLLOW_UPS_S)):
                break
            began_s = ledger.spent.seconds
            for cell, times in repeats.items():
                tasks = self._tasks[start : start + MIXED_TASKS]
                self._runner.run_interleaved({cell: times}, tasks, "test")
            last_batch_s = ledger.spent.seconds - began_s

    def _play_in_turn(
        self, baseline: Pairing, winner: Pairing, repeats: dict[Pairing, int]
    ) -> None:
        if self._runner.device is None or baseline.checkpoint == winner.checkpoint:
            self._runner.run_interleaved(repeats, self._tasks, "test")
            return
        # Loading weights for every task would cost more than the test. So the checkpoints run in
        # the order ABBA, which gives each an early and a late part for one more load.
        half = len(self._tasks) // 2
        for checkpoint, tasks in (
            (winner.checkpoint, self._tasks[:half]),
            (baseline.checkpoint, self._tasks),
            (winner.checkpoint, self._tasks[half:]),
        ):
            served = {cell: n for cell, n in repeats.items() if cell.checkpoint == checkpoint}
            self._runner.run_interleaved(served, tasks, "test")

    def _controls(self, tasks: Sequence[Task]) -> Controls | None:
        setup = self._runner.store.setup
        constant = setup.dev_controls.constant_answer if setup and setup.dev_controls else None
        return score_controls(self._runner.suite, self._train, tasks, constant)
