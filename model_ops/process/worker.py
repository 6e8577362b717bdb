"""The engine's handle on a model worker process, which is started again if it dies."""

import itertools
import os
import subprocess
import threading
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import Any, Protocol, TypeVar

from pydantic import BaseModel

from archive.concurrency import Check, wait_for
from archive.errors import AttemptFailed, Stopped
from archive.secrets import keys
from model_ops.process.channel import Channel, start_module

R = TypeVar("R", bound=BaseModel)

_ENVIRONMENT = {
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "TOKENIZERS_PARALLELISM": "false",
    # glibc would hand every tensor's pages back to the kernel, and fault them in again.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(512 << 20),
}


class WorkerError(AttemptFailed):
    """The worker died, or the job raised."""


class RequestRefused(Exception):
    """The request itself is at fault, as with a prompt that overflows the context."""


class _Process:
    def __init__(self, module: str, log: Path, shares_cores: bool) -> None:
        secret = keys()
        environment = {k: v for k, v in os.environ.items() if k not in secret} | _ENVIRONMENT
        if shares_cores:  # threads that spin as they wait would slow the other many times over
            environment["OMP_WAIT_POLICY"] = "PASSIVE"
        with log.open("ab") as output:
            self._popen: subprocess.Popen[bytes]
            self._popen, connection = start_module(module, environment, output, tied=True)
        self._channel = Channel(connection)
        self._log = log
        self._waiting: dict[int, Future[Any]] = {}
        self._numbers = itertools.count()
        self._lock = threading.Lock()
        self.alive = True
        threading.Thread(target=self._read_replies, daemon=True).start()

    def submit(self, job: BaseModel) -> Future[Any]:
        future: Future[Any] = Future()
        with self._lock:
            if not self.alive:
                raise self._death()
            number = next(self._numbers)
            self._waiting[number] = future
        try:
            self._channel.send([number, type(job).__name__, job.model_dump(mode="json")])
        except OSError:
            self.kill()  # the reader then fails every waiting job, this one included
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
        self.kill()
        with self._lock:
            for future in self._waiting.values():
                future.set_exception(self._death())

    def _death(self) -> WorkerError:
        status = self._popen.returncode
        hint = " It may have run out of memory." if status == -9 else ""
        return WorkerError(f"A model worker died with status {status}.{hint} See {self._log}.")

    def kill(self) -> None:
        self.alive = False
        self._popen.kill()
        self._popen.wait()


class Worker(Protocol):
    def start(self) -> object: ...

    def call(self, job: BaseModel, reply: type[R]) -> R:
        """Block until the job is done. Many threads may call at once."""

    def call_alone(self, job: BaseModel, reply: type[R], check: Check) -> R:
        """For a long job. If `check` raises meanwhile, the process is ended."""

    def close(self) -> None: ...


class LocalWorker:
    def __init__(self, module: str, log: Path, *, shares_cores: bool = False) -> None:
        self._start = partial(_Process, module, log, shares_cores)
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
