"""Ties a child process's lifetime to the engine's on Linux, so that it never outlives it."""

import contextlib
import ctypes
import os
import select
import signal
import sys
import threading
import time
from pathlib import Path

_SET_DEATH_SIGNAL, _SET_SUBREAPER = 1, 36
_HANGUP_POLL_MS = 100
_LIBC = ctypes.CDLL(None) if sys.platform == "linux" else None


def die_with_parent() -> None:
    """Have this process killed when the thread that started it ends, so that thread must last."""
    if _LIBC:
        _LIBC.prctl(_SET_DEATH_SIGNAL, signal.SIGKILL)


def adopt_orphans() -> None:
    """Keep this process's descendants as its own, even those that detach themselves."""
    if _LIBC:
        _LIBC.prctl(_SET_SUBREAPER, 1)


def die_first_when_memory_runs_out(eagerness: int) -> None:
    """Set how readily Linux kills this process when memory runs out: 0 (the engine's) to 1000."""
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text(str(eagerness))


def die_with_engine(descriptor: int) -> None:
    """Kill this process, and all that it started, when the engine's end of the socket closes."""
    hangup = select.poll()
    hangup.register(descriptor, select.POLLHUP)

    def watch() -> None:
        # On macOS, a poll misses the hang-up once a message has arrived, so it is repeated.
        while not hangup.poll(_HANGUP_POLL_MS):
            time.sleep(_HANGUP_POLL_MS / 1000)
        os.killpg(0, signal.SIGKILL)

    die_first_when_memory_runs_out(500)
    threading.Thread(target=watch, daemon=True).start()
