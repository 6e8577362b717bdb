"""Makes checkpoints in a worker, verifies them, and keeps their files under the run folder."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from archive.episodes import Sampled
from archive.errors import AttemptFailed
from archive.ledger import Ledger
from archive.records import Checkpoint, MergeRecipe, Spend, Training
from archive.store import Store
from model_ops.jobs import Done, Merge, Probe, Probed, SftSettings, Train, Trained, Unload, Weights
from model_ops.weights import folder_id
from model_ops.worker import Worker

CHECKPOINT_FOLDER = "checkpoints"
# Mean gap in log-probability below which two models count as the same, in nats.
_SAME = 1e-5
# How far the server may be from the trainer, which on a GPU computes in bf16.
_ROUNDING = 0.05


def _gap(first: list[float], second: list[float]) -> float:
    return sum(abs(a - b) for a, b in zip(first, second, strict=True)) / len(first)


class Checkpoints:
    def __init__(
        self,
        store: Store,
        ledger: Ledger,
        run: Path,
        base: Weights,
        server: Worker,
        builder: Worker,
    ) -> None:
        self.base = base
        self._store, self._ledger, self._server, self._builder = store, ledger, server, builder
        self._folder = run.resolve() / CHECKPOINT_FOLDER

    def weights(self, checkpoint: Checkpoint | str) -> Weights:
        if isinstance(checkpoint, str):
            checkpoint = self._store.checkpoints[checkpoint]
        if checkpoint.kind == "base":
            return self.base
        files = self._folder / checkpoint.id
        if checkpoint.applies_to is None:
            return Weights(id=checkpoint.id, model=files)
        return Weights(
            id=checkpoint.id, model=self.weights(checkpoint.applies_to).model, adapter=files
        )

    def train(
        self,
        parent: str,
        sourced: list[tuple[str, Sampled]],  # each row with its episode's id
        settings: SftSettings,
        *,
        seed: int,
        max_seconds: float | None,
    ) -> Checkpoint:
        """Train a LoRA. A parent that is an adapter is trained further, so adapters never stack."""
        weights = self.weights(parent)
        episodes, rows = list(dict(sourced)), [row for _, row in sourced]
        before = self._probe(weights, rows[0])
        tokens = settings.epochs * sum(len(r.prompt_ids) + len(r.completion_ids) for r in rows)
        self._ledger.require(Spend(tokens=tokens))
        with self._building() as out:
            job = Train(
                parent=weights,
                rows=rows,
                settings=settings,
                seed=seed,
                max_seconds=max_seconds,
                out=out,
            )
            trained = self._builder.call(job, Trained)
            self._ledger.charge(Spend(tokens=trained.tokens))
            checkpoint = Checkpoint(
                id=self._keep(out),
                kind="adapter",
                parents=[parent],
                applies_to=self._store.checkpoints[parent].applies_to or parent,
                training=Training(episodes=episodes, rows=len(rows), losses=trained.losses),
            )
        served = self._probe(self.weights(checkpoint), rows[0])
        if _gap(served, before) < _SAME:
            raise AttemptFailed("The trained checkpoint is served exactly like its parent.")
        if _gap(served, trained.logprobs) > min(_ROUNDING, _gap(served, before)):
            raise AttemptFailed("The served checkpoint does not match the one that was trained.")
        return self._record(checkpoint)

    def merge(self, parents: list[str], recipe: MergeRecipe) -> Checkpoint:
        sources = [self.weights(parent) for parent in parents]
        # Any tokens serve to tell two sets of weights apart.
        row = Sampled(prompt_ids=list(range(10, 20)), completion_ids=list(range(20, 36)))
        before = [self._probe(weights, row) for weights in sources]
        with self._building() as out:
            self._builder.call(Merge(parents=sources, base=self.base, recipe=recipe, out=out), Done)
            checkpoint = Checkpoint(
                id=self._keep(out), kind="merge", parents=parents, recipe=recipe
            )
        served = self._probe(self.weights(checkpoint), row)
        if any(_gap(served, logprobs) < _SAME for logprobs in before):
            raise AttemptFailed("The merged checkpoint is served exactly like one of its parents.")
        return self._record(checkpoint)

    def _probe(self, weights: Weights, row: Sampled) -> list[float]:
        return self._server.call(Probe(weights=weights, row=row), Probed).logprobs

    @contextmanager
    def _building(self) -> Iterator[Path]:
        """Files get their final name only when whole, so a half-written checkpoint has no id."""
        self._server.call(Unload(), Done)
        scratch = self._folder / "building"
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir(parents=True)
        try:
            yield scratch / "out"
        finally:
            shutil.rmtree(scratch, ignore_errors=True)

    def _keep(self, out: Path) -> str:
        key = folder_id(out)
        if not (self._folder / key).exists():
            out.rename(self._folder / key)
        return key

    def _record(self, checkpoint: Checkpoint) -> Checkpoint:
        if known := self._store.checkpoints.get(checkpoint.id):
            return known
        self._store.checkpoints.put(checkpoint.id, checkpoint)
        return checkpoint
