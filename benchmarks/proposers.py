"""The `agent` or the `llm` proposer on word problems, which code alone cannot solve.

The policy is a real local model. The proposer's requests go to a relay (see relay.py), so whoever
answers them sees the briefs and the tools' results, and nothing else.
"""

import argparse
import json
import os
from pathlib import Path

import coevo
from benchmarks.planted.running import print_row
from benchmarks.relay import Relay
from benchmarks.weights.sets import svamp
from coevo.text import gain_with_interval, percent

_CAMPAIGN = """\
seed = {seed}

[suite]
{suite}
dev_size = 60
test_size = 150

[policy]
checkpoint = "ibm-granite/granite-4.0-350m"

[proposer]
kind = "{kind}"
model = "openai/relay"
api_base = "{url}"
timeout_s = 1800
goals = "The model has to do the reasoning. Code may only prompt it, parse and calculate."

[harness]
seeds = ["template:direct"]
max_tokens = 200

[search]
operators = ["mutate", "crossover"]
parallel = 1

[budget]
episodes = 700
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["agent", "llm"])
    parser.add_argument("--relay", type=Path, required=True, help="the folder for its requests")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path("runs/proposers"))
    arguments = parser.parse_args()
    folder = arguments.out.resolve() / arguments.kind
    folder.mkdir(parents=True, exist_ok=True)
    suite = svamp(Path(os.environ.get("COEVO_DATA", "data")), folder, arguments.seed)
    lines = "\n".join(f"{key} = {json.dumps(value)}" for key, value in suite.items())
    with Relay(arguments.relay) as relay:
        values = {"seed": arguments.seed, "kind": arguments.kind, "suite": lines, "url": relay.url}
        (folder / "campaign.toml").write_text(_CAMPAIGN.format(**values))
        try:
            report = coevo.run(folder / "campaign.toml", folder / "run").report()
        finally:
            (arguments.relay / "done").touch()
    assert report.test and report.best
    columns = ["proposer", "proposals", "its tokens", "episodes", "seed", "winner", "gain"]
    print_row([*columns, "tokens a task"], heading=True)
    cells = report.test.cells
    print_row(
        [
            arguments.kind,
            sum(report.proposer.outcomes.values()),
            f"{report.proposer.tokens:,}",
            report.spent.episodes,
            percent(cells.baseline.value),
            percent(cells.both.value),
            gain_with_interval(report.test.gain),
            f"{report.best.tokens_per_task:,.0f}",
        ]
    )


if __name__ == "__main__":
    main()
