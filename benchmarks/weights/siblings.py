"""Does merging siblings beat training one checkpoint on all of their rows?

It starts from the first round of a finished run, and divides rows that this round had not seen
into some to train on and some to score. Scoring is teacher-forced: a row is right if each of its
tokens is the likeliest.
"""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path
from random import Random
from statistics import fmean

from archive.episodes import Sampled
from archive.records import MergeRecipe, RowSource
from benchmarks.planted.running import print_row
from coevo.running.engine import Engine, start_engine
from coevo.running.inputs import read_inputs
from coevo.settings.campaign import load_campaign
from model_ops.jobs import CrossEntropy, Probe, Probed, SftSettings

Row = tuple[RowSource, Sampled]


def _parent_and_unseen_rows(engine: Engine) -> tuple[str, list[Row]]:
    log, checkpoints = engine.runner.log, engine.runner.store.checkpoints.all()
    first, second, *_ = (one for one in checkpoints if one.training)
    seen = log.tasks_of(first.training.episodes)
    episodes = {row: log.get(row.episode) for row in second.training.rows}
    return first.id, [
        (row, engine.policy.checkpoints.tokenise(episode.steps[row.step]))
        for row, episode in episodes.items()
        if episode.task not in seen
    ]


def _children(engine: Engine, parent: str, rows: list[Row]) -> Iterator[tuple[str, str, float]]:
    """Yield each way of using the rows, with its checkpoint and the seconds that it took."""
    checkpoints, started = engine.policy.checkpoints, time.monotonic()

    def trained(on: list[Row]) -> str:
        on = Random(0).sample(on, len(on))
        settings = SftSettings(rehearsal=0)
        return checkpoints.train(parent, on, CrossEntropy(), settings, seed=0, max_seconds=None).id

    yield "one checkpoint", trained(rows), time.monotonic() - started
    by_answer = sorted(rows, key=lambda row: row[1].completion_ids)
    for name, ordered in (("random shards", rows), ("subsets", by_answer)):
        started, half = time.monotonic(), len(rows) // 2
        siblings = [trained(ordered[:half]), trained(ordered[half:])]
        training_s = time.monotonic() - started
        for recipe in (
            MergeRecipe(method="linear", weights=[0.5, 0.5]),
            MergeRecipe(method="dare_ties", weights=[0.6, 0.6], density=0.7, base=parent),
        ):
            started = time.monotonic()
            merged = checkpoints.merge(siblings, recipe).id
            yield f"{name}, {recipe.method}", merged, training_s + time.monotonic() - started


def _scores(engine: Engine, checkpoint: str, rows: list[Row]) -> list[str]:
    checkpoints = engine.policy.checkpoints
    jobs = (Probe(weights=checkpoints.weights(checkpoint), row=row) for _, row in rows)
    probed = [checkpoints._server.call(job, Probed) for job in jobs]
    right = fmean(one.logprobs == one.likeliest for one in probed)
    return [f"{100 * right:.1f}", f"{-fmean(sum(one.logprobs) for one in probed):.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("campaign", type=Path)
    parser.add_argument("run", type=Path, help="a copy of its run, since checkpoints are added")
    parser.add_argument("--rows", type=int, default=600, help="to train on")
    parser.add_argument("--scored", type=int, default=300)
    options = parser.parse_args()
    campaign = load_campaign(options.campaign)
    inputs = read_inputs(campaign)
    with (
        start_engine(campaign, inputs, [], options.run, progress=False, testing=True) as engine,
        engine.runner.ledger.lifting("seconds"),
    ):
        parent, rows = _parent_and_unseen_rows(engine)
        scored, rows = rows[: options.scored], rows[options.scored :][: options.rows]
        print_row(["weights", "seconds", "right", "loss of a row"], heading=True)
        for name, checkpoint, seconds in _children(engine, parent, rows):
            print_row([name, f"{seconds:.0f}", *_scores(engine, checkpoint, scored)])


if __name__ == "__main__":
    main()
