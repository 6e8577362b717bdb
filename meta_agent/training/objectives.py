"""The training objectives. Each turns rollouts into a batch: rows, and the loss to train them with.

A new objective is one more class with a `batch` method. If it needs a new loss, that is a record in
model_ops/jobs.py and a trainer in model_ops/local/training/.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Protocol

from archive.episodes import Episode
from archive.training_data import Admission
from meta_agent.training.care import Care
from meta_agent.training.filtering import RolloutFilter, Row, Tokens
from model_ops.jobs import CrossEntropy, Loss, PolicyGradient

_ALWAYS_KEPT = 24  # rows


@dataclass(frozen=True)
class TrainingBatch:
    admissions: list[Admission]
    rows: list[Row]
    loss: Loss


class Objective(Protocol):
    def batch(self, episodes: Iterable[Episode]) -> TrainingBatch: ...


def _by_task(episodes: Iterable[Episode]) -> list[list[Episode]]:
    groups = defaultdict(list)
    for episode in episodes:
        if episode.score is not None:
            groups[episode.task].append(episode)
    return list(groups.values())


@dataclass(frozen=True)
class ImitateSuccesses:
    """SFT on the successful rollouts. Of a mastered task, only the cheapest are used.

    Only the share `keep` of the rows that the model was least sure of is trained on. A reply that
    it would give anyway costs as much to train on as any other, and teaches it almost nothing.
    """

    filter: RolloutFilter
    care: Care
    keep: float = 1.0

    def batch(self, episodes: Iterable[Episode]) -> TrainingBatch:
        admissions, rows, seen = list[Admission](), dict[Tokens, Row](), set[Tokens]()
        for rollouts in _by_task(episodes):
            regime = self.care.regime(rollouts)
            solved = [episode for episode in rollouts if episode.score == 1]
            decided = [(episode, *self.filter.admit(episode, regime, seen)) for episode in solved]
            cheapest = min((one.tokens for one, said, _ in decided if not said.refused), default=0)
            prefers_cheap = regime == "mastered" and self.care.cost_weight > 0
            for episode, admission, its_rows in decided:
                passed_over = prefers_cheap and not admission.refused and episode.tokens > cheapest
                admissions.append(admission.changed(passed_over=passed_over))
                if not admission.refused and not passed_over:
                    rows |= {tokens: row for tokens, row in its_rows.items() if tokens not in rows}
        least_sure_first = sorted(rows.values(), key=lambda row: row[1].logprob)
        count = max(math.ceil(self.keep * len(rows)), _ALWAYS_KEPT)
        return TrainingBatch(admissions, least_sure_first[:count], CrossEntropy())


@dataclass(frozen=True)
class GroupRelative:
    """RL as in GRPO: each rollout, failed or not, is weighted by its advantage within its task.

    A flawed rollout is left out of the comparison, or one that saved a call by skipping a
    prerequisite would count against those that did not. A repeated reply is one row, with the
    advantages added up.
    """

    filter: RolloutFilter
    care: Care

    def batch(self, episodes: Iterable[Episode]) -> TrainingBatch:
        admissions, rows, seen = list[Admission](), dict[Tokens, Row](), set[Tokens]()
        advantages: dict[Tokens, float] = defaultdict(float)
        for rollouts in _by_task(episodes):
            regime, sound = self.care.regime(rollouts), []
            for episode in rollouts:
                admission, its_rows = self.filter.admit(episode, regime, seen)
                admissions.append(admission)
                if not self.filter.flaw(episode):
                    sound.append((episode, its_rows))
            gains = self.care.advantages([one for one, _ in sound], regime) if sound else []
            for (_, its_rows), gain in zip(sound, gains, strict=True):
                for tokens, row in its_rows.items():
                    rows.setdefault(tokens, row)
                    advantages[tokens] += gain
        kept = {tokens: gain for tokens, gain in advantages.items() if abs(gain) > 1e-6}
        weighted = [(rows[k][0].changed(advantage=gain), rows[k][1]) for k, gain in kept.items()]
        return TrainingBatch(admissions, weighted, PolicyGradient(advantages=list(kept.values())))
