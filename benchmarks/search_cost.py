"""What coevo spends to reach the true score that other searches reach within 8,000 episodes."""

import math
from pathlib import Path
from statistics import fmean
from typing import Any

from benchmarks.planted.contest import (
    GREEDY_GEPA,
    LESS_OF_DEV,
    MINIBATCH,
    Choices,
    Curve,
    Peers,
    cost_to_reach,
    install_peers,
    settings_text,
    with_its_error,
)
from benchmarks.planted.landscapes import KINDS
from benchmarks.planted.running import Campaigns, options, print_row

MOST = 8000
BUDGETS = (800, 1600, 2700, 4000, 5500, MOST)  # for coevo, each is a campaign of its own

_GREEDY = {"num_islands": 1, "archive_size": 1, "exploration_ratio": 0, "exploitation_ratio": 1}
_WEIGHTS: Choices = {"weight_share": (0.1, 0.03, 0.25)}  # of proposals, that train or merge
# Each search, its fixed settings, and those that are tuned. The landscapes reward greed and cheap
# validation, so each is run again with its exploration off and on as little of dev as suits it.
SEARCHES: dict[str, tuple[str, dict[str, Any], Choices]] = {
    "GEPA": ("gepa", {}, MINIBATCH),
    "OpenEvolve": ("openevolve", {}, {}),
    "GEPA, greedy": ("gepa", GREEDY_GEPA, LESS_OF_DEV | MINIBATCH),
    "OpenEvolve, greedy": ("openevolve", _GREEDY, LESS_OF_DEV),
    "a paired race": ("race", {}, {"lead": (2, 1, 3), "most_tasks": (50, 25, 100), **LESS_OF_DEV}),
}


def _cost(curve: Curve, target: float) -> float:
    return cost_to_reach(target, [(budget, fmean(scores)) for budget, scores in curve.items()])


def _compare(peers: Peers, campaigns: Campaigns) -> None:
    kind, theirs, tuned = peers.kind, {}, {}
    for name, (peer, fixed, choices) in SEARCHES.items():
        choices = choices | _WEIGHTS if kind == "interacting" else choices
        tuned[name] = peers.tuned(peer, fixed, choices, MOST)
        theirs[name] = peers.curve(peer, fixed | tuned[name], campaigns.seeds, BUDGETS[3:])
    ours: Curve = {}
    for budget in BUDGETS:  # until coevo has passed them all
        ours[budget] = [outcome.score for outcome in campaigns.run(kind, budget)]
        if all(fmean(ours[budget]) >= fmean(curve[MOST]) for curve in theirs.values()):
            break
    scores = ", ".join(f"{100 * fmean(ours[budget]):.1f} at {budget:,}" for budget in ours)
    print_row([kind, "coevo", with_its_error(ours[budget]), f"{budget:,}", "", "", scores])
    for name, curve in theirs.items():
        # One that has stopped gaining is charged only for getting there.
        cost, own = (_cost(side, fmean(curve[MOST])) for side in (curve, ours))
        lead = [f"{own:,.0f}", f"{cost / own:.2f}"] if own < math.inf else ["more", "under 1"]
        score = with_its_error(curve[MOST])
        print_row([kind, name, score, f"{cost:,.0f}", *lead, settings_text(tuned[name])])


def main() -> None:
    parser = options(__doc__, seeds=20, first_seed=5000)
    parser.add_argument("--peers", type=Path, default=Path("runs/peers"), help="their environment")
    parser.add_argument("--kinds", nargs="+", default=KINDS[:4], choices=KINDS)
    arguments = parser.parse_args()
    python, campaigns = install_peers(arguments.peers), Campaigns(arguments)
    columns = ["landscape", "search", "true score", "its cost", "coevo's cost", "times cheaper"]
    print_row([*columns, "tuned to"], heading=True)
    for kind in arguments.kinds:
        _compare(Peers(python, kind), campaigns)


if __name__ == "__main__":
    main()
