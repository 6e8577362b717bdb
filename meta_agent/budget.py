"""Shares the budget between the search and what has to follow it.

The search may not spend what is needed to confirm its winner, run the test and score the controls.
"""

import math
from dataclasses import dataclass

from archive.ledger import Caps, Ledger, budget_key
from archive.records import Attempt, Pairing, Spend
from archive.results import MIXED_MARGIN, MIXED_TASKS
from evaluators.arena import Arena
from evaluators.racing.race import MOST_TASKS
from evaluators.scoring.voting import votes_for
from meta_agent.selection.population import Population

# Episodes can be counted in advance, but tokens, dollars and time are estimates. Time is the least
# sure, and half of its margin may go on confirming the winner.
_MARGIN, _TIME_MARGIN = 1.15, 1.5
_CONFIRMING_MARGIN = 2  # Its episodes may have to wait behind those that the deadline cut off.
_CONTROLS_S = 2.0
_TEST_LOADING_S = 20.0  # for switching checkpoints, and for the off-task questions
# The test's two mixed cells do not affect the verdict. Time is kept for their first tasks, or for
# as many as this share of the minutes covers (see evaluators/holdout/frozen.py).
_MIXED_SHARE = 0.05
# While the seed leads, the winner's cost is a guess: an untrained model often writes to its token
# limit, and a trained one does not. So at most this share of the minutes is kept on that guess.
_MOST_KEPT_ON_A_GUESS = 0.4
_CONTROLS_SHARE = 0.1  # the most of the budget that is kept for voting and repeats

_LEAST_TRAINING_SHARE, _MOST_TRAINING_SHARE = 0.35, 0.75  # of what is left, for one round
# Two rounds teach more than one of twice the size. Time has no such limit, since a fifth of a short
# campaign buys so few rows that a round does harm as often as good.
_TRAINING_SHARE_OF_EPISODES = 0.2
_TRAINING_LOADING = Spend(seconds=10)


def test_episodes(tasks: int, weights_may_change: bool) -> int:
    """Return the size of the test, which has four cells if the weights may change, or else two."""
    return tasks * (4 if weights_may_change else 2)


def exceeds(cost: Spend, caps: Caps) -> bool:
    return any(getattr(cost, unit) > most for unit, most in caps.items())


@dataclass(frozen=True)
class Budget:
    ledger: Ledger
    arena: Arena
    population: Population
    test_size: int
    trains: bool

    def in_episodes(self, spend: Spend, pairing: Pairing) -> float:
        """Convert a cost to that pairing's episodes, in the unit where it comes to the most."""
        hundred = self.arena.cost(pairing, 100)
        units = {"episodes", "tokens", "usd", *self.ledger.caps}
        prices = {unit: getattr(hundred, unit) for unit in units}
        return max(100 * getattr(spend, unit) / price for unit, price in prices.items() if price)

    def rest_of_dev(self, attempt: Attempt) -> Spend:
        """Estimate the cost of the dev tasks that the attempt's pairing has not run yet."""
        missing = self.arena.dev_size - self.arena.dev_tried(attempt.child)
        return self.arena.cost(attempt.child, missing)

    def cost_to_win(self, parent: Attempt) -> Spend:
        """Estimate what a child needs to win: all of dev, less what is kept for confirming."""
        kept = self.rest_of_dev(self.population.ranking.ranked[0])
        return self.arena.cost(parent.child, self.arena.dev_size) - kept

    def reserve_for_the_end(self, *, confirming: bool = False) -> None:
        """Update what the ledger keeps back. While confirming, only the test's share is kept."""
        kept = self._test_cost(margins=0.5 if confirming else 1)
        if not confirming:
            kept += self._controls_cost()
            for top_ranked in self.population.ranking.ranked[:1]:
                rest = self.rest_of_dev(top_ranked)
                kept += rest.changed(seconds=_CONFIRMING_MARGIN * rest.seconds)
        self.ledger.held_back = kept

    def is_too_costly(self, child: Attempt) -> bool:
        """Return whether the child has taken the lead, but testing it could not be paid for."""
        ranked = self.population.ranking.ranked
        if not self.test_size or not child.parents or ranked[0].id != child.id:
            return False
        was_a_guess = not ranked[1].parents and "seconds" in self.ledger.caps
        if ranked[1].child.harness == child.child.harness and not was_a_guess:
            return False  # Its test costs what has been kept all along.
        needed = self._test_cost(margins=0) + self.rest_of_dev(child)
        return not self.ledger.affords(needed - self.ledger.held_back)

    def warn_if_the_test_took_it_all(self) -> None:
        """Explain a search that ran out of budget before it had scored one child."""
        if any(attempt.parents and attempt.dev_n for attempt in self.population.attempts):
            return
        for unit, cap in self.ledger.caps.items():
            share = getattr(self.ledger.held_back, unit) / cap
            if share > 0.5:
                self.population.store.warn(
                    f"The test was expected to take {share:.0%} of budget.{budget_key(unit)}, "
                    "which left too little to search with. Raise the budget, or lower "
                    "suite.test_size."
                )

    def after_training(self, pairing: Pairing) -> Spend:
        """Estimate the cost of scoring a trained child, and of a short race for one more."""
        dev = self.arena.dev_size
        return self.arena.cost(pairing, dev + min(dev, MOST_TASKS) // 2) * 1.2 + _TRAINING_LOADING

    def for_training(
        self, pairing: Pairing, already_spent: Spend, most_share: float = _MOST_TRAINING_SHARE
    ) -> Caps:
        """Return the most that one round of sampling and training may cost."""
        afterwards, caps = self.after_training(pairing), {}
        for unit, left in self.ledger.left().items():
            whole = left + getattr(already_spent, unit)
            spare = whole - getattr(afterwards, unit)
            caps[unit] = min(max(spare, _LEAST_TRAINING_SHARE * whole), most_share * whole)
        if "episodes" in caps:
            most = _TRAINING_SHARE_OF_EPISODES * self.ledger.caps["episodes"]
            caps["episodes"] = min(caps["episodes"], most)
        return caps

    def _usual_cost(self, pairing: Pairing, episodes: int) -> Spend:
        """Average over the harness's trained checkpoints, because one race's timing is noisy."""
        checkpoints = self.population.store.checkpoints
        alike = [pairing]
        if checkpoints[pairing.checkpoint].parents:
            scored = (one.child for one in self.population.by_harness[pairing.harness] if one.dev_n)
            alike = [one for one in scored if checkpoints[one.checkpoint].parents]
        costs = [self.arena.cost(one, episodes) for one in alike]
        return sum(costs, Spend()) * (1 / len(costs))

    def _test_cost(self, margins: float) -> Spend:
        """Estimate the test's cost for the more expensive possible winner.

        `margins` is the share of the safety margins to add, from 0 to 1.
        """
        population = self.population
        weights_may_change = self.trains or len(population.by_checkpoint.keys()) > 1
        episodes = test_episodes(self.test_size, weights_may_change)
        seed = population.baseline()
        if not self.test_size or seed is None:
            return Spend(episodes=episodes)
        top_ranked, best = population.ranking.ranked[0], population.leader() or seed
        # If the baseline stays the best, it adds no cell of its own, however slow it is.
        winners = [top_ranked] if best.id == seed.id else [top_ranked, best]
        seed_cost, *winner_costs = (
            self._usual_cost(attempt.child, episodes // 2) for attempt in (seed, *winners)
        )
        highest = {unit: max(getattr(cost, unit) for cost in winner_costs) for unit, _ in seed_cost}
        cost = seed_cost + Spend(**highest)
        seconds = cost.seconds * (1 + margins * (_TIME_MARGIN - 1))
        if weights_may_change:
            seconds = min(seconds, self._least_test_seconds(cost.seconds / 2, margins))
            if not top_ranked.parents:
                guessed = _MOST_KEPT_ON_A_GUESS * self.ledger.caps.get("seconds", math.inf)
                seconds = min(seconds, max(guessed, _MARGIN * seed_cost.seconds / 2))
            seconds += _TEST_LOADING_S
        seconds += _CONTROLS_S
        return (cost * (_MARGIN if margins else 1)).changed(episodes=episodes, seconds=seconds)

    def _least_test_seconds(self, two_cells_s: float, margins: float) -> float:
        """Estimate the time for the baseline and the winner, and for a share of the mixed cells."""
        one_batch_s = MIXED_MARGIN * two_cells_s * min(MIXED_TASKS / self.test_size, 1)
        mixed_s = max(one_batch_s, _MIXED_SHARE * self.ledger.caps.get("seconds", math.inf))
        return two_cells_s * (1 + margins * (_TIME_MARGIN - 1) / 2) + mixed_s

    def _controls_cost(self) -> Spend:
        seed = self.population.baseline()
        if seed is None:
            return Spend()
        best, share = self.population.ranking.ranked[0], self.ledger.share
        votes = votes_for(seed, best, self.arena.scores_state)
        voting = self.arena.cost(seed.child, (votes - 1) * self.test_size)
        repeats = self._test_cost(margins=0.5) if seed.samples or best.samples else Spend()
        if share(voting + repeats) <= _CONTROLS_SHARE:
            return voting + repeats
        # Voting can be done on part of the test. Repeats are for all of it or none.
        return voting * (_CONTROLS_SHARE / max(share(voting), _CONTROLS_SHARE))
