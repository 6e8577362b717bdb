"""The training objectives. Each turns rollouts into a batch: rows, and the loss to train them with.

A new objective is one more class with a `batch` method. If it needs a new loss, that is a record in
model_ops/jobs.py and a trainer in model_ops/local/training/.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Protocol

from archive.episodes import Episode, Sampled
from archive.training_data import Admission
from meta_agent.training.care import Care
from meta_agent.training.filtering import RolloutFilter, Row, Tokens
from model_ops.jobs import CrossEntropy, Loss, PolicyGradient

_ALWAYS_KEPT = 24  # rows
_UNSURE = math.log(0.5)  # the log-probability of a reply that is as likely as not


@dataclass(frozen=True)
class TrainingBatch:
    admissions: list[Admission]
    rows: list[Row]
    loss: Loss


class Objective(Protocol):
    def batch(self, episodes: Sequence[Episode]) -> TrainingBatch: ...


def _by_task(episodes: Iterable[Episode]) -> list[list[Episode]]:
    groups = defaultdict(list)
    for episode in episodes:
        if episode.score is not None:
            groups[episode.task].append(episode)
    return list(groups.values())


def _mean_score(episodes: Iterable[Episode]) -> float:
    return fmean([episode.score or 0.0 for episode in episodes] or [0.0])


def replies_to_keep(replies: Sequence[Sampled], share: float) -> int:
    """Return how many of the model's own replies to train on: the share, or all unsure ones."""
    unsure = sum(reply.logprob < _UNSURE for reply in replies)
    return max(math.ceil(share * len(replies)), unsure, _ALWAYS_KEPT)


def _worth_imitating(episodes: list[Episode], usual: float) -> list[Episode]:
    """Return a task's best episodes, if they beat its others or reach the round's usual score.

    With a pass-or-fail scorer, those are its successes.
    """
    best = max(episode.score or 0.0 for episode in episodes)
    is_good = best > 0 and (best >= usual - 1e-9 or best > _mean_score(episodes) + 1e-9)
    return [one for one in episodes if one.score == best and (is_good or one.replayed)]


@dataclass(frozen=True)
class ImitateSuccesses:
    """SFT on each task's best episodes. Of a mastered task, only the cheapest are used.

    A reply that the model would give anyway costs as much to train on as any other, and teaches it
    almost nothing. So its likeliest replies are left out, as long as the share `keep` remains.
    """

    filter: RolloutFilter
    care: Care
    keep: float = 1.0

    def batch(self, episodes: Sequence[Episode]) -> TrainingBatch:
        admissions, rows, seen = list[Admission](), dict[Tokens, Row](), set[Tokens]()
        admit = self.filter.among(episodes).admit
        usual = _mean_score(one for one in episodes if not one.replayed and not one.repeat)
        for group in _by_task(episodes):
            rollouts = [episode for episode in group if not episode.replayed]
            regime = self.care.regime(rollouts) if rollouts else None
            decided = [(one, *admit(one, regime, seen)) for one in _worth_imitating(group, usual)]
            cheapest = min((one.tokens for one, said, _ in decided if not said.refused), default=0)
            prefers_cheap = regime == "mastered" and self.care.cost_weight > 0
            for episode, admission, its_rows in decided:
                passed_over = prefers_cheap and not admission.refused and episode.tokens > cheapest
                admissions.append(admission.changed(passed_over=passed_over))
                if not admission.refused and not passed_over:
                    rows |= {tokens: row for tokens, row in its_rows.items() if tokens not in rows}
        own = [row for row in rows.values() if row[0].source == "own"]
        given = [row for row in rows.values() if row[0].source != "own"]
        least_sure_first = sorted(own, key=lambda row: row[1].logprob)
        count = replies_to_keep([row[1] for row in own], self.keep)
        return TrainingBatch(admissions, least_sure_first[:count] + given, CrossEntropy())


@dataclass(frozen=True)
class GroupRelative:
    """RL as in GRPO: each rollout, failed or not, is weighted by its advantage within its task.

    A flawed rollout is left out of the comparison, or one that saved a call by skipping a
    prerequisite would count against those that did not. A repeated reply is one row, with the
    advantages added up.
    """

    filter: RolloutFilter
    care: Care

    def batch(self, episodes: Sequence[Episode]) -> TrainingBatch:
        admissions, rows, seen = list[Admission](), dict[Tokens, Row](), set[Tokens]()
        advantages: dict[Tokens, float] = defaultdict(float)
        admit = self.filter.among(episodes).admit
        for rollouts in _by_task(episodes):
            regime, sound = self.care.regime(rollouts), []
            for episode in rollouts:
                admission, its_rows = admit(episode, regime, seen)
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
