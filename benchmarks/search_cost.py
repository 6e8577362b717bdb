"""What coevo spends to reach the true score that other searches reach for 8,000 episodes."""

import itertools
import json
import math
import subprocess
import venv
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from benchmarks.planted.landscapes import KINDS
from benchmarks.planted.running import Campaigns, options, print_row

PEER_BUDGET = 8000
BUDGETS = (1000, 1800, 2700, 4000, 6000, 8000)  # each is a campaign of its own
PACKAGES = ("gepa==0.1.4", "openevolve==0.4.1")
TUNING_SEEDS = range(8)
_MINIBATCHES = [{"reflection_minibatch_size": size} for size in (1, 3, 8, 24)]
_GREEDY = {"num_islands": 1, "archive_size": 1, "exploration_ratio": 0, "exploitation_ratio": 1}
# The landscapes reward greed, so each peer is also run with its exploration turned off.
PEERS: dict[str, tuple[str, list[dict[str, Any]]]] = {
    "GEPA": ("gepa", _MINIBATCHES),
    "OpenEvolve": ("openevolve", [{}]),
    "GEPA, greedy": (
        "gepa",
        [size | {"candidate_selection_strategy": "current_best"} for size in _MINIBATCHES],
    ),
    "OpenEvolve, greedy": ("openevolve", [_GREEDY]),
}
_WEIGHT_SHARES = (0.03, 0.1, 0.25)  # of a peer's proposals, that train or merge


def _install(folder: Path) -> Path:
    python = folder / "bin" / "python"
    if not python.exists():
        venv.create(folder, with_pip=True)
    subprocess.run([python, "-m", "pip", "install", "--quiet", *PACKAGES], check=True)
    return python


def _peer(python: Path, peer: str, kind: str, seeds: Sequence[int], settings: Any) -> list[float]:
    jobs = json.dumps([[peer, kind, seed, PEER_BUDGET, settings] for seed in seeds])
    command = [python, "-m", "benchmarks.planted.peers"]
    done = subprocess.run(command, input=jobs, text=True, stdout=subprocess.PIPE, check=True)
    # It may finish the evaluation that the budget ran out in.
    return [curve[-1][1] for curve in json.loads(done.stdout)]


def _tuned(python: Path, peer: str, kind: str, choices: list[dict[str, Any]]) -> dict[str, Any]:
    def best(among: list[dict[str, Any]]) -> dict[str, Any]:
        if len(among) == 1:
            return among[0]
        return max(among, key=lambda one: fmean(_peer(python, peer, kind, TUNING_SEEDS, one)))

    if kind != "interacting":
        return best(choices)
    chosen = best([choice | {"weight_share": _WEIGHT_SHARES[1]} for choice in choices])
    return best([chosen | {"weight_share": share} for share in _WEIGHT_SHARES])


def _cost(curve: dict[int, float], target: float) -> str:
    """Between budgets, the score is taken to be linear in the logarithm of cost."""
    if curve[BUDGETS[0]] >= target:
        return f"under {BUDGETS[0]:,} | over {PEER_BUDGET / BUDGETS[0]:.0f}"
    for (low, before), (high, after) in itertools.pairwise(curve.items()):
        if after >= target:
            cost = low * math.pow(high / low, (target - before) / (after - before))
            return f"{round(cost, -1):,.0f} | {PEER_BUDGET / cost:.1f}"
    return f"over {BUDGETS[-1]:,} | under 1"


def main() -> None:
    parser = options(__doc__, seeds=20, first_seed=2000)
    parser.add_argument("--peers", type=Path, default=Path("runs/peers"), help="their environment")
    parser.add_argument("--kinds", nargs="+", default=KINDS, choices=KINDS)
    arguments = parser.parse_args()
    python, campaigns, curves = _install(arguments.peers), Campaigns(arguments), {}
    print_row(
        ["landscape", "search", "true score at 8,000", "coevo's cost", "times cheaper", "tuned to"],
        heading=True,
    )
    for kind in arguments.kinds:
        whole_dev = [outcome.score for outcome in campaigns.run(kind, PEER_BUDGET, racing=False)]
        rows = [("whole dev", whole_dev, "")]
        for name, (peer, choices) in PEERS.items():
            settings = _tuned(python, peer, kind, choices)
            tuned = [
                f"{key} {settings[key]}"
                for key in ("reflection_minibatch_size", "weight_share")
                if key in settings
            ]
            rows.append(
                (name, _peer(python, peer, kind, campaigns.seeds, settings), ", ".join(tuned))
            )
        curves[kind] = curve = dict[int, float]()
        for budget in BUDGETS:
            curve[budget] = fmean(outcome.score for outcome in campaigns.run(kind, budget))
            if curve[budget] >= max(fmean(scores) for _, scores, _ in rows):
                break
        for name, scores, tuning in rows:
            score = f"{100 * fmean(scores):.1f} ± {100 * stdev(scores) / len(scores) ** 0.5:.1f}"
            print_row([kind, name, score, _cost(curve, fmean(scores)), tuning])
    for kind, curve in curves.items():
        print(f"\ncoevo on {kind}:", ", ".join(f"{100 * s:.1f} at {b:,}" for b, s in curve.items()))


if __name__ == "__main__":
    main()
