"""Runs a model worker's jobs on Ray actors, without assuming a shared disk."""

import contextlib
import logging
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import ray
from pydantic import BaseModel

from archive.concurrency import Check
from archive.errors import Stopped
from archive.records import Record
from model_ops.cluster import parcels
from model_ops.cluster.connection import CALLS_AT_ONCE, LOST, nodes, placed, quarter, result
from model_ops.cluster.node import OUT, WorkerNode
from model_ops.jobs import RequestRefused, Unload
from model_ops.process.worker import WorkerError

logger = logging.getLogger(__name__)

R = TypeVar("R", bound=BaseModel)
_BATCH = 48  # requests that one replica takes before the next is used
_TRIES = 3
# These are shares of a GPU. Two replicas cannot share one, and the other workers fit beside a
# replica.
_SERVING_SHARE, _OTHER_SHARE = 0.6, 0.2


def _moved(value: Any, move: Callable[[Path], Path]) -> Any:
    if isinstance(value, Record):
        return value.changed(**{name: _moved(part, move) for name, part in value})
    if isinstance(value, list):
        return [_moved(part, move) for part in value]
    return move(value) if isinstance(value, Path) else value


class _Replica:
    def __init__(self, module: str, gpu_share: float) -> None:
        self.actor = (
            ray.remote(WorkerNode)
            .options(
                num_cpus=quarter(min(nodes().values(), default=1)),
                num_gpus=gpu_share if ray.cluster_resources().get("GPU") else 0,
                scheduling_strategy="SPREAD",
                max_concurrency=CALLS_AT_ONCE,
            )
            .remote(module)
        )
        self.jobs = 0
        self._folder: Path | None = None
        self._sent: dict[Path, str] = {}
        self._sending = threading.Lock()

    def _path_on_node(self, path: Path, out: Path | None, check: Check) -> Path:
        with self._sending:
            self._folder = self._folder or Path(placed(self.actor, check))
            if path != out and path not in self._sent:
                self._send(path, check)
            return self._folder / (OUT if path == out else self._sent[path])

    def _send(self, folder: Path, check: Check) -> None:
        key = parcels.parcel_id(folder)
        if key not in self._sent.values():
            for name, at in parcels.pieces(parcels.listing(folder)):
                data = parcels.read_piece(folder, name, at)
                result(self.actor.write.remote(key, name, at, data), check)
            # The node drops the folders that the run has dropped.
            gone = {self._sent.pop(path) for path in list(self._sent) if not path.exists()}
            if not result(self.actor.seal.remote(key, [*gone - {*self._sent.values()}]), check):
                raise WorkerError(f"{folder} changed on its way to a node.")
        self._sent[folder] = key

    def _fetch(self, out: Path, check: Check) -> None:
        key, files = result(self.actor.made.remote(), check)
        for name, at in parcels.pieces(files):
            parcels.write_piece(out, name, at, result(self.actor.read.remote(name, at), check))
        result(self.actor.clear.remote(), check)
        if not parcels.arrived(out, key):
            raise WorkerError("A checkpoint changed on its way from a node.")

    def do(self, job: BaseModel, check: Check) -> Any:
        out = getattr(job, "out", None)
        sent = _moved(job, lambda path: self._path_on_node(path, out, check)).model_dump(
            mode="json"
        )
        status, body = result(self.actor.run.remote(type(job).__name__, sent), check)
        if status != "ok":
            raise RequestRefused(body) if status == "refused" else WorkerError(body)
        if out:
            self._fetch(out, check)
        return body


class RayWorker:
    """Implements the Worker protocol on one or more Ray actors."""

    def __init__(self, module: str, check: Check, *, replicated: bool = False) -> None:
        """Set up the worker. A replicated one spreads over the GPUs, or else nodes, under load."""
        self._module, self._check, self._replicated = module, check, replicated
        self._replicas: list[_Replica] = []
        self._lock, self._closed = threading.Lock(), False

    def most_replicas(self) -> int:
        places = int(ray.cluster_resources().get("GPU") or len(nodes())) if self._replicated else 1
        return max(places, 1)

    def start(self) -> _Replica:
        with self._lock:
            if self._closed:
                raise Stopped("the run is shutting down")
            roomy = [replica for replica in self._replicas if replica.jobs < _BATCH]
            if not roomy and len(self._replicas) < self.most_replicas():
                share = _SERVING_SHARE if self._replicated else _OTHER_SHARE
                roomy = [_Replica(self._module, share)]
                self._replicas += roomy
                logger.info("Started Ray replica %d of %s.", len(self._replicas), self._module)
            return roomy[0] if roomy else min(self._replicas, key=lambda replica: replica.jobs)

    def call(self, job: BaseModel, reply: type[R]) -> R:
        if isinstance(job, Unload):
            for replica in self._replicas[1:]:
                with contextlib.suppress(*LOST):
                    replica.do(job, self._check)
        return self._call(job, reply, self._check, alone=False)

    def call_alone(self, job: BaseModel, reply: type[R], check: Check) -> R:
        return self._call(job, reply, check, alone=True)

    def _call(self, job: BaseModel, reply: type[R], check: Check, alone: bool) -> R:
        for _ in range(_TRIES):
            replica = self.start()
            replica.jobs += 1
            try:
                return reply.model_validate(replica.do(job, check))
            except LOST:
                logger.info("A Ray replica of %s was lost during a job.", self._module)
                self._dismiss(replica)
            except ray.exceptions.RayTaskError as error:  # as when the node's disk is full
                raise WorkerError(f"A node failed: {error.cause}") from error
            except (RequestRefused, WorkerError):
                raise
            except BaseException:
                if alone:
                    self._dismiss(replica)
                raise
            finally:
                replica.jobs -= 1
        raise WorkerError(f"A job was lost with its node {_TRIES} times.")

    def _dismiss(self, replica: _Replica) -> None:
        with self._lock:
            self._replicas = [other for other in self._replicas if other is not replica]
        ray.wait([replica.actor.close.remote()], timeout=1)
        ray.kill(replica.actor)

    def close(self) -> None:
        self._closed = True
        for replica in self._replicas:
            self._dismiss(replica)
