"""Joins a Ray cluster that the user has started. coevo never starts one."""

import fcntl
import logging
import os
import shutil
import signal
import socket
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import ray

from archive.concurrency import POLL_S, Check
from archive.errors import Stopped

LOST = (
    ray.exceptions.RayActorError,
    ray.exceptions.ActorUnschedulableError,
    ray.exceptions.ObjectLostError,
)
CALLS_AT_ONCE = 512  # to one actor
_PLACING_S = 180
_SCRATCH = "coevo-node-"


@contextmanager
def connected(address: str) -> Iterator[None]:
    if ray.is_initialized():  # The program that called coevo has already joined.
        yield
        return
    main = threading.current_thread() is threading.main_thread()
    on_sigterm = signal.getsignal(signal.SIGTERM)
    try:
        if address != "auto":  # Ray itself would keep trying for many minutes
            host, _, port = address.rpartition(":")
            socket.create_connection((host.strip("[]"), int(port)), 10).close()
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
        raise Stopped(
            f'No Ray cluster can be joined at "{address}": {error}. Run `ray start` here.'
        ) from error
    if main:
        signal.signal(signal.SIGTERM, on_sigterm)  # Ray's handler would skip the clean stop.
    try:
        yield
    finally:
        ray.shutdown()


def nodes() -> dict[str, float]:
    """Return the number of CPUs on each live node that has any."""
    cpus = {n["NodeID"]: n["Resources"].get("CPU", 0) for n in ray.nodes() if n["Alive"]}
    return {node: count for node, count in cpus.items() if count}


def quarter(cpus: float) -> float:
    """Return a quarter of the CPUs, so that a node can hold its episodes and all three workers.

    The result is rounded down if it is above 1, because Ray accepts no fraction there.
    """
    return cpus // 4 or cpus / 4


def result(reference: Any, check: Check) -> Any:
    """Wait for a remote result, calling `check` meanwhile."""
    while True:
        try:
            return ray.get(reference, timeout=POLL_S)
        except ray.exceptions.GetTimeoutError:
            check()


def placed(actor: Any, check: Check) -> Any:
    """Wait for Ray to schedule the actor, and return the result of its `ready` method."""
    reference = actor.ready.remote()
    for _ in range(round(_PLACING_S / POLL_S)):
        if ray.wait([reference], timeout=POLL_S)[0]:
            return ray.get(reference)
        check()
    ray.kill(actor)
    raise Stopped(f"The Ray cluster had no room for {_PLACING_S} s. See `ray status`.")


def node_scratch() -> Path:
    """Create and lock a scratch folder for this actor.

    Ray kills actors before they can clean up, so this first removes folders whose lock is free.
    """
    for lock in Path(tempfile.gettempdir()).glob(f"{_SCRATCH}*/lock"):
        with suppress(OSError), lock.open() as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(lock.parent)
    folder = Path(tempfile.mkdtemp(prefix=_SCRATCH))
    fcntl.flock(os.open(folder / "new", os.O_CREAT | os.O_RDWR), fcntl.LOCK_EX)
    (folder / "new").rename(folder / "lock")
    return folder
