"""Serving and training in bf16 against fp32, on the requests of a run's winner."""

import argparse
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from archive.episodes import Sampled
from benchmarks.planted.running import print_row
from coevo.inspection.reader import Reader
from model_ops.checkpoints.hub import fetch_model
from model_ops.checkpoints.manager import CHECKPOINT_FOLDER
from model_ops.jobs import (
    ChatRequest,
    ChoosePrecision,
    CrossEntropy,
    Fastest,
    Generate,
    Generated,
    SftSettings,
    Train,
    Trained,
    Weights,
)
from model_ops.process.worker import LocalWorker

_AT_ONCE = 48


def _serve(
    log: Path, weights: Weights, requests: list[ChatRequest]
) -> tuple[float, list[Generated]]:
    with closing(LocalWorker("model_ops.local.serving.server", log)) as server:

        def answer(request: ChatRequest) -> Generated:
            return server.call(Generate(weights=weights, request=request), Generated)

        answer(requests[0].changed(max_tokens=1))  # This loads the model.
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            started = time.perf_counter()
            replies = list(pool.map(answer, requests))
            return len(requests) / (time.perf_counter() - started), replies


def _train(log: Path, base: Weights, rows: list[Sampled]) -> Trained:
    job = Train(
        parent=base,
        rows=rows,
        loss=CrossEntropy(),
        settings=SftSettings(rehearsal=0),
        seed=0,
        max_seconds=None,
        out=log.parent / str(base.precision) / "out",
    )
    with closing(LocalWorker("model_ops.local.training.builder", log)) as builder:
        return builder.call(job, Trained)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="a run whose winner has a LoRA on the base model")
    run = Reader(parser.parse_args().run)
    model, adapter = fetch_model(run.setup.campaign["policy"]["checkpoint"]), run.checkpoint("best")
    files = run.path.resolve() / CHECKPOINT_FOLDER / adapter.id
    calls = [call for episode in run.episodes("best", "dev") for call in episode.model_calls]
    requests, in_fp32 = [ChatRequest.model_validate(call.request) for call in calls], []
    columns = ["requests/s", "same replies", "training tokens/s", "mean loss"]
    print_row(["precision", *columns], heading=True)
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log")
        for precision in ("fp32", "bf16"):
            winner = Weights(id=adapter.id, model=model, adapter=files, precision=precision)
            rate, replies = _serve(log, winner, requests)
            in_fp32 = in_fp32 or replies
            same = sum(a.text == b.text for a, b in zip(replies, in_fp32, strict=True))
            trained = _train(log, winner.changed(adapter=None), [one.sampled for one in in_fp32])
            speed, loss = 1 / trained.seconds_per_token, sum(trained.losses) / len(trained.losses)
            cells = [f"{rate:.2f}", f"{same} of {len(replies)}", f"{speed:.0f}", f"{loss:.3f}"]
            print_row([precision, *cells])
        with closing(LocalWorker("model_ops.local.serving.server", log)) as server:
            chosen = server.call(ChoosePrecision(model=model), Fastest).precision
    print(f"\nOn this machine, a new run would use {chosen}.")


if __name__ == "__main__":
    main()
