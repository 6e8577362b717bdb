"""Makes checkpoints in a worker, verifies them, and keeps their files under the run folder."""

import logging
import shutil
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from pathlib import Path

from archive.concurrency import CancelToken
from archive.episodes import ModelCall, Sampled
from archive.errors import AttemptFailed, InputError
from archive.ledger import Ledger
from archive.records import Checkpoint, MergeRecipe, Precision, RowSource, Spend, Training
from archive.search_lock import waiting
from archive.store import Store
from model_ops.checkpoints import footprint
from model_ops.checkpoints.adapters import rank_of
from model_ops.checkpoints.device import Device
from model_ops.checkpoints.facts import count_parameters
from model_ops.checkpoints.model_files import folder_id, model_files
from model_ops.jobs import (
    AddUp,
    ChatRequest,
    DeviceMemory,
    Done,
    Inspect,
    Loss,
    MeasureMemory,
    Merge,
    Probe,
    Probed,
    SftSettings,
    Support,
    Tokenise,
    Train,
    Trained,
    Unload,
    Weights,
)
from model_ops.process.worker import Worker

logger = logging.getLogger(__name__)

CHECKPOINT_FOLDER = "checkpoints"
# These two folders are emptied without being checked, so their names are ones no user would choose.
SCRATCH, SERVING = ".coevo-building", ".coevo-serving"
_KEPT_MERGES = 3
# Ranks add up in a sum of adapters, so they would grow without bound over merges of merges.
_HIGHEST_RANK = 256
# Full weights that a run has made are loaded in fp32. What they learned is small beside the weights
# themselves, and bf16 would round much of it away.
OWN_WEIGHTS_PRECISION: Precision = "fp32"
# Two models count as the same below this mean gap in log-probability, in nats.
_SAME = 1e-5
# The served model may differ from the trainer's by this much, since either may compute in bf16.
_ROUNDING = 0.05


def _gap(first: list[float], second: list[float]) -> float:
    return sum(abs(a - b) for a, b in zip(first, second, strict=True)) / len(first)


def _verify_training(
    served: list[float], before: list[float], trained: Trained, loss: Loss
) -> None:
    """Raise AttemptFailed unless the served log-probabilities are those of the trained weights."""
    if _gap(served, before) < _SAME:
        raise AttemptFailed("The trained checkpoint is served exactly like its parent.")
    leeway = _ROUNDING if loss.takes_small_steps else min(_ROUNDING, _gap(served, before))
    if _gap(served, trained.logprobs) > leeway:
        raise AttemptFailed("The served checkpoint does not match the one that was trained.")


def _is_as_written(files: Path) -> bool:
    """Return whether a checkpoint's folder holds what coevo put there, and nothing else."""
    if files.is_symlink() or not files.is_dir():
        return False
    return set(files.iterdir()) == model_files(files) and folder_id(files) == files.name


class Checkpoints:
    """Trains, merges, rebuilds and cleans up a run's checkpoints."""

    def __init__(
        self,
        store: Store,
        ledger: Ledger,
        cancel: CancelToken,
        run: Path,
        base: Weights,
        server: Worker,
        builder: Worker,
    ) -> None:
        self.base, self._cancel = base, cancel
        self.shared_device: Device | None = None  # set if episodes have to pause during a build
        self._scratch_lock = threading.RLock()
        self._build_token = CancelToken()  # set while a build that an attempt waits for is running
        self._store, self._ledger, self._server, self._builder = store, ledger, server, builder
        self.unloaded_for_builds = [server]  # the workers whose memory a build may need
        self._parameters = count_parameters(base.model)
        self._folder = run.resolve() / CHECKPOINT_FOLDER
        # Checkpoints made by this process, even if they failed a check.
        self._made: set[str] = set()
        self.support = cache(lambda: builder.call(Inspect(model=base.model), Support))
        self._training_device = cache(lambda: builder.call(MeasureMemory(), DeviceMemory))

    def weights(self, checkpoint: Checkpoint | str) -> Weights:
        """Return where a checkpoint's files belong. Use `restored` to be sure that they exist."""
        if isinstance(checkpoint, str):
            checkpoint = self._store.checkpoints[checkpoint]
        if checkpoint.kind == "base":
            return self.base
        files = self._folder / checkpoint.id
        if checkpoint.applies_to is None:
            return self.base.changed(id=checkpoint.id, model=files, precision=OWN_WEIGHTS_PRECISION)
        return self.weights(checkpoint.applies_to).changed(id=checkpoint.id, adapter=files)

    def adds_adapters(self, parents: list[str]) -> bool:
        """Return whether these can be merged only by summing their LoRAs, as `linear` does."""
        return self._share_a_model(parents) and not self._can_merge_in_full()

    def _share_a_model(self, keys: list[str]) -> bool:
        return len({self.weights(key).model for key in keys}) == 1

    def _can_merge_in_full(self) -> bool:
        need = footprint.to_merge_in_full(self._parameters, adapters=0)
        return self.support().known_to_mergekit and not need.why_never(self._training_device())

    def prepare(self, key: str) -> None:
        """Make the checkpoint ready to be scored."""
        self.restored(key)

    def disk_needed(self, settings: SftSettings, *, merges: bool) -> float:
        """Return the bytes for a round of training, for the merges that are kept, and one more."""
        needed = self._to_train(self.base, settings).disk
        if merges and self._can_merge_in_full():
            needed += _KEPT_MERGES * footprint.to_merge_in_full(self._parameters, adapters=0).disk
            needed += footprint.to_merge_in_full(self._parameters, adapters=2).disk
        return needed

    def check_servable(self) -> None:
        """Raise InputError if the model's weights can never fit on the device."""
        need = footprint.to_serve(self._parameters, self.base.precision)
        if reason := need.why_never(self._server.call(MeasureMemory(), DeviceMemory)):
            raise InputError(reason)

    def check_training_fits(self, settings: SftSettings) -> None:
        """Raise InputError if training with these settings can never fit on the device."""
        if reason := self._to_train(self.base, settings).why_never(self._training_device()):
            raise InputError(reason)

    def _to_train(self, parent: Weights, settings: SftSettings) -> footprint.Need:
        return footprint.to_train(self._parameters, parent.precision, full=settings.full)

    def train(
        self,
        parent: str,
        sourced: list[tuple[RowSource, Sampled]],
        loss: Loss,
        settings: SftSettings,
        *,
        seed: int,
        max_seconds: float | None,
    ) -> Checkpoint:
        """Train the parent on the rows. An adapter is trained further, so adapters never stack."""
        with self._one_build():
            return self._train(parent, sourced, loss, settings, seed, max_seconds)

    def merge(self, parents: list[str], recipe: MergeRecipe) -> Checkpoint:
        """Merge the parents, and check that the result is served differently from each."""
        with self._one_build():
            return self._merge(parents, recipe)

    @contextmanager
    def _one_build(self) -> Iterator[None]:
        """Take what a build needs for itself, and let the other attempts go on meanwhile."""
        device = self.shared_device
        with (
            waiting() as token,
            device.alone(token.check) if device else nullcontext(),
            self._scratch_lock,
        ):
            self._build_token = token
            try:
                yield
            finally:
                self._build_token = CancelToken()

    def _check(self) -> None:
        self._cancel.check()
        self._build_token.check()

    def _train(
        self,
        parent: str,
        sourced: list[tuple[RowSource, Sampled]],
        loss: Loss,
        settings: SftSettings,
        seed: int,
        max_seconds: float | None,
    ) -> Checkpoint:
        weights = self.restored(parent)
        sources, rows = [source for source, _ in sourced], [row for _, row in sourced]
        before = self._probe(weights, rows[0])
        epoch = sum(len(row.prompt_ids) + len(row.completion_ids) for row in rows)
        tokens = (settings.epochs or 1) * epoch
        with self._building(self._to_train(weights, settings)) as out:
            job = Train(
                parent=weights,
                rows=rows,
                loss=loss,
                settings=settings,
                seed=seed,
                max_seconds=max_seconds,
                out=out,
            )
            hold = self._ledger.reserve(Spend(tokens=tokens), Spend(tokens=tokens), self._check)
            logger.info(
                "Training checkpoint %s with %s on %d rows.", parent, loss.method, len(rows)
            )
            try:
                trained = self._builder.call_alone(job, Trained, self._check)
                self._ledger.settle(hold, Spend(tokens=trained.tokens))
            finally:
                self._ledger.abandon(hold)
            checkpoint = Checkpoint(
                id=self._keep(out),
                kind="full" if settings.full else "adapter",
                parents=[parent],
                applies_to=None if settings.full else self._full(parent).id,
                training=Training(
                    method=loss.method,
                    rows=sources[: trained.rows],
                    losses=trained.losses,
                    settings=trained.settings,
                    seconds_per_token=trained.seconds_per_token,
                ),
            )
        _verify_training(self._probe(self.weights(checkpoint), rows[0]), before, trained, loss)
        logger.info(
            "Trained checkpoint %s from %s, in %d steps on %d tokens.",
            checkpoint.id,
            parent,
            len(trained.losses),
            trained.tokens,
        )
        return self._record(checkpoint)

    def _merge(self, parents: list[str], recipe: MergeRecipe) -> Checkpoint:
        # Any tokens will do for telling two sets of weights apart.
        row = Sampled(prompt_ids=list(range(10, 20)), completion_ids=list(range(20, 36)))
        before = [self._probe(self.restored(parent), row) for parent in parents]
        if self._is_a_small_sum(parents, recipe) or self.adds_adapters(parents):
            key, applies_to = self._added_up(parents, recipe), self._full(parents[0]).id
        else:
            key, applies_to = self._merged(parents, recipe), None
        checkpoint = Checkpoint(
            id=key, kind="merge", parents=parents, applies_to=applies_to, recipe=recipe
        )
        served = self._probe(self.weights(checkpoint), row)
        if any(_gap(served, logprobs) < _SAME for logprobs in before):
            raise AttemptFailed("The merged checkpoint is served exactly like one of its parents.")
        logger.info("Merged %s into checkpoint %s (%s).", " and ".join(parents), key, recipe.method)
        return self._record(checkpoint)

    def _is_a_small_sum(self, parents: list[str], recipe: MergeRecipe) -> bool:
        """Return whether the merge is exactly an adapter, and one of a modest rank."""
        adapters = filter(None, (self.weights(parent).adapter for parent in parents))
        is_a_sum = recipe.method == "linear" and self._share_a_model(parents)
        return is_a_sum and sum(map(rank_of, adapters)) <= _HIGHEST_RANK

    def _full(self, key: str) -> Checkpoint:
        """Return the checkpoint that holds this one's full weights, which may be itself."""
        return self._store.checkpoints[self._store.checkpoints[key].applies_to or key]

    def _added_up(self, parents: list[str], recipe: MergeRecipe) -> str:
        shares = {
            adapter: weight / sum(recipe.weights)
            for parent, weight in zip(parents, recipe.weights, strict=True)
            if (adapter := self.weights(parent).adapter)
        }
        need = footprint.to_add_adapters(self._parameters, self.weights(parents[0]).precision)
        with self._building(need) as out:
            job = AddUp(adapters=list(shares), shares=list(shares.values()), out=out)
            self._builder.call_alone(job, Done, self._check)
            return self._keep(out)

    def _merged(self, parents: list[str], recipe: MergeRecipe) -> str:
        sources = [self.restored(parent) for parent in parents]
        base = self.restored(recipe.base) if recipe.base else self.base
        adapters = {weights.id for weights in (*sources, base) if weights.adapter}
        with self._building(footprint.to_merge_in_full(self._parameters, len(adapters))) as out:
            job = Merge(parents=sources, base=base, recipe=recipe, out=out)
            self._builder.call_alone(job, Done, self._check)
            return self._keep(out)

    def restored(self, key: str) -> Weights:
        """Return the checkpoint's weights, first rebuilding a dropped merge from its recipe."""
        full = self._full(key)
        if full.recipe and not (self._folder / full.id).exists():
            with self._scratch_lock:
                is_back = (self._folder / full.id).exists()  # Another thread may have rebuilt it.
                rebuilt = full.id if is_back else self._merged(full.parents, full.recipe)
            if rebuilt != full.id:
                raise AttemptFailed(
                    f"Merge {full.id} came out differently when it was rebuilt, as it may on "
                    "other hardware or with other libraries."
                )
            logger.info("Rebuilt the dropped merge %s from its recipe.", full.id)
        return self.weights(key)

    def keep_only(self, wanted: Iterable[str]) -> None:
        """Drop the merges that `wanted` does not need, and checkpoints that failed their checks.

        Any other folder may be the user's, and so may one whose files have been changed.
        """
        if self._scratch_lock.acquire(blocking=False):  # After a build, there is a later chance.
            try:
                self._drop_all_but(wanted)
            finally:
                self._scratch_lock.release()

    def _drop_all_but(self, wanted: Iterable[str]) -> None:
        stored = {checkpoint.id: checkpoint for checkpoint in self._store.checkpoints.all()}
        needed = {self._full(key).id for key in wanted}
        unneeded = {
            key for key, candidate in stored.items() if candidate.droppable and key not in needed
        }
        for key in unneeded | (self._made - stored.keys()):
            files = self._folder / key
            if _is_as_written(files):
                shutil.rmtree(self._folder / SCRATCH, ignore_errors=True)
                files.rename(self._folder / SCRATCH)  # so that a kill cannot leave half of it
                reason = "its recipe can rebuild it" if key in stored else "it failed its checks"
                logger.info("Dropped the files of checkpoint %s, because %s.", key, reason)
        shutil.rmtree(self._folder / SCRATCH, ignore_errors=True)

    def tokenise(self, call: ModelCall) -> Sampled:
        """Return the tokens that the policy would read and write, if it gave this call's reply."""
        job = Tokenise(
            model=self.base.model,
            request=ChatRequest.model_validate(call.request),
            text=call.text,
            tool_calls=call.tool_calls,
            template_mode=self.base.template_mode,
        )
        return self._server.call(job, Sampled)

    def _probe(self, weights: Weights, row: Sampled) -> list[float]:
        return self._server.call(Probe(weights=weights, row=row), Probed).logprobs

    @contextmanager
    def _building(self, need: footprint.Need) -> Iterator[Path]:
        """Yield a scratch path to build in, so that a half-written checkpoint never gets an id."""
        for worker in self.unloaded_for_builds:
            worker.call(Unload(), Done)
        scratch = self._folder / SCRATCH
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir(parents=True)
        device = self._builder.call_alone(MeasureMemory(), DeviceMemory, self._check)
        if reason := need.why_not_now(device, shutil.disk_usage(scratch).free):
            raise AttemptFailed(reason)
        try:
            yield scratch / "out"
        finally:
            shutil.rmtree(scratch, ignore_errors=True)

    def _keep(self, out: Path) -> str:
        key = folder_id(out)
        if not (self._folder / key).exists():
            out.rename(self._folder / key)
            self._made.add(key)
        return key

    def _record(self, checkpoint: Checkpoint) -> Checkpoint:
        if known := self._store.checkpoints.get(checkpoint.id):
            return known
        self._store.checkpoints.put(checkpoint.id, checkpoint)
        return checkpoint
