"""Decides when a round of SFT on references is due, and which weights it continues.

References give as many rows as there is time for, so training is the surest way to gain. It comes
first, and then takes turns with the other operators for as long as it pays.
"""

import math
from dataclasses import dataclass
from itertools import takewhile

from archive.ledger import Ledger
from archive.records import Attempt, Spend
from meta_agent.selection.population import Population

ROUNDS = ("adapt", "sft")  # the operators that make a round, in the order of preference

_IDLE_ROUNDS = 2  # Training has stopped paying after this many rounds in a row gained nothing.
# The other operators' turn ends after this many attempts in a row gained nothing, or once they have
# made a few attempts and cost this share of the round before them.
_IDLE_ATTEMPTS, _FEWEST_BETWEEN, _SHARE_BETWEEN_ROUNDS = 2, 2, 0.5
# Training is short of budget if what is left would not pay for this many passes over train.
_ENOUGH_PASSES = 2
_GAIN_TO_INTERRUPT = 0.03  # what an edit must then promise, to be worth the rows that it displaces


@dataclass(frozen=True)
class Pacing:
    population: Population
    ledger: Ledger
    dev_size: int
    train_size: int

    @property
    def rounds(self) -> list[Attempt]:
        """The rounds that have ended, oldest first."""
        rounds = (one for name in ROUNDS for one in self.population.by_operator[name])
        return sorted(
            (one for one in rounds if one.outcome != "unfinished"), key=lambda a: a.number
        )

    def _best_trained(self, before: float = math.inf) -> Attempt | None:
        trained = {one.id for one in self.population.store.checkpoints.all() if one.parents}
        ranked = self.population.ranking.ranked
        return next(
            (a for a in ranked if a.child.checkpoint in trained and a.number < before), None
        )

    def _lead(self, made: Attempt) -> float:
        """Return by how much a round beat the best trained pairing before it."""
        credited, rival = self.population.ranking.credited, self._best_trained(made.number)
        if made not in self.population.ranking.ranked:
            return -math.inf
        return credited[made.id] - credited[rival.id] if rival else math.inf

    def pays(self) -> bool:
        recent = self.rounds[-_IDLE_ROUNDS:]
        return len(recent) < _IDLE_ROUNDS or any(self._lead(one) > 0 for one in recent)

    def is_starved(self) -> bool:
        """Return whether training pays, and could use all of the budget that is left."""
        last = next((one for one in reversed(self.rounds) if one.dev_n), None)
        training = last and self.population.store.checkpoints[last.child.checkpoint].training
        if not last or not training or not self.pays():
            return False
        needed = last.spent * (_ENOUGH_PASSES * self.train_size / len(training.rows))
        return not self.ledger.affords(needed.changed(episodes=0))

    def least_gain(self) -> float:
        """Return the gain that an edit must promise, to be tried instead of more training."""
        return _GAIN_TO_INTERRUPT if self.is_starved() else -math.inf

    def is_due(self) -> bool:
        if not (rounds := self.rounds):
            return True
        since = self.population.attempts[rounds[-1].number + 1 :]
        idle = list(takewhile(lambda one: one.outcome != "improved", reversed(since)))
        spent = self.ledger.share(sum((one.spent for one in since), Spend()))
        allowed = _SHARE_BETWEEN_ROUNDS * self.ledger.share(rounds[-1].spent)
        return len(idle) >= _IDLE_ATTEMPTS or (spent >= allowed and len(since) >= _FEWEST_BETWEEN)

    def parents(self, top_ranked: Attempt) -> list[Attempt]:
        """Return the attempt whose harness to train under, and then the one whose weights to train.

        More training nearly always helps, and dev is too small to show a small gain. So the latest
        round's weights are continued even if they scored a little lower than the best.
        """
        best = self._best_trained()
        if best is None or not self.pays():
            return [top_ranked]
        latest = next((one for one in reversed(self.rounds) if self._holds_up(one)), best)
        ranking = self.population.ranking
        latest_at_its_best = ranking.best_by_checkpoint()[latest.child.checkpoint]
        if best.number <= latest.number:
            return [latest_at_its_best]
        # The best is newer. If it has older weights, its harness is combined with the latest.
        older = best.child.checkpoint in self.population.ancestors(latest.child.checkpoint)
        return [best, latest] if older and latest.operator == "sft" else [best]

    def _holds_up(self, made: Attempt) -> bool:
        """Return whether the round is within a standard error of the best before it."""
        score = self.population.ranking.credited.get(made.id, 0.0)
        return self._lead(made) >= -math.sqrt(max(score * (1 - score), 0) / self.dev_size)
