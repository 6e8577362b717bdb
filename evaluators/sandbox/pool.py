"""Manages the sandbox from the engine's side, with a channel to a fresh process for each episode.

The processes are forked from a warm template process (see `template.py`).
"""

import contextlib
import json
import logging
import os
import shutil
import socket
import struct
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from archive.concurrency import Check
from archive.errors import Stopped
from evaluators.sandbox.packages import python_path
from evaluators.sandbox.usage import Usage
from model_ops.process.channel import Channel, start_module

logger = logging.getLogger(__name__)

ORDER = struct.Struct("!q")  # 0 with a descriptor: start an episode; a process id: end that one
_LARGEST_MESSAGE = 16 << 20
_START_S = 120
_WATCH_S = 0.2
_LEAST_FREE_BYTES = 1 << 20
_INHERITED = ("TMPDIR", "LD_LIBRARY_PATH")
_ENVIRONMENT = {
    "OPENAI_API_KEY": "sandbox",
    "ANTHROPIC_API_KEY": "sandbox",
    "OPENAI_BASE_URL": "http://broker.invalid/v1",
    "SSL_CERT_DIR": os.devnull,  # a new client would read the system's certificates, and fail
    "PATH": "/usr/bin:/bin:/usr/sbin:/sbin",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "PYTHONHASHSEED": "0",
    "PYTHONUTF8": "1",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}


class SandboxLost(Exception):
    """Signals that the template died during an episode, which is not the harness's fault."""


class Process(Protocol):
    """Runs one episode's harness, on this machine or another."""

    excess: str | None  # the limit that it was ended for exceeding, if any

    def exchange(self, message: Any, timeout_s: float, check: Check) -> Any:
        """Send a message and return the process's next one. Raises as `Channel.receive` does."""


class Sandboxes(Protocol):
    """Provides a fresh, confined process for each episode."""

    log: Path

    def episode(self) -> contextlib.AbstractContextManager[Process]: ...

    def close(self) -> None: ...


@dataclass(eq=False)
class Confined:
    """Represents an episode's process on this machine."""

    channel: Channel
    usage: Usage
    end: Callable[[], bool]
    excess: str | None = None

    def exchange(self, message: Any, timeout_s: float, check: Check) -> Any:
        self.channel.send(message, timeout_s)
        return self.channel.receive(timeout_s, check)


class _Template:
    def __init__(self, log: Path, hidden: Sequence[Path], *arguments: str) -> None:
        environment = _ENVIRONMENT | {k: os.environ[k] for k in _INHERITED if k in os.environ}
        if layers := python_path(hidden):
            environment["PYTHONPATH"] = layers
        self.root = Path(tempfile.mkdtemp(prefix="coevo-episodes-")).resolve()
        with log.open("ab") as output:
            self._popen, self._control = start_module(
                f"{__package__}.template", environment, output, str(self.root), *arguments
            )
        self._ordering = threading.Lock()
        self.alive = True

    def order(self, pid: int, descriptors: Sequence[int] = ()) -> bool:
        try:
            with self._ordering:
                socket.send_fds(self._control, [ORDER.pack(pid)], descriptors)
        except OSError:
            self.alive = False
        return self.alive

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._control.shutdown(socket.SHUT_RDWR)
        try:
            self._popen.wait(3)
        except subprocess.TimeoutExpired:
            self._popen.kill()
            self._popen.wait()
        with self._ordering:
            self._control.close()
        with contextlib.suppress(RecursionError):
            shutil.rmtree(self.root, ignore_errors=True)


class Sandbox:
    """Runs episodes on this machine, and ends any that exceeds its resource limits."""

    def __init__(
        self, memory_mb: int, log: Path, modules: Sequence[str] = (), hidden: Sequence[Path] = ()
    ) -> None:
        """Start the template. It preloads the modules, except any that holds a hidden path."""
        preloading = json.dumps([list(modules), [str(path) for path in hidden]])
        self.log, self._memory_mb = log, memory_mb
        self._start = partial(_Template, log, hidden, str(memory_mb), preloading)
        self._template, self._starting = self._start(), threading.Lock()
        self._running: set[Confined] = set()
        self._closed = threading.Event()
        threading.Thread(target=self._watch, daemon=True).start()

    def _watch(self) -> None:
        while not self._closed.wait(_WATCH_S):
            for process in self._running.copy():
                if not process.excess and (excess := process.usage.excess()):
                    logger.debug("Ending an episode's process for %s.", excess)
                    process.excess = excess
                    process.end()

    def _living_template(self) -> _Template:
        with self._starting:
            if self._closed.is_set():
                raise Stopped("the run is shutting down")
            if not self._template.alive:
                logger.info("Restarting the sandbox, whose template died. See %s.", self.log)
                self._template.close()
                self._template = self._start()
            return self._template

    @contextlib.contextmanager
    def episode(self) -> Iterator[Confined]:
        """Yield a process that is already confined, and kill it on leaving."""
        template, (ours, theirs) = self._living_template(), socket.socketpair()
        with ours:
            channel = Channel(ours, _LARGEST_MESSAGE)
            with theirs:
                template.order(0, [theirs.fileno()])
            try:
                pid = channel.receive(_START_S)
            except (OSError, EOFError) as error:
                template.alive = False
                raise SandboxLost from error
            usage = Usage(pid, template.root / str(pid), self._memory_mb)
            process = Confined(channel, usage, partial(template.order, pid))
            self._running.add(process)
            try:
                yield process
            finally:
                self._running.discard(process)
                template_alive = process.end()
        if not template_alive:
            raise SandboxLost
        # On a full disk even a correct harness crashes, so its result cannot be trusted.
        if not process.excess and shutil.disk_usage(template.root.parent).free < _LEAST_FREE_BYTES:
            raise Stopped(f"{template.root.parent} is full. Make room, or set TMPDIR.", "disk_full")

    def close(self) -> None:
        with self._starting:
            self._closed.set()
        self._template.close()
