"""Racing against whole-dev scoring, with a real local model and the same budget of episodes.

The tasks are the demo's, and the builtin proposer edits the harness. Run it again to continue it.
"""

import argparse
from pathlib import Path

import coevo
from benchmarks.planted.running import print_row
from coevo.inspection.compare import compare
from coevo.inspection.reader import Reader
from coevo.text import gain_with_interval, percent
from evaluators.suites.homebench.generator import generate

TASKS = 500
CAMPAIGN = """\
seed = {seed}

[suite]
name = "homebench"
data = "data"
dev_size = 100
test_size = 100

[policy]
checkpoint = "HuggingFaceTB/SmolLM2-135M-Instruct"

[search]
operators = ["mutate", "crossover"]
racing = {racing}

[budget]
episodes = 750
"""


def _run(folder: Path, seed: int, racing: str) -> Reader:
    file = folder / f"racing-{racing}.toml"
    file.write_text(CAMPAIGN.format(seed=seed, racing=racing))
    return Reader(coevo.run(file, file.with_suffix("")).path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[10, 11, 12])
    parser.add_argument("--out", type=Path, default=Path("runs/racing"))
    arguments = parser.parse_args()
    columns = ["seed", "scoring", "episodes", "children", "baseline", "winner", "over whole dev"]
    print_row(columns, heading=True)
    for seed in arguments.seeds:
        folder = arguments.out / str(seed)
        generate(folder / "data", TASKS, seed)
        runs = [_run(folder, seed, racing) for racing in ("false", "true")]
        for name, run, entry in zip(("whole dev", "racing"), runs, compare(runs), strict=True):
            assert entry.baseline and entry.score
            children = sum(bool(attempt.parents and attempt.dev_n) for attempt in run.attempts())
            scores = [percent(cell.value) for cell in (entry.baseline, entry.score)]
            lead = gain_with_interval(entry.over_first) if entry.over_first else ""
            print_row([seed, name, entry.spent.episodes, children, *scores, lead])


if __name__ == "__main__":
    main()
