"""Runs sandboxes on the nodes of a Ray cluster. The broker, scorer and store stay in the engine."""

import contextlib
import itertools
import json
import logging
import shutil
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from archive.clock import active_time
from archive.concurrency import POLL_S, Check
from archive.errors import InputError, Stopped
from evaluators.sandbox.confine import missing_isolation
from evaluators.sandbox.mounts import MOUNTS_FOLDER, files_in
from evaluators.sandbox.pool import Allowances, Confined, Sandbox, SandboxLost
from model_ops.cluster import parcels
from model_ops.cluster.connection import CALLS_AT_ONCE, LOST, node_scratch, nodes, quarter, result

logger = logging.getLogger(__name__)

_REFRESH_NODES_S = 5
_WAITING_S = 180  # how long to wait for a first usable node
_FAULTS = (TimeoutError, EOFError, OSError, RecursionError, ValueError)


class EpisodeNode:
    """Runs one node's sandbox as a Ray actor. A harness's messages leave it only as JSON."""

    def __init__(
        self, memory_mb: int, modules: Sequence[str], hidden: Sequence[Path], allowed: Allowances
    ) -> None:
        self._folder = node_scratch()
        self._mounts = self._folder / MOUNTS_FOLDER
        self._mounts.mkdir()
        log, allowed = self._folder / "workers.log", allowed.changed(mounts=self._mounts)
        self._sandbox = Sandbox(memory_mb, log, modules, hidden, allowed)
        self._open: dict[int, tuple[contextlib.ExitStack, Confined]] = {}

    def write(self, name: str, offset: int, data: bytes) -> None:
        parcels.write_piece(self._mounts, name, offset, data)

    def ready(self) -> str | None:
        with self._sandbox.episode():
            return missing_isolation()

    def begin(self, number: int) -> None:
        stack = contextlib.ExitStack()
        self._open[number] = stack, stack.enter_context(self._sandbox.episode())

    def send(self, number: int, text: str, timeout_s: float) -> None:
        if opened := self._open.get(number):
            opened[1].send(json.loads(text), timeout_s)

    def receive(self, number: int, timeout_s: float) -> tuple[int | None, str]:
        try:
            return None, json.dumps(self._open[number][1].receive(timeout_s, lambda: None))
        except _FAULTS as error:
            return [isinstance(error, kind) for kind in _FAULTS].index(True), str(error)

    def end(self, number: int) -> tuple[str | None, bool]:
        stack, process = self._open.pop(number)
        stack.close()
        return process.excess, process.tried_to_connect

    def close(self) -> None:
        self._sandbox.close()
        shutil.rmtree(self._folder, ignore_errors=True)


@dataclass(eq=False)
class _Host:
    actor: Any
    cpus: float
    starting: Any  # the answer to `ready`, until it has come
    episodes: int = 0


@dataclass
class _Remote:
    host: _Host
    number: int
    excess: str | None = None
    tried_to_connect: bool = False

    def send(self, message: Any, timeout_s: float) -> None:
        self.host.actor.send.remote(self.number, json.dumps(message), timeout_s)

    def receive(self, timeout_s: float, check: Check) -> Any:
        fault, text = _answer(self.host.actor.receive.remote(self.number, timeout_s), check)
        if fault is not None:
            raise _FAULTS[fault](text)
        return json.loads(text)


def _answer(reference: Any, check: Check) -> Any:
    """Wait for a node's reply, with no timeout of its own.

    Only the node times a harness out, so a silent node is never counted as the harness's fault.
    """
    try:
        return result(reference, check)
    except (*LOST, ray.exceptions.RayTaskError) as error:
        raise SandboxLost from error


class RaySandbox:
    """Sends each episode to the least busy node of the cluster."""

    def __init__(
        self,
        log: Path,
        check: Check,
        unconfined: bool,
        memory_mb: int,
        modules: Sequence[str] = (),
        hidden: Sequence[Path] = (),
        allowances: Allowances | None = None,
    ) -> None:
        self.log, self._check, self._unconfined = log, check, unconfined
        self._allowed = allowances or Allowances()
        self._settings = memory_mb, modules, hidden, self._allowed
        self._hosts: dict[str, _Host] = {}
        self._numbers, self._lock = itertools.count(), threading.Lock()
        self._counted_at = -float("inf")
        self._ready_hosts()

    def _start(self, node: str, cpus: float) -> _Host:
        place = NodeAffinitySchedulingStrategy(node, soft=False)
        options = {"num_cpus": quarter(cpus), "max_concurrency": CALLS_AT_ONCE}
        actor = ray.remote(EpisodeNode).options(scheduling_strategy=place, **options)
        started = actor.remote(*self._settings)
        return _Host(started, cpus, started.ready.remote())

    def _send_mounted_files(self, host: _Host) -> None:
        if folder := self._allowed.mounts:
            sizes = {name: path.stat().st_size for name, path in files_in(folder).items()}
            for name, offset in parcels.pieces(sizes):
                piece = parcels.read_piece(folder, name, offset)
                _answer(host.actor.write.remote(name, offset, piece), self._check)

    def _admit(self, host: _Host) -> None:
        try:
            reason = _answer(host.starting, self._check)
            self._send_mounted_files(host)
        except SandboxLost as error:
            self._drop(host, error)
            return
        if reason and not self._unconfined:
            raise InputError(
                f"A node of the cluster has no sandbox: {reason}. Take it out, or set "
                "harness.allow_unsandboxed = true."
            )
        host.starting = None

    def _ready_hosts(self) -> list[_Host]:
        """Return the ready hosts, and start one on each new node without waiting for it."""
        if active_time() > self._counted_at + _REFRESH_NODES_S:
            self._counted_at = active_time()
            self._hosts = {n: self._hosts.get(n) or self._start(n, c) for n, c in nodes().items()}
        for host in list(self._hosts.values()):
            if host.starting and ray.wait([host.starting], timeout=0)[0]:
                self._admit(host)
        return [host for host in self._hosts.values() if not host.starting]

    def _least_busy(self) -> _Host:
        deadline = active_time() + _WAITING_S
        while active_time() < deadline:
            self._check()
            with self._lock:
                if hosts := self._ready_hosts():
                    host = min(hosts, key=lambda host: host.episodes / host.cpus)
                    host.episodes += 1
                    return host
            time.sleep(POLL_S)
        raise Stopped(f"No node of the Ray cluster can run episodes. See {self.log}.")

    def _drop(self, host: _Host, error: SandboxLost) -> None:
        if host in self._hosts.values():
            logger.info("Dropping a cluster node's sandbox, which was lost. See %s.", self.log)
            self._hosts = {node: other for node, other in self._hosts.items() if other is not host}
            ray.kill(host.actor)
            with self.log.open("a") as log:
                print(f"A node's sandbox was lost: {error.__cause__}", file=log)

    @contextlib.contextmanager
    def episode(self) -> Iterator[_Remote]:
        host = self._least_busy()
        process = _Remote(host, next(self._numbers))
        try:
            _answer(host.actor.begin.remote(process.number), self._check)
            try:
                yield process
            finally:
                ending = host.actor.end.remote(process.number)
            process.excess, process.tried_to_connect = _answer(ending, lambda: None)
        except SandboxLost as error:
            with self._lock:
                self._drop(host, error)
            raise
        finally:
            with self._lock:
                host.episodes -= 1

    def close(self) -> None:
        closing = [host.actor.close.remote() for host in self._hosts.values()]
        ray.wait(closing, num_returns=len(closing), timeout=4)
        for host in self._hosts.values():
            ray.kill(host.actor)
