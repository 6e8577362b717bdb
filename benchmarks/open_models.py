"""Runs the provider contract on a real checkpoint in the built-in server, and trains and merges it.

    python -m benchmarks.open_models ibm-granite/granite-4.0-350m --train
    python -m benchmarks.open_models HuggingFaceTB/SmolLM3-3B --thinking

Training makes two LoRAs, each on half of the example tickets' teams, and then merges them.
"""

import argparse
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import fmean

from archive.episodes import ModelCall, Task
from archive.records import MergeRecipe, RowSource
from benchmarks.planted.running import print_row
from coevo.running.engine import Engine, start_engine
from coevo.running.reading import read_campaign
from model_ops.jobs import ChatRequest, CrossEntropy, SftSettings
from tests.model_ops.contract import CAPITAL, CHECKS, asking

TICKETS = {
    "name": "table",
    "data": str(Path(__file__).parents[1] / "examples" / "tickets.csv"),
    "input": "text",
    "target": "team",
}
_THINKING_TOKENS = 400


class _BaseModel:
    """Sends every request to the campaign's first checkpoint, whatever name it is given."""

    def __init__(self, engine: Engine) -> None:
        self._policy = engine.policy

    def complete(self, _name: str, request: ChatRequest) -> ModelCall:
        return self._policy.gateway.complete(self._policy.start.id, request)


def _count_broken_promises(engine: Engine) -> int:
    broken = 0
    for check in CHECKS:
        started, result = time.monotonic(), "passed"
        try:
            check(_BaseModel(engine), engine.policy.facts.context_tokens)
        except AssertionError as error:
            broken, result = broken + 1, f"FAILED: {error}"
        print(f"{check.__name__}: {result} ({time.monotonic() - started:.0f} s)", flush=True)
    return broken


def _request(task: Task) -> ChatRequest:
    return asking(f"Which team handles this ticket?\n{task.prompt}", max_tokens=8)


def _trained(engine: Engine, tasks: list[Task]) -> str:
    checkpoints = engine.policy.checkpoints
    calls = [ModelCall(request=_request(task).model_dump(), text=task.answer) for task in tasks]
    rows = [(RowSource(episode="", step=0), checkpoints.tokenise(call)) for call in calls]
    settings = SftSettings(rehearsal=0, epochs=2)
    base = engine.policy.start.id
    return checkpoints.train(base, rows, CrossEntropy(), settings, seed=0, max_seconds=None).id


def _accuracy(engine: Engine, checkpoint: str) -> float:
    def is_right(task: Task) -> bool:
        return engine.policy.gateway.complete(checkpoint, _request(task)).text == task.answer

    with ThreadPoolExecutor(16) as pool:
        return fmean(pool.map(is_right, engine.inputs.splits.dev))


def _train_and_merge(engine: Engine) -> None:
    train = engine.inputs.splits.train
    first_teams = sorted({task.answer for task in train})[::2]
    halves = [[t for t in train if (t.answer in first_teams) == side] for side in (True, False)]
    siblings = [_trained(engine, half) for half in halves]
    recipe = MergeRecipe(method="linear", weights=[0.5, 0.5])
    checkpoints = {
        "base": engine.policy.start.id,
        "trained on half of the teams": siblings[0],
        "trained on the others": siblings[1],
        "their linear merge": engine.policy.checkpoints.merge(siblings, recipe).id,
    }
    print_row(["weights", f"right, of {len(engine.inputs.splits.dev)} dev tickets"], heading=True)
    for name, checkpoint in checkpoints.items():
        print_row([name, f"{_accuracy(engine, checkpoint):.1%}"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint")
    parser.add_argument("--train", action="store_true")
    parser.add_argument("--thinking", action="store_true", help="only show one reply with it on")
    options = parser.parse_args()
    policy = {"checkpoint": options.checkpoint, "thinking": options.thinking}
    source = {"suite": TICKETS, "policy": policy, "budget": {"minutes": 30}}
    _, campaign, inputs, _ = read_campaign(source)
    with (
        tempfile.TemporaryDirectory() as folder,
        start_engine(campaign, inputs, [], Path(folder), progress=False) as engine,
    ):
        if options.thinking:
            request = asking(CAPITAL, max_tokens=_THINKING_TOKENS)
            print(_BaseModel(engine).complete("policy", request).text)
            return
        broken = _count_broken_promises(engine)
        if options.train:
            _train_and_merge(engine)
    sys.exit(bool(broken))


if __name__ == "__main__":
    main()
