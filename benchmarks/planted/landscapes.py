"""Simulated agents. This file needs only NumPy, so that the peers' environment can import it.

A harness is a set of edits, and a checkpoint a change of skill on each topic. A pairing solves a
task if its skill on the task's topic beats a standard normal draw, so its true score is known. The
draw is mostly the task's own, partly inherited with the edits, and partly new with each pairing.
With the usual shares, a useless edit flips about one task in sixteen, as edits in real runs do.
"""

import math
import zlib
from dataclasses import dataclass
from functools import cache
from random import Random
from statistics import NormalDist, fmean

import numpy as np

TOPICS = 8
SPLITS = {"train": range(300), "dev": range(300, 500), "test": range(500, 700)}
TASKS = 700
# In episodes. Sampling for training is paid for as the episodes that it takes.
PROPOSAL_COST, TRAINING_COST, MERGE_COST = 10, 30, 10
# In seconds, where a benchmark counts time: a hosted model, a strong proposer, and a GPU.
CALL_S, CONCURRENCY, PROPOSAL_S, TRAINING_S, MERGE_S = 2, 64, 20, 60, 10
KINDS = ("additive", "blind", "deceptive", "interacting", "noisy")
_INHERITED = 0.22  # of a draw's variance
_TOPICS_TOUCHED = 3
_REMOVALS = 0.15  # of proposals
_NORMAL = NormalDist()

Edits = frozenset[int]


@dataclass(frozen=True)
class Weights:
    skill: tuple[float, ...] = (0.0,) * TOPICS
    fitted_to: tuple[tuple[Edits, float], ...] = ()  # harnesses that it was trained under


BASE = Weights()


@dataclass(frozen=True)
class Edit:
    topics: tuple[int, ...]
    effect: float
    needs: int | None = None  # it does nothing without that edit
    lure: bool = False  # each of these takes a third off the edits that need another


def _ordinary(random: Random, helpful: float) -> Edit:
    topics, draw = tuple(random.sample(range(TOPICS), _TOPICS_TOUCHED)), random.random()
    if draw < helpful:
        return Edit(topics, random.uniform(0.15, 0.6))
    if draw < helpful + 0.35:
        return Edit(topics, random.gauss(0, 0.05))
    return Edit(topics, -random.uniform(0.15, 0.8))


def _deceptive(random: Random) -> list[Edit]:
    """Most of the gain lies behind edits that lose a little, and the quick gains reduce it."""
    edits = [_ordinary(random, 0.08) for _ in range(40)]
    edits += [Edit(_ordinary(random, 0).topics, 0.3, lure=True) for _ in range(3)]
    for _ in range(5):
        opener, topics = len(edits), _ordinary(random, 0).topics
        edits.append(Edit(topics, -0.12))
        edits += [Edit(topics, random.uniform(0.4, 0.8), needs=opener) for _ in range(3)]
    return edits


class Landscape:
    """The kinds are those of KINDS; `flat`, in which no edit changes the true score; and
    `saturated`, which is additive, with weights that can be trained to no avail."""

    def __init__(self, kind: str, seed: int) -> None:
        self.kind, self.seed, random = kind, seed, Random(f"{kind}/{seed}")
        self.trains = kind in ("interacting", "saturated")
        if kind == "deceptive":
            self.edits = _deceptive(random)
        elif kind == "blind":
            self.edits = [_ordinary(random, 0.15) for _ in range(1000)]
        else:
            helpful = 0.12 if kind == "interacting" else 0.25
            self.edits = [_ordinary(random, helpful) for _ in range(80)]
        if kind == "flat":
            self.edits = [Edit(edit.topics, 0.0) for edit in self.edits]
        self._fresh = 0.15 if kind in ("noisy", "flat") else 0.02
        self._start = np.array([random.gauss(-0.6, 0.4) for _ in range(TOPICS)])
        self.topic = np.array([random.randrange(TOPICS) for _ in range(TASKS)])
        self._draw = cache(self._new_draw)
        self.margins = cache(self._margins)

    def _new_draw(self, *name: object) -> np.ndarray:
        key = zlib.crc32(repr((self.kind, self.seed, name)).encode())
        return np.random.default_rng(key).standard_normal(TASKS)

    def skill(self, edits: Edits, weights: Weights) -> np.ndarray:
        skill = self._start + weights.skill
        lures = sum(self.edits[number].lure for number in edits)
        for edit in (self.edits[number] for number in sorted(edits)):
            scale = 1.0 if edit.needs is None else (edit.needs in edits) * (2 / 3) ** lures
            skill[list(edit.topics)] += scale * edit.effect
        # Training suits the harness that it was done under, and gets in the way of unlike ones.
        for harness, strength in weights.fitted_to:
            skill += strength * (2 * 0.75 ** len(harness ^ edits) - 1)
        return skill

    def true_score(self, edits: Edits, weights: Weights = BASE) -> float:
        return fmean(map(_NORMAL.cdf, self.skill(edits, weights)))

    def _margins(self, edits: Edits, weights: Weights) -> np.ndarray:
        inherited = sum(self._draw("edit", number) for number in edits) + 2 * self._draw("seed")
        fitted = [(sorted(harness), strength) for harness, strength in weights.fitted_to]
        draw = (
            math.sqrt(1 - _INHERITED - self._fresh) * self._draw("task")
            + math.sqrt(_INHERITED / (len(edits) + 4)) * inherited
            + math.sqrt(self._fresh) * self._new_draw(sorted(edits), weights.skill, fitted)
        )
        return self.skill(edits, weights)[self.topic] - draw

    def solves(self, edits: Edits, weights: Weights, task: int, sample: int = 0) -> bool:
        """Sample 0 is the pairing's own answer. The others are drawn at a high temperature."""
        margin = self.margins(edits, weights)[task]
        if sample:
            margin += Random(f"{self.seed}/{task}/{sample}/{margin:.6f}").gauss(-0.2, 0.6)
        return bool(margin > 0)

    def propose(self, edits: Edits, failed: list[int], random: Random) -> Edits:
        """One edit, aimed at the topic of one of the failed tasks that it was shown."""
        if self.kind == "blind":  # It ignores them, and hardly ever repeats itself.
            return edits | {random.choice([n for n in range(len(self.edits)) if n not in edits])}
        if edits and random.random() < _REMOVALS:
            return edits - {random.choice(sorted(edits))}
        topic = self.topic[random.choice(failed)] if failed else random.randrange(TOPICS)
        possible = [
            number
            for number, edit in enumerate(self.edits)
            if number not in edits and (edit.needs is None or edit.needs in edits)
        ]
        aimed = [number for number in possible if topic in self.edits[number].topics]
        return edits | {random.choice(aimed or possible or [0])}

    def train(self, edits: Edits, weights: Weights, solved: list[int]) -> Weights:
        """A topic gains by what its rows had left to teach, and fades a little if it has none."""
        if self.kind == "saturated":
            return Weights(weights.skill, (*weights.fitted_to, (edits, 0.0)))
        taught, margins = np.zeros(TOPICS), self.margins(edits, weights)
        for task in set(solved):
            taught[self.topic[task]] += 1 - _NORMAL.cdf(margins[task] / 0.6)
        old = np.array(weights.skill)
        skill = old + (0.9 - old) * 0.6 * (1 - np.exp(-taught / 3)) - 0.08 * np.exp(-taught)
        earlier = tuple((harness, strength * 0.6) for harness, strength in weights.fitted_to)
        fit = 0.25 * (1 - math.exp(-taught.sum() / 12))
        return Weights(tuple(skill.round(4).tolist()), (*earlier, (edits, round(fit, 4))))

    def merge(self, parents: list[Weights], shares: list[float], sparse: bool) -> Weights:
        """A sparse merge averages each topic only over the parents that gained on it."""
        skills, weight = np.array([p.skill for p in parents]), np.array(shares)[:, None]
        weight = weight * np.where(sparse & (skills < skills.max(0) / 2), 1e-6, 1.0)
        fitted = tuple(
            (harness, round(strength * share / sum(shares), 4))
            for parent, share in zip(parents, shares, strict=True)
            for harness, strength in parent.fitted_to
        )
        return Weights(tuple(((skills * weight).sum(0) / weight.sum(0)).round(4).tolist()), fitted)
