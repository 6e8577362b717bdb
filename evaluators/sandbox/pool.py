"""The engine's end of the sandbox: one channel to a fresh process for each episode."""

import contextlib
import json
import os
import socket
import struct
import subprocess
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

from archive.errors import Stopped
from model_ops.channel import Channel, start_module

ORDER = struct.Struct("!q")  # 0 with a descriptor: start an episode; a process id: end that one
_LARGEST_MESSAGE = 16 << 20
_START_S = 120
_INHERITED = ("TMPDIR", "LD_LIBRARY_PATH")
_ENVIRONMENT = {
    "OPENAI_API_KEY": "sandbox",
    "OPENAI_BASE_URL": "http://broker.invalid/v1",
    "SSL_CERT_DIR": os.devnull,  # a new client would read the system's certificates, and fail
    "PATH": "/usr/bin:/bin:/usr/sbin:/sbin",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "PYTHONHASHSEED": "0",
    "PYTHONUTF8": "1",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}


class Sandbox:
    def __init__(
        self, memory_mb: int, log: Path, modules: Sequence[str] = (), hidden: Sequence[Path] = ()
    ) -> None:
        """The modules are imported ahead of time, unless one of the hidden paths is among them."""
        preloading = json.dumps([list(modules), [str(path) for path in hidden]])
        environment = _ENVIRONMENT | {k: os.environ[k] for k in _INHERITED if k in os.environ}
        with log.open("ab") as output:
            self._template, self._control = start_module(
                "evaluators.sandbox.template", environment, output, str(memory_mb), preloading
            )
        self._log = log
        self._ordering = threading.Lock()

    @contextlib.contextmanager
    def episode(self) -> Iterator[Channel]:
        """The process is already confined, and is killed on leaving."""
        ours, theirs = socket.socketpair()
        with ours:
            channel = Channel(ours, _LARGEST_MESSAGE)
            try:
                with theirs, self._ordering:
                    socket.send_fds(self._control, [ORDER.pack(0)], [theirs.fileno()])
                pid = channel.receive(_START_S)
            except (OSError, EOFError) as error:
                raise Stopped(
                    f"The sandbox could not start an episode. See {self._log}."
                ) from error
            try:
                yield channel
            finally:
                with contextlib.suppress(OSError), self._ordering:
                    self._control.sendall(ORDER.pack(pid))

    def close(self) -> None:
        with self._ordering:
            self._control.close()
        try:
            self._template.wait(5)
        except subprocess.TimeoutExpired:
            self._template.kill()
            self._template.wait()
