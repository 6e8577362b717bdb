"""What a child process asks of Linux, so that it dies before the engine does, and never after."""

import contextlib
import ctypes
import os
import select
import signal
import sys
import threading
from pathlib import Path

_SET_DEATH_SIGNAL, _SET_SUBREAPER = 1, 36
_LIBC = ctypes.CDLL(None) if sys.platform == "linux" else None


def die_with_parent() -> None:
    """With the thread that started it, to be exact, so that has to be one that lasts."""
    if _LIBC:
        _LIBC.prctl(_SET_DEATH_SIGNAL, signal.SIGKILL)


def adopt_orphans() -> None:
    """Its descendants then stay its own, even those that detach themselves."""
    if _LIBC:
        _LIBC.prctl(_SET_SUBREAPER, 1)


def die_first_when_memory_runs_out(eagerness: int) -> None:
    """From 0, which is the engine's, to 1000."""
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text(str(eagerness))


def die_with_engine(descriptor: int) -> None:
    """When the engine's end of this socket closes, and with whatever this process has started."""
    hangup = select.poll()
    hangup.register(descriptor, select.POLLHUP)

    def watch() -> None:
        hangup.poll()
        os.killpg(0, signal.SIGKILL)

    die_first_when_memory_runs_out(500)
    threading.Thread(target=watch, daemon=True).start()
