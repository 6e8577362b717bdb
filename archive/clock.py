"""Provides a clock that stands still while this process is suspended.

Ctrl-Z, a frozen container and a paused virtual machine all let the monotonic clock run on. Time
limits that used it would blame a harness, a scorer or a provider for time that nobody could use.
"""

import os
import threading
import time

_HEARTBEAT_S = 0.1
_SUSPENDED_AFTER_S = 1.0  # without a heartbeat; a busy machine delays one by far less


class _Clock:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._last_read: float | None = None
        self._suspended_s = 0.0

    def _beat(self) -> None:
        while True:
            time.sleep(_HEARTBEAT_S)
            self.read()

    def read(self) -> float:
        with self._lock:
            now = time.monotonic()
            if self._last_read is None:
                threading.Thread(target=self._beat, name="coevo-clock", daemon=True).start()
            elif now - self._last_read > _SUSPENDED_AFTER_S:
                self._suspended_s += now - self._last_read
            self._last_read = now
            return now - self._suspended_s


_CLOCK = _Clock()
os.register_at_fork(after_in_child=_CLOCK.reset)  # A forked child has no heartbeat thread.


def active_time() -> float:
    """Return seconds as `time.monotonic` does, leaving out any time spent suspended."""
    return _CLOCK.read()
