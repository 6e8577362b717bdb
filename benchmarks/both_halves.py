"""Does evolving the harness and the weights together pay? With the real small model.

Each arm searches the demo's kind of tasks for the same time. Its winner, fixed on dev, is then
scored off the clock, on more test tasks than the demo has. Run it again to continue it.
"""

import argparse
import json
from pathlib import Path
from statistics import fmean

import numpy as np
from scipy import stats

import coevo
from archive.store import leader
from coevo.running.engine import start_engine
from coevo.running.inputs import read_inputs
from coevo.settings.campaign import load_campaign
from evaluators.suites.homebench.generator import generate

ARMS = {
    "both": ["mutate", "crossover", "sft", "merge", "select"],
    "harness_only": ["mutate", "crossover"],
    "weights_only": ["sft", "merge", "select"],
    "no_select_or_merge": ["mutate", "crossover", "sft"],
}
_TASKS = 680
_CAMPAIGN = """\
seed = {seed}

[suite]
name = "homebench"
data = "data"
dev_size = 48
test_size = 300

[policy]
checkpoint = "HuggingFaceTB/SmolLM2-135M-Instruct"

[search]
operators = {operators}

[budget]
minutes = {minutes}
"""


def _winners_score(file: Path, run: Path) -> float:
    campaign = load_campaign(file)
    inputs = read_inputs(campaign)
    with start_engine(campaign, inputs, [], run, progress=False, testing=True) as engine:
        runner = engine.runner
        winner = leader(runner.store.attempts.all())
        runner.log.add_tasks("test", inputs.splits.test)
        with runner.ledger.lifting("seconds"):
            episodes = runner.run(winner.child, inputs.splits.test, "test")
    return 100 * fmean(episode.score for episode in episodes)


def measure(folder: Path, arm: str, seed: int, minutes: float) -> dict[str, float]:
    folder = folder / f"seed-{seed}"
    file, run, result = (folder / f"{arm}{suffix}" for suffix in (".toml", "", ".json"))
    if not result.exists():
        generate(folder / "data", _TASKS, seed)
        operators = json.dumps(ARMS[arm])
        file.write_text(_CAMPAIGN.format(seed=seed, operators=operators, minutes=minutes))
        spent = coevo.run(file, run, test=False, progress=False).report().spent
        figures = {"minutes": spent.seconds / 60, "episodes": spent.episodes}
        result.write_text(json.dumps(figures | {"score": _winners_score(file, run)}))
    return json.loads(result.read_text())


def _against(ours: list[float], theirs: list[float]) -> str:
    gaps = np.subtract(ours, theirs)
    if len(gaps) < 2 or not gaps.any():
        return ""
    return f"{gaps.mean():+.1f} ± {stats.t.ppf(0.975, len(gaps) - 1) * stats.sem(gaps):.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/both_halves"))
    parser.add_argument("--seeds", type=int, nargs="+", default=[31, 32, 33])
    parser.add_argument("--arms", nargs="+", choices=list(ARMS), default=list(ARMS))
    parser.add_argument("--minutes", type=float, default=7.0)
    options = parser.parse_args()
    found = {arm: [] for arm in options.arms}
    for seed in options.seeds:
        for arm in options.arms:
            found[arm].append(measure(options.out, arm, seed, options.minutes))
            print(f"seed {seed}, {arm}: {found[arm][-1]}", flush=True)
    scores = {arm: [one["score"] for one in runs] for arm, runs in found.items()}
    print(f"\n| arm | scores | mean | against {options.arms[0]} | episodes | minutes |")
    for arm, runs in found.items():
        cells = [
            ", ".join(f"{score:.1f}" for score in scores[arm]),
            f"{fmean(scores[arm]):.1f}",
            _against(scores[arm], scores[options.arms[0]]),
            f"{fmean(one['episodes'] for one in runs):,.0f}",
            f"{fmean(one['minutes'] for one in runs):.1f}",
        ]
        print(f"| {arm} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
