"""Decides how many attempts may be in flight, from what is scarce.

Width buys time with episodes: an attempt that begins before the others have ended cannot build on
their results. So a budget in minutes alone gets all that the policy can serve, and a budget that
counts episodes, tokens or dollars only as much as leaves it many generations.
"""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import median

from archive.ledger import Ledger
from archive.records import WRITTEN, Attempt, Spend
from evaluators.arena import Arena
from meta_agent.selection.population import Population

USUAL_EPISODES = 32  # for one attempt, until some have been paid for
_GENERATIONS = 10  # A counted budget must pay for this many times the attempts in flight.
_WIDEST, _WIDEST_IF_COUNTED = 64, 12
_EXTRA_PER_DOUBLING = 0.08
_RECENT = 20  # attempts


def extra_episodes(width: int) -> float:
    """Return the share of episodes that this width adds, as measured in docs/benchmarks.md."""
    return _EXTRA_PER_DOUBLING * math.log2(width)


def capacity_for(concurrency: int) -> int:
    """Return the attempts that it takes to keep that many episodes running.

    An attempt spends much of its time on its proposal, and so averages about two.
    """
    return min(max(concurrency // 2, 1), _WIDEST)


@dataclass(frozen=True)
class Parallelism:
    """Holds the campaign's limits on attempts in flight."""

    attempts: int | None = None  # search.parallel, which overrides the choice that is made here
    proposals: int | None = None  # proposer.parallel: how many are being written at once
    capacity: int = 1  # the most that the policy and the proposer are expected to serve

    @property
    def may_overlap(self) -> bool:
        return (self.attempts or max(self.capacity, self.proposals or 1)) > 1

    def widest(self, attempts_paid_for: float) -> int:
        """Return the most attempts in flight, given how many the counted caps pay for in all."""
        usual = self.capacity
        if attempts_paid_for < math.inf:
            usual = min(usual, _WIDEST_IF_COUNTED, int(attempts_paid_for / _GENERATIONS))
        return self.attempts or max(usual, self.proposals or 1)


@dataclass(frozen=True)
class Width:
    limits: Parallelism
    population: Population
    ledger: Ledger
    arena: Arena
    _durations: deque[float] = field(default_factory=lambda: deque(maxlen=_RECENT))

    def has_room(self, in_flight: Sequence[Attempt]) -> bool:
        """Return whether another attempt may begin beside these."""
        limits = self.limits
        being_written = sum(not one.pairing and one.operator in WRITTEN for one in in_flight)
        if limits.proposals and being_written >= limits.proposals:
            return False
        if limits.attempts is None:
            if self.arena.spare_capacity < 0:
                return False  # Episodes are queueing, so it would only make the others slower.
            is_priced = self._recent_edits() or not self.ledger.caps.keys() & {"tokens", "usd"}
            if not is_priced and not limits.proposals:
                return False  # Only a first proposal shows what one costs.
        return len(in_flight) < self.widest(self._usual_cost())

    def widest(self, one_attempt: Spend) -> int:
        """Return the most attempts in flight, if each costs this much."""
        counted = {unit: cap for unit, cap in self.ledger.caps.items() if unit != "seconds"}
        prices = {unit: getattr(one_attempt, unit) for unit in counted}
        paid_for = (counted[unit] / price for unit, price in prices.items() if price)
        return self.limits.widest(min(paid_for, default=math.inf))

    def committed(self, in_flight: int) -> Spend:
        """Estimate what has to be left for that many attempts to end, and for one more to."""
        if not in_flight:
            return Spend()
        seconds = median(self._durations) if self._durations else 0.0
        return (self._usual_cost() * in_flight).changed(seconds=seconds)

    def note_duration(self, attempt: Attempt, seconds: float) -> None:
        if attempt.operator == "mutate":
            self._durations.append(seconds)

    def _recent_edits(self) -> list[Attempt]:
        """Return the latest scored mutations. Those that fail early would make all seem cheap."""
        edits = self.population.by_operator["mutate"][-5 * _RECENT :]
        return [attempt for attempt in edits if attempt.recorded and attempt.dev_n][-_RECENT:]

    def _usual_cost(self) -> Spend:
        if edits := self._recent_edits():
            return sum((attempt.spent for attempt in edits), Spend()) * (1 / len(edits))
        episodes = min(USUAL_EPISODES, self.arena.dev_size)
        costs = (self.arena.cost(one.child, episodes) for one in self.population.ranking.ranked[:1])
        return next(costs, Spend(episodes=episodes))
