"""Talks to a model worker process from the engine, and restarts the worker if it dies."""

import itertools
import logging
import os
import subprocess
import threading
from collections.abc import Mapping
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import Any, Protocol, TypeVar

from pydantic import BaseModel

from archive.concurrency import Check, wait_for
from archive.errors import AttemptFailed, Stopped
from archive.secrets import keys
from model_ops.jobs import RequestRefused
from model_ops.process.channel import Channel, start_module

logger = logging.getLogger(__name__)

R = TypeVar("R", bound=BaseModel)

_ENVIRONMENT = {
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "TOKENIZERS_PARALLELISM": "false",
    # Otherwise glibc would return every tensor's pages to the kernel, and fault them in again.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(512 << 20),
}


class WorkerError(AttemptFailed):
    """Signals that the worker died, or that the job raised an exception."""


class _Process:
    def __init__(
        self, module: str, log: Path, shares_cores: bool, variables: Mapping[str, str]
    ) -> None:
        secret = keys()
        environment = {k: v for k, v in os.environ.items() if k not in secret} | _ENVIRONMENT
        environment.update(variables)
        # Threads that spin while they wait would slow the other worker many times over.
        if shares_cores:
            environment["OMP_WAIT_POLICY"] = "PASSIVE"
        with log.open("ab") as output:
            self._popen: subprocess.Popen[bytes]
            self._popen, connection = start_module(module, environment, output, tied=True)
        self._channel = Channel(connection)
        self._module, self._log = module, log
        self._waiting: dict[int, Future[Any]] = {}
        self._numbers = itertools.count()
        self._lock = threading.Lock()
        self.alive, self._killed = True, False
        logger.info("Started the worker %s (pid %d).", module, self._popen.pid)
        threading.Thread(target=self._read_replies, daemon=True).start()

    def submit(self, job: BaseModel) -> Future[Any]:
        future: Future[Any] = Future()
        with self._lock:
            if not self.alive:
                raise self._died_error()
            number = next(self._numbers)
            self._waiting[number] = future
        try:
            self._channel.send([number, type(job).__name__, job.model_dump(mode="json")])
        except OSError:
            self._end()  # The reader then fails every waiting job, including this one.
        return future

    def _read_replies(self) -> None:
        with self._channel.connection:
            while True:
                try:
                    number, status, body = self._channel.receive()
                except (EOFError, OSError):
                    break
                future = self._waiting.pop(number)
                if status == "ok":
                    future.set_result(body)
                else:
                    error = RequestRefused if status == "refused" else WorkerError
                    future.set_exception(error(body))
        self._end()
        if self._killed:
            logger.debug("Stopped the worker %s (pid %d).", self._module, self._popen.pid)
        else:
            logger.info("Worker %s (pid %d): %s", self._module, self._popen.pid, self._died_error())
        with self._lock:
            for future in self._waiting.values():
                future.set_exception(self._died_error())

    def _died_error(self) -> WorkerError:
        status = self._popen.returncode
        hint = " It may have run out of memory." if status == -9 else ""
        return WorkerError(f"A model worker died with status {status}.{hint} See {self._log}.")

    def kill(self) -> None:
        """End the worker on purpose, which is not logged as a death."""
        self._killed = True
        self._end()

    def _end(self) -> None:
        self.alive = False
        self._popen.kill()
        self._popen.wait()


class Worker(Protocol):
    """Runs model jobs in another process, here or on a cluster."""

    def start(self) -> object: ...

    def call(self, job: BaseModel, reply: type[R]) -> R:
        """Block until the job is done. Many threads may call at once."""

    def call_alone(self, job: BaseModel, reply: type[R], check: Check) -> R:
        """Run a long job. If `check` raises meanwhile, the process is ended."""

    def close(self) -> None: ...


class LocalWorker:
    """Runs jobs in a child process, which is started on first use and again after it dies."""

    def __init__(
        self,
        module: str,
        log: Path,
        *,
        shares_cores: bool = False,
        variables: Mapping[str, str] | None = None,
    ) -> None:
        self._start = partial(_Process, module, log, shares_cores, variables or {})
        self._process: _Process | None = None
        self._lock = threading.Lock()
        self._closed = False

    def start(self) -> _Process:
        with self._lock:
            if self._closed:
                raise Stopped("the run is shutting down")
            if self._process is None or not self._process.alive:
                self._process = self._start()
            return self._process

    def call(self, job: BaseModel, reply: type[R]) -> R:
        return reply.model_validate(self.start().submit(job).result())

    def call_alone(self, job: BaseModel, reply: type[R], check: Check) -> R:
        process = self.start()
        answer = process.submit(job)
        try:
            return reply.model_validate(wait_for(answer, check))
        finally:
            if not answer.done():
                process.kill()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            if self._process is not None:
                self._process.kill()
