"""What is measured after the verdict, as far as the budget goes, to say where a gain comes from."""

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
    """Of a hundred episodes, going by those on dev."""
    seen = runner.log.of(pairing, "dev")
    return sum((episode.cost for episode in seen), Spend()) * (100 / max(len(seen), 1))


@dataclass
class FollowUp:
    runner: Runner
    gateway: Gateway
    tasks: Sequence[Task]
    baseline: Attempt
    winner: Attempt

    def _affordable(self, hundred: Spend, episodes_a_task: int, paid: int) -> Sequence[Task]:
        """The test is in random order, so its first part is a fair sample. `paid` of the episodes
        have been run already."""
        each = hundred.changed(episodes=100) * episodes_a_task
        most = paid / episodes_a_task + min(
            (
                100 * left / price
                for unit, left in self.runner.ledger.left().items()
                if (price := getattr(each, unit))
            ),
            default=len(self.tasks),
        )
        return self.tasks[: int(most)] if most >= min(_FEWEST_TASKS, len(self.tasks)) else []

    def _scores(self, pairing: Pairing, tasks: Sequence[Task]) -> list[float | None]:
        marks = self.runner.log.task_results(pairing, "test")
        if unmarked := [task for task in tasks if task.id not in marks]:
            self.runner.run(pairing, unmarked, "test")
            marks = self.runner.log.task_results(pairing, "test")
        return [marks[task.id].score if task.id in marks else None for task in tasks]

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
            [first, *sampled[at * (votes - 1) : (at + 1) * (votes - 1)]]
            for at, first in enumerate(usual)
        ]
        scores = [majority_score(ballot) for ballot in ballots]
        if (lead := self._gain(self._scores(self.winner.child, tasks), scores)) is None:
            return None
        counted = [(s, task.group) for s, task in zip(scores, tasks, strict=True) if s is not None]
        score = score_interval([row[0] for row in counted], [row[1] for row in counted])
        return Voting(votes=votes, n=lead[0], score=score, winner_gain=lead[1])

    def _moves(self) -> Iterator[tuple[Part, Pairing, Pairing]]:
        """Each half of the winner beside another partner, and the baseline's half in its place."""
        start, best = self.baseline.child, self.winner.child
        attempts = self.runner.store.attempts.all()
        able = (
            a for a in attempts if a.dev_n and a.outcome in ("scored", "improved", "not_improved")
        )
        others = [a.child for a in sorted(able, key=lambda a: -(a.dev_score or 0.0))]
        for partners in ([start], others):  # the first are among the four cells, and cost nothing
            for part, rest in _HALVES.items():
                known = {getattr(best, rest), *[getattr(start, rest)] * (partners is others)}
                fresh = [getattr(p, rest) for p in partners if getattr(p, rest) not in known]
                if fresh and getattr(best, part) != getattr(start, part):
                    yield part, best.changed(**{rest: fresh[0]}), start.changed(**{rest: fresh[0]})

    def transfers(self, known: Sequence[Pairing]) -> Iterator[Transfer]:
        cells = four_pairings(self.baseline.child, self.winner.child).values()
        for part, moved, control in self._moves():
            if moved in known:
                continue
            tasks = self.tasks
            if moved not in cells:
                paid = sum(
                    len(self.runner.log.task_results(one, "test")) for one in (moved, control)
                )
                tasks = self._affordable(episode_cost(self.runner, self.winner.child), 2, paid)
            if gain := self._gain(self._scores(moved, tasks), self._scores(control, tasks)):
                yield Transfer(part=part, pairing=moved, n=gain[0], gain=gain[1])

    def measure(self, found: FollowUps) -> FollowUps:
        """Adds what an outage or the budget kept an earlier try from finding."""
        checkpoints = self.baseline.child.checkpoint, self.winner.child.checkpoint
        if len(set(checkpoints)) > 1 and not found.off_task:
            with contextlib.suppress(BudgetSpent):
                found = found.changed(off_task=compare_off_task(self.gateway, *checkpoints))
        with contextlib.suppress(BudgetSpent):
            found = found.changed(voting=found.voting or self.voting())
        with contextlib.suppress(BudgetSpent, AttemptFailed):  # a merge may not be made again
            for transfer in self.transfers([known.pairing for known in found.transfer]):
                found = found.changed(transfer=[*found.transfer, transfer])
        return found
