"""What searching many attempts at once gains, with a slow model and a slow proposer.

Under a budget in episodes, coevo is compared with its first release, which made one attempt at a
time. Under a budget in minutes, it is compared with GEPA's parallel mode.
"""

import json
import math
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import fmean

from benchmarks.planted.contest import (
    GREEDY_GEPA,
    Choices,
    Peers,
    cost_to_reach,
    install_peers,
    settings_text,
    with_its_error,
)
from benchmarks.planted.landscapes import CALL_S, KINDS
from benchmarks.planted.running import Campaigns, options, print_row

RELEASE = "3cc2581"
RELEASE_BUDGET, BUDGETS = 3000, (2000, 3000, 3900)
SECONDS = 240
_GEPA: Choices = {
    "parallel": (16, 8, 32, 64),
    "dev_size": (100, 50, 200),
    "reflection_minibatch_size": (8, 3, 24),
    "candidate_selection_strategy": (GREEDY_GEPA["candidate_selection_strategy"], "pareto"),
}


def _run_the_release(kind: str, campaigns: Campaigns) -> list[list[float]]:
    """Return its true scores, episodes and seconds, each by random seed."""
    with tempfile.TemporaryDirectory() as folder:
        code = subprocess.check_output(["git", "archive", RELEASE])
        subprocess.run(["tar", "-x", "-C", folder], input=code, check=True)
        for name in ("landscapes.py", "timed_release.py"):
            shutil.copy(Path(__file__).parent / "planted" / name, f"{folder}/benchmarks/planted")
        jobs = json.dumps([[kind, seed, RELEASE_BUDGET] for seed in campaigns.seeds])
        command = [sys.executable, "-m", "benchmarks.planted.timed_release"]
        rows = json.loads(subprocess.check_output(command, input=jobs, text=True, cwd=folder))
    return [list(column) for column in zip(*rows, strict=True)]


def _against_the_release(kind: str, campaigns: Campaigns) -> None:
    scores, episodes, seconds = _run_the_release(kind, campaigns)
    target, by_episodes, by_seconds = fmean(scores), [], []
    for budget in BUDGETS:
        outcomes = campaigns.run(kind, budget, timed=True)
        score = fmean(outcome.score for outcome in outcomes)
        by_episodes.append((fmean(outcome.spent.episodes for outcome in outcomes), score))
        by_seconds.append((fmean(outcome.spent.seconds for outcome in outcomes), score))
        if score >= target:
            break
    cells = [kind, with_its_error(scores), f"{fmean(episodes):,.0f}", f"{fmean(seconds):,.0f}"]
    for points, theirs in ((by_episodes, episodes), (by_seconds, seconds)):
        cost = cost_to_reach(target, points)
        cells.append(f"{cost:,.0f} ({cost / fmean(theirs):.2f})" if cost < math.inf else "more")
    print_row([*cells, ", ".join(f"{100 * score:.1f} at {n:,.0f}" for n, score in by_episodes)])


def _against_gepa(peers: Peers, campaigns: Campaigns) -> None:
    fixed = {"unit": "seconds"}
    tuned = peers.tuned("gepa", fixed, _GEPA, SECONDS)
    theirs = peers.curve("gepa", fixed | tuned, campaigns.seeds, [SECONDS])[SECONDS]
    ours = campaigns.run(peers.kind, SECONDS, timed=True, unit="seconds")
    in_flight = fmean(CALL_S * outcome.calls / outcome.spent.seconds for outcome in ours)
    scores = with_its_error([outcome.score for outcome in ours]), with_its_error(theirs)
    print_row([peers.kind, f"{in_flight:.1f}", *scores, settings_text(tuned)])


def main() -> None:
    parser = options(__doc__, seeds=20, first_seed=6000)
    parser.add_argument("--peers", type=Path, default=Path("runs/peers"), help="their environment")
    parser.add_argument("--kinds", nargs="+", default=KINDS[:4], choices=KINDS)
    parser.add_argument("--only", choices=["episodes", "minutes"])
    arguments = parser.parse_args()
    campaigns = Campaigns(arguments)
    if arguments.only != "minutes":
        columns = ["landscape", "0.1.0's score", "its episodes", "its seconds"]
        print_row([*columns, "episodes now", "seconds now", "scores now"], heading=True)
        for kind in arguments.kinds:
            _against_the_release(kind, campaigns)
    if arguments.only != "episodes":
        python = install_peers(arguments.peers)
        print_row(["landscape", "calls in flight", "coevo", "GEPA", "tuned to"], heading=True)
        for kind in arguments.kinds:
            if kind != "interacting":  # A hosted model has no weights to train.
                _against_gepa(Peers(python, kind), campaigns)


if __name__ == "__main__":
    main()
