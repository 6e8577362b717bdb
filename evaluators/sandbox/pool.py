"""Manages the sandbox from the engine's side, with a channel to a fresh process for each episode.

The processes are forked from a warm template process (see `template.py`).
"""

import contextlib
import logging
import os
import selectors
import shutil
import socket
import struct
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import psutil

from archive.clock import active_time
from archive.concurrency import Check
from archive.errors import Stopped
from archive.records import Record
from evaluators.runtime.addresses import MODEL_HOST
from evaluators.sandbox.connections import refuse_sockets
from evaluators.sandbox.packages import python_path
from evaluators.sandbox.usage import Usage
from model_ops.process.channel import Channel, start_module

logger = logging.getLogger(__name__)

ORDER = struct.Struct("!q")  # 0 with a descriptor: start an episode; a process id: end that one
_LARGEST_MESSAGE = 16 << 20
_START_S = 120
_WATCH_S = 0.2
_LEAST_FREE_BYTES = 1 << 20
_INHERITED = ("TMPDIR", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH")
# macOS can discard a socket that its sender closes before the receiver has taken it.
_DISCARDS_SOCKETS_IN_TRANSIT = sys.platform == "darwin"
_PROVIDERS = "OPENAI ANTHROPIC AZURE_OPENAI OPENROUTER DEEPSEEK FIREWORKS GROQ MISTRAL TOGETHER XAI"
_ENVIRONMENT = {
    **{f"{provider}_API_KEY": "sandbox" for provider in _PROVIDERS.split()},
    "OPENAI_BASE_URL": f"http://{MODEL_HOST}/v1",
    # Frameworks send traces by default. Those would be blocked, and the seed refused for it.
    "OPENAI_AGENTS_DISABLE_TRACING": "true",
    "OTEL_SDK_DISABLED": "true",
    "DO_NOT_TRACK": "true",
    "ANONYMIZED_TELEMETRY": "false",
    "CREWAI_DISABLE_TELEMETRY": "true",
    "HAYSTACK_TELEMETRY_ENABLED": "false",
    "AGNO_TELEMETRY": "false",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "SSL_CERT_DIR": os.devnull,  # a new client would read the system's certificates, and fail
    "PATH": "/usr/bin:/bin:/usr/sbin:/sbin",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "PYTHONHASHSEED": "0",
    "PYTHONUTF8": "1",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    # Without these, macOS kills a forked process that looks up the system's proxies or first uses
    # an Objective-C class. The broker makes an episode's requests, with the engine's own proxies.
    "no_proxy": "*",
    "OBJC_DISABLE_INITIALIZE_FORK_SAFETY": "YES",
}


class Allowances(Record):
    """Holds what a campaign adds to the sandbox."""

    mounts: Path | None = None  # the folder of the seeds' mounted files
    processes: bool = False
    variables: dict[str, str] = {}


class TemplateSettings(Record):
    """Holds the template's argument, which other users can see, and so has no variable's value."""

    root: Path
    memory_mb: int
    modules: list[str]
    hidden: list[Path]
    mounts: Path | None
    processes: bool


class SandboxLost(Exception):
    """Signals that the template died during an episode, which is not the harness's fault."""


class Process(Protocol):
    """Runs one episode's harness, on this machine or another."""

    excess: str | None  # the limit that it was ended for exceeding, if any
    tried_to_connect: bool  # whether the kernel refused it a network socket

    def send(self, message: Any, timeout_s: float) -> None:
        """Send a message, from any thread. If the process does not take it, `receive` shows why."""

    def receive(self, timeout_s: float, check: Check) -> Any:
        """Return the process's next message. Raises as `Channel.receive` does."""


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
    tried_to_connect: bool = False

    def send(self, message: Any, timeout_s: float) -> None:
        with contextlib.suppress(OSError):
            self.channel.send(message, timeout_s)

    def receive(self, timeout_s: float, check: Check) -> Any:
        return self.channel.receive(timeout_s, check)


class _Template:
    def __init__(
        self,
        log: Path,
        settings: TemplateSettings,
        variables: dict[str, str],
        tried_to_connect: Callable[[int], None],
    ) -> None:
        environment = _ENVIRONMENT | {k: os.environ[k] for k in _INHERITED if k in os.environ}
        if layers := python_path(settings.hidden):
            environment["PYTHONPATH"] = layers
        if settings.processes:
            environment["PATH"] = f"{Path(sys.executable).parent}:/usr/local/bin:/usr/bin:/bin"
        self.root = Path(tempfile.mkdtemp(prefix="coevo-episodes-")).resolve()
        argument = settings.changed(root=self.root).model_dump_json()
        with log.open("ab") as output:
            self._popen, self._control = start_module(
                f"{__package__}.template", environment | variables, output, argument
            )
        refusing = partial(refuse_sockets, self._control, tried_to_connect)
        threading.Thread(target=refusing, daemon=True).start()
        self._ordering = threading.Lock()
        self.alive = True

    def order(self, pid: int, descriptors: Sequence[int] = ()) -> bool:
        try:
            with self._ordering:
                socket.send_fds(self._control, [ORDER.pack(pid)], descriptors)
        except OSError:
            self.alive = False
        return self.alive

    def wait_until_taken(self, ours: socket.socket) -> None:
        """Wait until the episode at the socket's other end speaks, or the template has ended."""
        with selectors.DefaultSelector() as selector:
            selector.register(ours, selectors.EVENT_READ)
            deadline = active_time() + _START_S
            while not selector.select(_WATCH_S):
                if self._popen.poll() is not None or active_time() > deadline:
                    return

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
        self,
        memory_mb: int,
        log: Path,
        modules: Sequence[str] = (),
        hidden: Sequence[Path] = (),
        allowances: Allowances | None = None,
    ) -> None:
        """Start the template. It preloads the modules, except any that holds a hidden path."""
        allowed = allowances or Allowances()
        settings = TemplateSettings(
            root=Path(),
            memory_mb=memory_mb,
            modules=list(modules),
            hidden=list(hidden),
            mounts=allowed.mounts.resolve() if allowed.mounts and allowed.mounts.is_dir() else None,
            processes=allowed.processes,
        )
        self.log, self._memory_mb, self._processes = log, memory_mb, allowed.processes
        self._running: set[Confined] = set()
        self._start = partial(_Template, log, settings, allowed.variables, self._note_connection)
        self._template, self._starting = self._start(), threading.Lock()
        self._closed = threading.Event()
        threading.Thread(target=self._watch, daemon=True).start()

    def _watch(self) -> None:
        while not self._closed.wait(_WATCH_S):
            for process in self._running.copy():
                if not process.excess and (excess := process.usage.excess()):
                    logger.debug("Ending an episode's process for %s.", excess)
                    process.excess = excess
                    process.end()

    def _note_connection(self, thread: int) -> None:
        with contextlib.suppress(psutil.Error, ProcessLookupError):
            owner = psutil.Process(thread)
            # An episode leads a session, which is how one of its threads is traced to it.
            family = {os.getsid(thread), *(parent.pid for parent in owner.parents())}
            for process in self._running.copy():
                process.tried_to_connect |= process.usage.pid in family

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
                if template.order(0, [theirs.fileno()]) and _DISCARDS_SOCKETS_IN_TRANSIT:
                    template.wait_until_taken(ours)
            try:
                pid = channel.receive(_START_S)
            except (OSError, EOFError) as error:
                template.alive = False
                raise SandboxLost from error
            usage = Usage(pid, template.root / str(pid), self._memory_mb, self._processes)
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
