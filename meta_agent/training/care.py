"""CARE, or competence-aware rewards: what counts beside success depends on the task.

While a task is being learned, partial progress is rewarded. Once it is mastered, cost is penalised.
"""

import math
from collections.abc import Sequence
from statistics import fmean, pstdev
from typing import Annotated, Self

from pydantic import Field, model_validator

from archive.episodes import PROGRESS, Episode
from archive.records import Record
from archive.training_data import Regime

Share = Annotated[float, Field(ge=0, le=1, strict=True)]
# Under 1, so that no failure is ever rewarded above a success.
Weight = Annotated[float, Field(ge=0, lt=1, strict=True)]


def _success(episode: Episode) -> float:
    """Return the score. With a graded scorer, a better answer counts for more."""
    return episode.score or 0.0


def _progress(episode: Episode) -> float:
    given = episode.metric(PROGRESS)
    return min(max((episode.score or 0.0) if given is None else given, 0.0), 1.0)


class Care(Record):
    """The keys of [care]. Each method takes the rollouts of one task."""

    enabled: bool = True
    p_low: Share = 0.2
    p_high: Share = 0.8
    progress_weight: Weight = 0.5
    cost_weight: Weight = 0.5

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if not self.p_low <= self.p_high < 1:
            raise ValueError("p_high has to be at least p_low, and under 1")
        return self

    def regime(self, rollouts: Sequence[Episode]) -> Regime | None:
        if not self.enabled:
            return None
        mean = fmean(map(_success, rollouts))
        if mean < self.p_low:
            return "learning"
        return "mastered" if mean >= self.p_high else "consolidating"

    def rewards(self, rollouts: Sequence[Episode], regime: Regime | None) -> list[float]:
        if regime == "learning":
            return [_success(one) + self.progress_weight * _progress(one) for one in rollouts]
        if regime == "mastered":
            most_tokens = max(one.tokens for one in rollouts) or 1
            return [_success(one) - self.cost_weight * one.tokens / most_tokens for one in rollouts]
        return [_success(one) for one in rollouts]

    def advantages(self, rollouts: Sequence[Episode], regime: Regime | None) -> list[float]:
        rewards = self.rewards(rollouts, regime)
        mean, divisor = fmean(rewards), pstdev(rewards)
        if regime == "mastered":
            # Where all succeed, the spread is the cost's alone, and would divide its weight away.
            divisor = max(divisor, math.sqrt(self.p_high * (1 - self.p_high)))
        return [(reward - mean) / divisor if divisor > 1e-9 else 0.0 for reward in rewards]
