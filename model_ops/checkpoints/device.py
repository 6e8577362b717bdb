"""Shares a device that holds one checkpoint at a time, so that weights are seldom swapped."""

import threading
from collections import Counter
from collections.abc import Hashable, Iterator
from contextlib import contextmanager

from archive.concurrency import POLL_S, Check


class Device:
    """Gives the device to each checkpoint in turn, for all the work that is waiting for it."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        # Each turn has a number, since a checkpoint that has the device may also be waiting for it.
        self._turns: list[tuple[Hashable, int]] = []  # The first has the device.
        self._users = Counter[tuple[Hashable, int]]()
        self._issued = 0

    @contextmanager
    def serving(self, checkpoint: Hashable, check: Check) -> Iterator[None]:
        """Wait until the device is free for this checkpoint, and keep it during the block."""
        with self._changed:
            turn = self._join(checkpoint)
        try:
            with self._changed:
                while self._turns[0] != turn:
                    self._changed.wait(POLL_S)
                    check()
            yield
        finally:
            with self._changed:
                self._users -= Counter([turn])
                if not self._users[turn]:
                    self._turns.remove(turn)
                    self._changed.notify_all()

    @contextmanager
    def alone(self, check: Check) -> Iterator[None]:
        """Keep every episode off the device during the block, as training on it needs."""
        with self.serving(object(), check):
            yield

    def _join(self, checkpoint: Hashable) -> tuple[Hashable, int]:
        # The current turn is closed once another is waiting, or else it might never end.
        open_turns = self._turns[1:] or self._turns
        turn = next((one for one in open_turns if one[0] == checkpoint), None)
        if turn is None:
            self._issued += 1
            self._turns.append(turn := (checkpoint, self._issued))
        self._users[turn] += 1
        return turn
