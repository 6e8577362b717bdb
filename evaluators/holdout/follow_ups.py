"""Takes further measurements after the verdict, to show where a gain comes from.

They use only what is left of the budget.
"""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from archive.episodes import Episode, Task
from archive.errors import AttemptFailed, BudgetSpent
from archive.records import Attempt, Pairing, Spend
from archive.results import Estimate, FollowUps, Part, Transfer, Voting, four_pairings
from evaluators.episodes.runner import Runner
from evaluators.holdout.off_task import compare_off_task
from evaluators.scoring.voting import TEMPERATURE, majority_score, votes_for
from evaluators.stats import difference_interval, score_interval
from model_ops.gateway.gateway import Gateway

_FEWEST_TASKS = 10
_HALVES: dict[Part, Part] = {"harness": "checkpoint", "checkpoint": "harness"}


def episode_cost(runner: Runner, pairing: Pairing) -> Spend:
    """Estimate the cost of a hundred episodes from the pairing's episodes on dev."""
    seen = runner.log.of(pairing, "dev")
    return sum((episode.cost for episode in seen), Spend()) * (100 / max(len(seen), 1))


@dataclass
class FollowUp:
    """Measures off-task damage, majority voting, and how well the winner's parts transfer."""

    runner: Runner
    gateway: Gateway
    tasks: Sequence[Task]
    baseline: Attempt
    winner: Attempt

    def _affordable(self, hundred: Spend, episodes_a_task: int, paid: int) -> Sequence[Task]:
        """Return the longest prefix of the test that can be paid for, or none if it is too short.

        The test is in random order, so a prefix is a fair sample. `hundred` is the cost of a
        hundred episodes, and `paid` is the number of episodes that have already been run.
        """
        hundred_tasks = hundred.changed(episodes=100) * episodes_a_task
        limits = []
        for unit, left in self.runner.ledger.left().items():
            if price := getattr(hundred_tasks, unit):
                limits.append(100 * left / price)
        most = paid / episodes_a_task + min(limits, default=len(self.tasks))
        return self.tasks[: int(most)] if most >= min(_FEWEST_TASKS, len(self.tasks)) else []

    def _scores(self, pairing: Pairing, tasks: Sequence[Task]) -> list[float | None]:
        results = self.runner.log.task_results(pairing, "test")
        if missing := [task for task in tasks if task.id not in results]:
            self.runner.run(pairing, missing, "test")
            results = self.runner.log.task_results(pairing, "test")
        return [results[task.id].score if task.id in results else None for task in tasks]

    def _gain(
        self, ours: Sequence[float | None], theirs: Sequence[float | None]
    ) -> tuple[int, Estimate] | None:
        rows = [
            (a - b, task.group)
            for a, b, task in zip(ours, theirs, self.tasks, strict=False)
            if a is not None and b is not None
        ]
        gaps, groups = [row[0] for row in rows], [row[1] for row in rows]
        return (len(rows), difference_interval(gaps, groups)) if rows else None

    def voting(self) -> Voting | None:
        """Compare the winner with the seed's majority vote, at about the same cost in tokens."""
        seed = self.baseline.child
        votes = votes_for(self.baseline, self.winner, self.runner.suite.scores_state)
        if votes == 1:
            return None
        paid = sum(e.temperature is not None for e in self.runner.log.of(seed, "test"))
        if not (tasks := self._affordable(episode_cost(self.runner, seed), votes - 1, paid)):
            return None
        usual = self.runner.run(seed, tasks, "test")
        sampled = self.runner.run(seed, tasks, "test", range(1, votes), TEMPERATURE)
        ballots: list[list[Episode]] = [
            [first, *sampled[index * (votes - 1) : (index + 1) * (votes - 1)]]
            for index, first in enumerate(usual)
        ]
        scores = [majority_score(ballot) for ballot in ballots]
        if (lead := self._gain(self._scores(self.winner.child, tasks), scores)) is None:
            return None
        counted = [(s, task.group) for s, task in zip(scores, tasks, strict=True) if s is not None]
        score = score_interval([row[0] for row in counted], [row[1] for row in counted])
        return Voting(votes=votes, n=lead[0], score=score, winner_gain=lead[1])

    def _moves(self) -> Iterator[tuple[Part, Pairing, Pairing]]:
        """Yield each changed part of the winner, with two pairings that test it on a new partner.

        The first pairing has the winner's part, and the second has the baseline's in its place.
        """
        start, best = self.baseline.child, self.winner.child
        attempts = self.runner.store.attempts.all()
        scored = (
            a for a in attempts if a.dev_n and a.outcome in ("scored", "improved", "not_improved")
        )
        others = [a.child for a in sorted(scored, key=lambda a: -(a.dev_score or 0.0))]
        # The baseline as partner comes first: those pairings are in the four cells, and are free.
        for partners in ([start], others):
            for part, other_part in _HALVES.items():
                known = {getattr(best, other_part)}
                if partners is others:
                    known.add(getattr(start, other_part))
                candidates = [getattr(partner, other_part) for partner in partners]
                fresh = [candidate for candidate in candidates if candidate not in known]
                if fresh and getattr(best, part) != getattr(start, part):
                    swap = {other_part: fresh[0]}
                    yield part, best.changed(**swap), start.changed(**swap)

    def transfers(self, known: Sequence[Pairing]) -> Iterator[Transfer]:
        """Yield what the winner's harness or checkpoint gains with another partner."""
        cells = four_pairings(self.baseline.child, self.winner.child).values()
        for part, moved, control in self._moves():
            if moved in known:
                continue
            if moved in cells:  # Time may have allowed a mixed cell only the first tasks.
                run = [self.runner.log.first_episodes(one, "test") for one in (moved, control)]
                tasks = self.tasks[: min(map(len, run))]
            else:
                paid = sum(
                    len(self.runner.log.task_results(pairing, "test"))
                    for pairing in (moved, control)
                )
                tasks = self._affordable(episode_cost(self.runner, self.winner.child), 2, paid)
            if gain := self._gain(self._scores(moved, tasks), self._scores(control, tasks)):
                yield Transfer(part=part, pairing=moved, n=gain[0], gain=gain[1])

    def measure(self, results: FollowUps) -> FollowUps:
        """Add the measurements that are missing, perhaps because of an outage or the budget."""
        checkpoints = self.baseline.child.checkpoint, self.winner.child.checkpoint
        if len(set(checkpoints)) > 1 and not results.off_task:
            with contextlib.suppress(BudgetSpent):
                results = results.changed(off_task=compare_off_task(self.gateway, *checkpoints))
        with contextlib.suppress(BudgetSpent):
            results = results.changed(voting=results.voting or self.voting())
        # A merged checkpoint may fail to rebuild.
        with contextlib.suppress(BudgetSpent, AttemptFailed):
            for transfer in self.transfers([known.pairing for known in results.transfer]):
                results = results.changed(transfer=[*results.transfer, transfer])
        return results
