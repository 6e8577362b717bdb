"""Serving and training in bf16 against fp32 and against 0.1.0, on a run's own requests."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean
from typing import Any

from benchmarks.planted.running import print_row
from coevo.inspection.reader import Reader
from model_ops.checkpoints.hub import fetch_model
from model_ops.checkpoints.manager import CHECKPOINT_FOLDER

Json = dict[str, Any]


@dataclass(frozen=True)
class Version:
    """Holds a checkout's module names, and the fields that only its jobs have."""

    name: str
    checkout: Path
    client: str
    server: str
    builder: str
    weights: Json = field(default_factory=dict)
    training: Json = field(default_factory=lambda: {"settings": {}})

    def run(self, worker: str, types: list[str], warm_up: Json, jobs: list[Json]) -> Json:
        plan = {"client": self.client, "worker": worker, "types": types}
        output = subprocess.check_output(
            [sys.executable, "-P", Path(__file__).with_name("timed_jobs.py")],
            input=json.dumps(plan | {"warm_up": warm_up, "jobs": jobs}, default=str),
            cwd=self.checkout,
            env=os.environ | {"PYTHONPATH": str(self.checkout)},
            text=True,
        )
        return json.loads(output)

    def serve(self, weights: Json, requests: list[Json]) -> Json:
        jobs = [{"weights": weights | self.weights, "request": request} for request in requests]
        warm_up = jobs[0] | {"request": requests[0] | {"max_tokens": 1}}
        return self.run(self.server, ["Generate", "Generated"], warm_up, jobs)

    def train(self, base: Json, rows: list[Json]) -> Json:
        job = {"parent": base | self.weights, "seed": 0, "max_seconds": None} | self.training
        with tempfile.TemporaryDirectory() as folder:
            warm_up = job | {"rows": rows[:5], "out": Path(folder, "warm_up")}
            timed = job | {"rows": rows, "out": Path(folder, "timed")}
            return self.run(self.builder, ["Train", "Trained"], warm_up, [timed])


def _versions(release: Path | None) -> list[Version]:
    fp32 = Version(
        "fp32",
        Path(__file__).resolve().parents[2],
        "model_ops.process.worker",
        "model_ops.local.serving.server",
        "model_ops.local.training.builder",
        weights={"precision": "fp32"},
        training={"loss": {"method": "sft"}, "settings": {"epochs": 1, "rehearsal": 0}},
    )
    today = [fp32, replace(fp32, name="bf16", weights={"precision": "bf16"})]
    if release is None:
        return today
    modules = ("model_ops.worker", "model_ops.local.server", "model_ops.local.builder")
    return [Version("0.1.0", release.resolve(), *modules), *today]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="a run whose winner has a LoRA on the base model")
    parser.add_argument("--release", type=Path, help="a checkout of coevo 0.1.0")
    options = parser.parse_args()
    run = Reader(options.run)
    base = {"id": "base", "model": fetch_model(run.setup.campaign["policy"]["checkpoint"])}
    best = run.checkpoint("best").id
    winner = base | {"id": best, "adapter": run.path.resolve() / CHECKPOINT_FOLDER / best}
    calls = [call for episode in run.episodes("best", "dev") for call in episode.model_calls]
    requests = [call.request for call in calls]
    first: list[Json] = []
    columns = ["requests a second", "same replies", "rows trained a second", "mean loss"]
    print_row(["version", *columns], heading=True)
    for version in _versions(options.release):
        served = version.serve(winner, requests)
        first = first or served["replies"]
        same = sum(a["text"] == b["text"] for a, b in zip(served["replies"], first, strict=True))
        trained = version.train(base, [reply["sampled"] for reply in first])
        cells = [
            f"{len(requests) / served['seconds']:.2f}",
            f"{same} of {len(requests)}",
            f"{len(requests) / trained['seconds']:.2f}",
            f"{fmean(trained['replies'][0]['losses']):.3f}",
        ]
        print_row([version.name, *cells])


if __name__ == "__main__":
    main()
