"""Sends JSON messages over a socket, and starts a Python process at its other end."""

import json
import select
import socket
import struct
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO, Any

from archive.clock import active_time

_HEADER = struct.Struct("!I")
_POLL_S = 0.25
_SOURCE_ROOT = Path(__file__).resolve().parents[__name__.count(".")]  # An export has fewer levels.


class Channel:
    """Any thread may send, while one receives."""

    def __init__(self, connection: socket.socket, max_bytes: int = 1 << 31) -> None:
        self.connection = connection
        self._max_bytes = max_bytes
        self._sending = threading.Lock()
        self._received = bytearray()  # the part of a message that has come, which a timeout keeps

    def send(self, message: Any, timeout_s: float | None = None) -> None:
        """Send a message. Raise TimeoutError if the other end does not read it in time."""
        body = json.dumps(message).encode()
        unsent = memoryview(_HEADER.pack(len(body)) + body)
        with self._sending:
            if timeout_s is None:
                self.connection.sendall(unsent)
                return
            deadline = active_time() + timeout_s
            while unsent:
                try:
                    unsent = unsent[self.connection.send(unsent, socket.MSG_DONTWAIT) :]
                except BlockingIOError:
                    self._wait_until(select.POLLOUT, deadline, lambda: None)

    def receive(
        self, timeout_s: float | None = None, check: Callable[[], None] = lambda: None
    ) -> Any:
        """Return the next message.

        Raise EOFError if the other end has gone, TimeoutError if none comes in time, or ValueError
        if it is malformed. Under a timeout, `check` is called periodically, and may raise.
        """
        deadline = None if timeout_s is None else active_time() + timeout_s
        self._read_up_to(_HEADER.size, deadline, check)
        (size,) = _HEADER.unpack_from(self._received)
        if size > self._max_bytes:
            raise ValueError(
                f"a message of {size:,} bytes is over the limit of {self._max_bytes:,}"
            )
        self._read_up_to(_HEADER.size + size, deadline, check)
        message, self._received = self._received, bytearray()
        return json.loads(message[_HEADER.size :])

    def _read_up_to(self, size: int, deadline: float | None, check: Callable[[], None]) -> None:
        while len(self._received) < size:
            if deadline is not None:
                self._wait_until(select.POLLIN, deadline, check)
            try:
                chunk = self.connection.recv(size - len(self._received))
            except ConnectionError as error:
                raise EOFError from error
            if not chunk:
                raise EOFError
            self._received += chunk

    def _wait_until(self, event: int, deadline: float, check: Callable[[], None]) -> None:
        """Wait in short steps, since one long timeout would run on while this is suspended."""
        if (descriptor := self.connection.fileno()) < 0:  # Another thread has closed it.
            raise ConnectionAbortedError
        ready = select.poll()
        ready.register(descriptor, event)
        while (left := deadline - active_time()) > 0:
            if ready.poll(1000 * min(left, _POLL_S)):
                return
            check()
        raise TimeoutError


def start_module(
    module: str,
    environment: Mapping[str, str],
    log: IO[bytes] | int,
    *arguments: str,
    tied: bool = False,
) -> tuple[subprocess.Popen[bytes], socket.socket]:
    """Run the `main` of one of coevo's modules, with a socket's descriptor as its first argument.

    It gets a session of its own, so Ctrl-C reaches only the engine, which decides what stops.
    A `tied` process dies with the engine at once. Any other has to notice, and clean up.
    """
    ours, theirs = socket.socketpair()
    # The root goes last: in an installed copy it is site-packages, which must not hide the
    # standard library. Collecting garbage would only slow the imports down.
    tie = ""
    if tied:
        tie = f"from {__package__}.lifetime import die_with_engine as d; d({theirs.fileno()}); "
    start = (
        f"import gc, sys; sys.path.append({str(_SOURCE_ROOT)!r}); {tie}"
        f"gc.disable(); from {module} import main; gc.freeze(); gc.enable(); main()"
    )
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-P", "-c", start, str(theirs.fileno()), *arguments],
            pass_fds=[theirs.fileno()],
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    return process, ours
