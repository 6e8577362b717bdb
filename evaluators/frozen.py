"""The frozen test: opened only for a winner already fixed on dev, and always on the record."""

from collections.abc import Sequence
from statistics import fmean

from archive.episodes import Episode, Task
from archive.errors import Stopped
from archive.records import Attempt, Pairing, Spend
from archive.results import Cells, Estimate, FollowUps, FourCells, Opening, four_pairings
from evaluators.controls import score_controls
from evaluators.examples import ExamplePool
from evaluators.follow_ups import FollowUp, episode_cost
from evaluators.intervals import difference_interval, score_interval
from evaluators.runner import Runner

_NOTHING = Estimate(value=0.0, low=0.0, high=0.0)


def _score(repeats: list[Episode]) -> float | None:
    scores = [episode.score for episode in repeats if episode.score is not None]
    return fmean(scores) if len(scores) == len(repeats) else None


class FrozenTest:
    def __init__(self, runner: Runner, train: ExamplePool, tasks: Sequence[Task]) -> None:
        self._runner, self._train, self._tasks = runner, train, list(tasks)

    def open(
        self,
        baseline: Attempt,
        winner: Attempt,
        *,
        opened_elsewhere: bool = False,
        at_any_cost: bool = False,
    ) -> Opening:
        """Asking again about the same winner continues, or returns, the same opening.

        `at_any_cost` frees the four cells from the budget, but not their repeats or follow-ups.
        """
        openings, ledger = self._runner.store.openings, self._runner.ledger
        earlier, lifted = openings.all(), list(ledger.caps) * at_any_cost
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
            )
            openings.put(str(opening.number), opening)
        if opening.result is None:
            self._runner.log.add_tasks("test", self._tasks)
            with ledger.lifting(*lifted):
                result = self._measure(baseline.child, winner.child, opening.repeated)
            openings.put(str(opening.number), opening := opening.changed(result=result))
        follow_up = FollowUp(self._runner, self._tasks, baseline, winner)
        opening = opening.changed(follow_ups=follow_up.measure(opening.follow_ups or FollowUps()))
        openings.put(str(opening.number), opening)
        return opening

    def _worth_repeating(self, baseline: Attempt, winner: Attempt) -> list[str]:
        """The harnesses that sample, if a second go can be paid for. Dev alone decides it."""
        attempts = {attempt.child.harness: attempt for attempt in (baseline, winner)}
        cost = Spend()
        for cell in set(four_pairings(baseline.child, winner.child).values()):
            like = attempts[cell.harness]
            hundred = episode_cost(self._runner, like.child).changed(episodes=100)
            cost += hundred * ((1 + like.samples) * len(self._tasks)) * (1 / 100)
        affordable = self._runner.ledger.affords(cost.changed(tokens=round(1.1 * cost.tokens)))
        return [harness for harness, like in attempts.items() if like.samples and affordable]

    def _play(self, pairing: Pairing, times: int) -> list[list[Episode]]:
        episodes = self._runner.run(pairing, self._tasks, "test", range(times))
        return [episodes[start : start + times] for start in range(0, len(episodes), times)]

    def _measure(self, baseline: Pairing, winner: Pairing, repeated: list[str]) -> FourCells:
        pairings = four_pairings(baseline, winner)
        # By checkpoint, so that each is loaded once.
        distinct = sorted(set(pairings.values()), key=lambda p: (p.checkpoint, p.harness))
        played = {one: self._play(one, 1 + (one.harness in repeated)) for one in distinct}
        marks = {pairing: list(map(_score, played[pairing])) for pairing in distinct}
        kept = [
            at for at in range(len(self._tasks)) if all(m[at] is not None for m in marks.values())
        ]
        if not kept:
            raise Stopped("No test task could be scored in all four cells. Check the scorer.")
        tasks = [self._tasks[at] for at in kept]
        groups = [task.group for task in tasks]
        scores = {cell: [marks[one][at] or 0.0 for at in kept] for cell, one in pairings.items()}
        rows = list(zip(*scores.values(), strict=True))
        gains = [both - base for base, _, _, both in rows]
        interactions = [both - model - harness + base for base, model, harness, both in rows]
        dodged = [
            (-theirs, task.group)
            for task, ours, theirs in zip(self._tasks, played[winner], marks[baseline], strict=True)
            if theirs is not None and any(episode.outcome == "suite_error" for episode in ours)
        ]
        worst = gains + [gain for gain, _ in dodged], groups + [group for _, group in dodged]
        return FourCells(
            n=len(kept),
            unscored=len(self._tasks) - len(kept),
            cells=Cells(**{cell: score_interval(scores[cell], groups) for cell in scores}),
            # Where cells are one and the same pairing, their difference is zero by definition.
            gain=difference_interval(gains, groups) if len(distinct) > 1 else _NOTHING,
            worst_gain=difference_interval(*worst) if len(distinct) > 1 else _NOTHING,
            interaction=(
                difference_interval(interactions, groups, 2.0) if len(distinct) == 4 else _NOTHING
            ),
            controls=score_controls(self._runner.suite, self._train, tasks, self._constant()),
        )

    def _constant(self) -> str | None:
        setup = self._runner.store.setup
        return setup.dev_controls.constant_answer if setup and setup.dev_controls else None
