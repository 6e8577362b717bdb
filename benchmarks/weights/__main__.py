"""Does evolving the harness and the weights together pay? With the real small model.

Each arm gets the same minutes on the same splits. Its winner, fixed on dev, is then scored off the
clock. Run it again to continue it.
"""

import argparse
import json
from pathlib import Path
from statistics import fmean
from typing import Any

import coevo
from archive.episodes import Task
from archive.store import leader
from benchmarks.planted.running import print_row
from benchmarks.weights.plain_lora import train_plain_lora
from benchmarks.weights.sets import SETS, SPARE_FILE
from coevo.running.engine import start_engine
from coevo.running.inputs import read_inputs
from coevo.settings.campaign import Campaign, load_campaign
from evaluators.holdout.off_task import compare_off_task
from evaluators.stats import difference_interval

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ARMS: dict[str, dict[str, Any]] = {
    "coevo": {},
    "harness_only": {"search": {"operators": ["mutate", "crossover"]}},
    "plain_lora": {},
    "no_select_or_merge": {"search": {"operators": ["mutate", "crossover", "sft", "flywheel"]}},
    "own_replies_only": {"sft": {"sources": ["own"]}},
}


def _write_campaign(folder: Path, arm: str, seed: int, options: argparse.Namespace) -> Path:
    sections = {
        "suite": SETS[options.set](options.data.resolve(), folder.resolve(), seed),
        "policy": {"checkpoint": options.model},
        "harness": {"seeds": [str(path.resolve()) for path in options.harness]},
        "budget": {"minutes": options.minutes},
    }
    lines = [f"seed = {seed}"]
    for name, keys in (sections | ARMS[arm]).items():
        lines += [f"\n[{name}]", *(f"{key} = {json.dumps(value)}" for key, value in keys.items())]
    (folder / f"{arm}.toml").write_text("\n".join(lines) + "\n")
    return folder / f"{arm}.toml"


def _spare_tasks(campaign: Campaign, folder: Path) -> list[Task]:
    suite = campaign.suite.changed(test=[folder.resolve() / SPARE_FILE])
    return read_inputs(campaign.changed(suite=suite)).splits.test


def _run_and_score(file: Path, run: Path, arm: str, options: argparse.Namespace) -> dict[str, Any]:
    searches = arm != "plain_lora"
    if searches:
        coevo.run(file, run, test=False, progress=options.progress)
    campaign = load_campaign(file)
    inputs = read_inputs(campaign)
    with start_engine(campaign, inputs, [], run, progress=False, testing=True) as engine:
        runner, base = engine.runner, engine.policy.start
        seconds = runner.ledger.spent.seconds if searches else 60 * options.minutes
        runner.store.checkpoints.put(base.id, base)
        if searches:
            winner = leader(runner.store.attempts.all()).child
        else:
            winner = train_plain_lora(engine, options.minutes, options.learning_rate)
        spare = options.split == "spare"
        split = "test" if spare else options.split
        tasks = _spare_tasks(campaign, file.parent) if spare else inputs.splits.by_name[split]
        runner.log.add_tasks(split, tasks)
        with runner.ledger.lifting("seconds"):
            episodes = runner.run(winner, tasks, split)
            untrained = winner.changed(checkpoint=base.id)
            without = runner.run(untrained, tasks, split) if arm == "own_replies_only" else []
            general = compare_off_task(engine.policy.gateway, base.id, winner.checkpoint)
    return {
        "minutes": seconds / 60,
        "trained": winner.checkpoint != base.id,
        "general": general.winner,
        "scores": [episode.score or 0.0 for episode in episodes],
        "untrained": [episode.score or 0.0 for episode in without],
        "groups": [task.group for task in tasks],
    }


def measure(arm: str, seed: int, options: argparse.Namespace) -> dict[str, Any]:
    folder = options.out / f"{options.set}-{seed}"
    name = f"{arm}-{options.learning_rate}" if arm == "plain_lora" else arm
    result = folder / f"{name}.{options.split}.json"
    if not result.exists():
        folder.mkdir(parents=True, exist_ok=True)
        file = _write_campaign(folder, arm, seed, options)
        result.write_text(json.dumps(_run_and_score(file, folder / name, arm, options)))
    return json.loads(result.read_text())


def _against(ours: list[dict[str, Any]], theirs: list[dict[str, Any]]) -> str:
    """The interval is over the tasks. It leaves out how much one run differs from the next."""
    gaps, groups = [], []
    for one, other in zip(ours, theirs, strict=True):
        gaps += [a - b for a, b in zip(one["scores"], other["scores"], strict=True)]
        groups += one["groups"]
    gap = difference_interval(gaps, groups)
    return f"{100 * fmean(gaps):+.1f} ({100 * gap.low:+.1f} to {100 * gap.high:+.1f})"


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", choices=list(SETS))
    parser.add_argument("--data", type=Path, default=Path("examples/data"))
    parser.add_argument("--out", type=Path, default=Path("runs/weights"))
    parser.add_argument("--seeds", type=int, nargs="+", default=[101])
    parser.add_argument("--arms", nargs="+", choices=list(ARMS), default=list(ARMS)[:3])
    parser.add_argument("--minutes", type=float, default=15.0)
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--harness", type=Path, nargs="*", default=[], help="the seed harnesses")
    parser.add_argument("--learning-rate", type=float, help="for the plain LoRA")
    parser.add_argument("--split", choices=["dev", "spare", "test"], default="test")
    parser.add_argument("--progress", action="store_true")
    return parser.parse_args()


def main() -> None:
    options = _options()
    found: dict[str, list[dict[str, Any]]] = {arm: [] for arm in options.arms}
    for seed in options.seeds:
        for arm in options.arms:
            found[arm].append(measure(arm, seed, options))
            print(f"seed {seed}, {arm}: {100 * fmean(found[arm][-1]['scores']):.1f}", flush=True)
    first = options.arms[0]
    print_row(["arm", "scores", "mean", f"against {first}", "general", "minutes"], heading=True)
    for arm, runs in found.items():
        scores = [100 * fmean(one["scores"]) for one in runs]
        cells = [
            ", ".join(f"{score:.1f}" for score in scores),
            f"{fmean(scores):.1f}",
            _against(runs, found[first]) if arm != first else "",
            f"{100 * fmean(one['general'] for one in runs):.1f}",
            f"{fmean(one['minutes'] for one in runs):.1f}",
        ]
        print_row([arm, *cells])
    if runs := found.get("own_replies_only"):
        untrained = [one | {"scores": one["untrained"]} for one in runs]
        print(f"\nIts weights add {_against(runs, untrained)} to the own_replies_only harness.")


if __name__ == "__main__":
    main()
