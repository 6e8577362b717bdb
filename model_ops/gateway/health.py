"""Finds out whether a model is up, with one probe for all the calls that failed together."""

import itertools
import threading
from collections.abc import Callable

from model_ops.gateway.faults import Fault

# Time for more calls to fail and share the probe, or for one to succeed and save it.
_GATHER_S = 0.25


class Health:
    def __init__(self, probe: Callable[[str], Fault | None], wait: Callable[[float], None]) -> None:
        self._probe, self._wait = probe, wait
        self._moments = itertools.count(1)
        self._probing, self._recording = threading.Lock(), threading.Lock()
        # These hold, for each checkpoint, when the latest answered call and probe were sent.
        self._answered: dict[str, int] = {}
        self._probed: dict[str, tuple[int, Fault | None]] = {}

    def now(self) -> int:
        """Return a number higher than any before. A clock could give two events the same time."""
        return next(self._moments)

    def answered(self, checkpoint: str, sent_at: int) -> None:
        with self._recording:
            self._answered[checkpoint] = max(self._answered.get(checkpoint, 0), sent_at)

    def check(self, checkpoint: str) -> Fault | None:
        """Return None if a call that is sent after this moment is answered, or else the fault.

        An earlier call proves nothing: it may have got in just before a limit was reached.
        """
        asked_at = self.now()

        def is_up() -> bool:
            return self._answered.get(checkpoint, 0) > asked_at

        with self._probing:
            probed_at, fault = self._probed.get(checkpoint, (0, None))
            if probed_at < asked_at and not is_up():
                self._wait(_GATHER_S)
                if not is_up():
                    probed_at = self.now()
                    fault = self._probe(checkpoint)
                    self._probed[checkpoint] = probed_at, fault
            return None if is_up() else fault
