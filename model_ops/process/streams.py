"""Keeps a process working when its standard streams are closed, or stop taking output."""

import contextlib
import errno
import os
import sys
from collections.abc import Callable
from typing import Any, TextIO

# A pipe's reader has left, a terminal has hung up, or the descriptor is not open for writing.
_NOBODY_READS = (errno.EPIPE, errno.ECONNRESET, errno.EIO, errno.ENXIO, errno.EBADF)


def reserve_standard_descriptors() -> None:
    """Open /dev/null on each of descriptors 0 to 2 that is closed.

    Otherwise the next file or socket to be opened gets that number, and output is written into it.
    """
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)


class TolerantStream:
    """Wraps a text stream, and discards output once that stream has failed."""

    def __init__(self, stream: TextIO | None) -> None:
        # Python has None for a standard stream that was closed when it started.
        self._stream = stream or open(os.devnull, "w", errors="replace")  # noqa: PTH123, SIM115
        self.lost_output: OSError | None = None  # set if it had a destination, such as a full disk

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        self._try(lambda: self._stream.write(text))
        return len(text)

    def flush(self) -> None:
        self._try(self._stream.flush)

    def isatty(self) -> bool:
        return not self._stream.closed and self._stream.isatty()

    def _try(self, action: Callable[[], object]) -> None:
        if self._stream.closed:
            return
        try:
            action()
        except OSError as error:
            if error.errno not in _NOBODY_READS:
                self.lost_output = error
            # What is still buffered would fail again at exit, which changes the exit status.
            with contextlib.suppress(OSError), open(os.devnull, "wb") as nowhere:  # noqa: PTH123
                os.dup2(nowhere.fileno(), self._stream.fileno())


def protect_standard_streams() -> None:
    """Make sure that printing never raises an OSError in this process."""
    reserve_standard_descriptors()
    sys.stdout, sys.stderr = TolerantStream(sys.stdout), TolerantStream(sys.stderr)
