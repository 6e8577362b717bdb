"""Schedules the inference worker's jobs: one checkpoint at a time, batching waiting requests."""

from collections import OrderedDict
from typing import Protocol

from pydantic import BaseModel

from archive.records import content_id
from model_ops.jobs import Done, Generate, Generated, Probe, Unload, Weights
from model_ops.local.loading import release_memory, release_mps_cache
from model_ops.local.logprobs import probe
from model_ops.local.packing import is_packed
from model_ops.local.serving.batch import Batch, context_length
from model_ops.local.serving.chat import ChatFormat
from model_ops.local.serving.sequence import Sequence
from model_ops.local.serving.served import ServedModel
from model_ops.local.serving.unbatched import Unbatched

_REMEMBERED_REPLIES = 5000


class Caller(Protocol):
    """Holds a job, and receives its reply or its error."""

    @property
    def job(self) -> BaseModel: ...

    def answer(self, reply: BaseModel) -> None: ...

    def fail(self, error: Exception) -> None: ...


def _reply_key(job: Generate) -> str:
    unused = None if job.request.temperature else {"seed"}
    return content_id(job.weights.id, job.request.model_dump(mode="json", exclude=unused))


class _Loaded:
    def __init__(self, weights: Weights) -> None:
        self.served = ServedModel(weights.model, weights.precision)
        self.chat = ChatFormat(weights.model, self.served.model)
        self.switch(weights)

    def switch(self, weights: Weights) -> None:
        self.served.switch(weights)
        model = self.served.model
        # The old pool is dropped first, since the new one is sized from the memory that is free.
        self.batch: Batch | Unbatched = Unbatched(model)
        if is_packed(model):
            self.batch = Batch(model)


class Scheduler:
    """Queues jobs, loads the checkpoint that each needs, and steps the running batch."""

    def __init__(self) -> None:
        self._loaded: _Loaded | None = None
        self._waiting: list[Caller] = []
        self._next: Sequence | None = None  # the first waiting job's sequence, once it is tokenised
        self._running: dict[Sequence, tuple[Caller, str]] = {}
        # A child harness often repeats its parent's requests, and those have the same reply.
        self._replies: OrderedDict[str, Generated] = OrderedDict()

    @property
    def busy(self) -> bool:
        return bool(self._waiting or self._running)

    def submit(self, caller: Caller) -> None:
        if isinstance(caller.job, Generate) and (key := _reply_key(caller.job)) in self._replies:
            self._replies.move_to_end(key)
            caller.answer(self._replies[key])
        else:
            self._waiting.append(caller)

    def step(self) -> None:
        while self._waiting:
            try:
                if not self._start(self._waiting[0]):
                    break
            except Exception as error:  # Only the caller whose job it was gets the error.
                self._waiting[0].fail(error)
            self._waiting.pop(0)
            self._next = None
        if self._running:
            self._advance()

    def _start(self, caller: Caller) -> bool:
        """Do or begin the job. Return False if it has to wait for the running sequences."""
        job = caller.job
        if isinstance(job, Unload):
            if self._running:
                return False
            self._unload()
            caller.answer(Done())
            return True
        assert isinstance(job, Generate | Probe)
        loaded = self._serve(job.weights)
        if loaded is None:
            return False
        model = loaded.served.model
        if isinstance(job, Probe):
            caller.answer(probe(model, job.row))
            return True
        self._next = self._next or Sequence(job.request, loaded.chat, context_length(model))
        if not loaded.batch.admit(self._next):
            return False
        self._running[self._next] = caller, _reply_key(job)
        return True

    def _serve(self, weights: Weights) -> _Loaded | None:
        if self._loaded and self._loaded.served.id == weights.id:
            return self._loaded
        if self._running:
            return None
        if self._loaded and self._loaded.served.folder == weights.model:
            self._loaded.switch(weights)
        else:
            self._unload()
            self._loaded = _Loaded(weights)
        return self._loaded

    def _unload(self) -> None:
        self._loaded = self._next = None
        release_memory()

    def _advance(self) -> None:
        assert self._loaded is not None
        try:
            finished = self._loaded.batch.step()
        except Exception as error:  # The cache may now be half-written, so every running job fails.
            for caller, _ in self._running.values():
                caller.fail(error)
            self._running.clear()
            self._unload()
            return
        for sequence in finished:
            caller, key = self._running.pop(sequence)
            self._replies[key] = sequence.result(self._loaded.served.id)
            caller.answer(self._replies[key])
            if len(self._replies) > _REMEMBERED_REPLIES:
                self._replies.popitem(last=False)
        if finished:
            release_mps_cache()
