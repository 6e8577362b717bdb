"""Runs the other searches in an environment of their own, and tunes them."""

import itertools
import json
import math
import subprocess
import venv
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

PACKAGES = ("gepa==0.1.4", "openevolve==0.4.1")
TUNING_SEEDS = range(16)
Curve = dict[int, list[float]]  # each seed's true score, by cost
Choices = dict[str, tuple[Any, ...]]

MINIBATCH: Choices = {"reflection_minibatch_size": (3, 1, 8, 24)}
LESS_OF_DEV: Choices = {"dev_size": (50, 25, 100, 200)}
GREEDY_GEPA = {"candidate_selection_strategy": "current_best"}


def install_peers(folder: Path) -> Path:
    python = folder / "bin" / "python"
    if not python.exists():
        venv.create(folder, with_pip=True)
    subprocess.run([python, "-m", "pip", "install", "--quiet", *PACKAGES], check=True)
    return python


@dataclass(frozen=True)
class Peers:
    python: Path
    kind: str

    def curve(
        self, peer: str, settings: Any, seeds: Sequence[int], budgets: Sequence[int]
    ) -> Curve:
        def run(some: Sequence[int]) -> Any:
            jobs = json.dumps([[peer, self.kind, seed, budgets[-1], settings] for seed in some])
            command = [self.python, "-m", "benchmarks.planted.peers"]
            return json.loads(subprocess.check_output(command, input=jobs, text=True))

        half = len(seeds) // 2
        with ThreadPoolExecutor() as pool:
            curves = list(itertools.chain(*pool.map(run, [seeds[:half], seeds[half:]])))
        # It may finish the evaluation that the budget ran out in.
        return {
            budget: [
                [score for cost, score in steps if cost <= budget or budget == budgets[-1]][-1]
                for steps in curves
            ]
            for budget in budgets
        }

    def tuned(self, peer: str, fixed: Any, choices: Choices, budget: int) -> dict[str, Any]:
        """Tune one setting at a time, starting from the first value of each."""

        @cache
        def score(*settings: tuple[str, Any]) -> float:
            return fmean(self.curve(peer, fixed | dict(settings), TUNING_SEEDS, [budget])[budget])

        best = {name: values[0] for name, values in choices.items()}
        for name, values in choices.items():
            best = max((best | {name: v} for v in values), key=lambda one: score(*one.items()))
        return best


def cost_to_reach(target: float, points: Sequence[tuple[float, float]]) -> float:
    """Interpolate (cost, mean score) points, taking the score to be linear in the log of cost."""
    if points[0][1] >= target:
        return points[0][0]
    for (low, before), (high, after) in itertools.pairwise(points):
        if after >= target:
            return low * math.pow(high / low, (target - before) / (after - before))
    return math.inf


def with_its_error(scores: Sequence[float]) -> str:
    return f"{100 * fmean(scores):.1f} ± {100 * stdev(scores) / len(scores) ** 0.5:.1f}"


def settings_text(settings: dict[str, Any]) -> str:
    return ", ".join(f"{key} {value}" for key, value in settings.items())
