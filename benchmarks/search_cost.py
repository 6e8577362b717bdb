"""What coevo spends to reach the true score that other searches reach within 8,000 episodes."""

import itertools
import json
import math
import subprocess
import venv
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from benchmarks.planted.landscapes import KINDS
from benchmarks.planted.running import Campaigns, options, print_row

MOST = 8000
BUDGETS = (1000, 1800, 2700, 4000, 6000, MOST)  # for coevo's code, each is a campaign of its own
PACKAGES = ("gepa==0.1.4", "openevolve==0.4.1")
TUNING_SEEDS = range(8)
Curve = dict[int, list[float]]  # each seed's true score, by cost

_MINIBATCH = {"reflection_minibatch_size": (3, 1, 8, 24)}
_LESS_OF_DEV = {"dev_size": (50, 25, 100, 200)}
_GREEDY = {"num_islands": 1, "archive_size": 1, "exploration_ratio": 0, "exploitation_ratio": 1}
_WEIGHTS = {"weight_share": (0.1, 0.03, 0.25)}  # of a peer's proposals, that train or merge
# Each search, its fixed settings, and those that are tuned. The landscapes reward greed and cheap
# validation, so each is run again with its exploration off and on as little of dev as suits it.
SEARCHES: dict[str, tuple[str, dict[str, Any], dict[str, tuple[Any, ...]]]] = {
    "whole dev": ("coevo", {"racing": False}, {}),
    "GEPA": ("gepa", {}, _MINIBATCH),
    "OpenEvolve": ("openevolve", {}, {}),
    "part of dev": ("coevo", {"racing": False}, _LESS_OF_DEV),
    "GEPA, greedy": (
        "gepa",
        {"candidate_selection_strategy": "current_best"},
        _LESS_OF_DEV | _MINIBATCH,
    ),
    "OpenEvolve, greedy": ("openevolve", _GREEDY, _LESS_OF_DEV),
}


def _install(folder: Path) -> Path:
    python = folder / "bin" / "python"
    if not python.exists():
        venv.create(folder, with_pip=True)
    subprocess.run([python, "-m", "pip", "install", "--quiet", *PACKAGES], check=True)
    return python


@dataclass(frozen=True)
class Contest:
    python: Path
    campaigns: Campaigns
    kind: str

    def curve(
        self, search: str, settings: Any, seeds: Sequence[int], budgets: Sequence[int]
    ) -> Curve:
        if search == "coevo":
            runs = {b: self.campaigns.run(self.kind, b, seeds=seeds, **settings) for b in budgets}
            return {budget: [outcome.score for outcome in runs[budget]] for budget in budgets}
        jobs = json.dumps([[search, self.kind, seed, MOST, settings] for seed in seeds])
        command = [self.python, "-m", "benchmarks.planted.peers"]
        done = subprocess.run(command, input=jobs, text=True, stdout=subprocess.PIPE, check=True)
        # It may finish the evaluation that the budget ran out in.
        return {
            budget: [
                [score for cost, score in steps if cost <= budget or budget == MOST][-1]
                for steps in json.loads(done.stdout)
            ]
            for budget in budgets
        }

    def tuned(self, search: str, fixed: Any, choices: dict[str, tuple[Any, ...]]) -> dict[str, Any]:
        """One setting at a time, starting from the first value of each."""
        if self.kind == "interacting" and search != "coevo":
            choices = choices | _WEIGHTS

        @cache
        def score(*settings: tuple[str, Any]) -> float:
            return fmean(self.curve(search, fixed | dict(settings), TUNING_SEEDS, [MOST])[MOST])

        best = {name: values[0] for name, values in choices.items()}
        for name, values in choices.items():
            best = max((best | {name: v} for v in values), key=lambda one: score(*one.items()))
        return best


def _cost(curve: Curve, target: float) -> float:
    """Between budgets, the mean score is taken to be linear in the logarithm of cost."""
    means = [(budget, fmean(scores)) for budget, scores in curve.items()]
    if means[0][1] >= target:
        return means[0][0]
    for (low, before), (high, after) in itertools.pairwise(means):
        if after >= target:
            return low * math.pow(high / low, (target - before) / (after - before))
    return math.inf


def _mean(scores: list[float]) -> str:
    return f"{100 * fmean(scores):.1f} ± {100 * stdev(scores) / len(scores) ** 0.5:.1f}"


def main() -> None:
    parser = options(__doc__, seeds=20, first_seed=5000)
    parser.add_argument("--peers", type=Path, default=Path("runs/peers"), help="their environment")
    parser.add_argument("--kinds", nargs="+", default=KINDS[:3], choices=KINDS)
    arguments = parser.parse_args()
    python, campaigns = _install(arguments.peers), Campaigns(arguments)
    columns = ["landscape", "search", "true score", "its cost", "coevo's cost", "times cheaper"]
    print_row([*columns, "tuned to"], heading=True)
    for kind in arguments.kinds:
        contest = Contest(python, campaigns, kind)
        ours = contest.curve("coevo", {}, campaigns.seeds, BUDGETS)
        scores = ", ".join(f"{100 * fmean(ours[budget]):.1f} at {budget:,}" for budget in BUDGETS)
        print_row([kind, "coevo", _mean(ours[MOST]), f"{MOST:,}", "", "", scores])
        for name, (search, fixed, choices) in SEARCHES.items():
            tuned = contest.tuned(search, fixed, choices)
            theirs = contest.curve(search, fixed | tuned, campaigns.seeds, BUDGETS[3:])
            # One that has stopped gaining is charged only for getting there.
            cost, own = (_cost(curve, fmean(theirs[MOST])) for curve in (theirs, ours))
            lead = [f"{own:,.0f}", f"{cost / own:.1f}"] if own < math.inf else ["more", "under 1"]
            settings = ", ".join(f"{key} {value}" for key, value in tuned.items())
            print_row([kind, name, _mean(theirs[MOST]), f"{cost:,.0f}", *lead, settings])


if __name__ == "__main__":
    main()
