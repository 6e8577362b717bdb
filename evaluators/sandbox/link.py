"""Carries an episode's calls to the broker, from any number of its threads at once."""

import contextlib
import itertools
import os
import threading
from queue import SimpleQueue
from typing import Any

from model_ops.process.channel import Channel


class Link:
    def __init__(self, channel: Channel) -> None:
        self._channel, self._numbers, self._pid = channel, itertools.count(), os.getpid()
        self._waiting: dict[int, SimpleQueue[Any]] = {}
        threading.Thread(target=self._hand_out_replies, daemon=True).start()

    def ask(self, message: dict[str, Any]) -> Any:
        if os.getpid() != self._pid:
            raise RuntimeError("A forked process cannot call a model or a tool. Use a thread.")
        number = next(self._numbers)
        reply = self._waiting[number] = SimpleQueue()
        self._channel.send([number, message])
        return reply.get()

    def tell(self, message: dict[str, Any]) -> None:
        """Send a message that needs no reply. A forked process sends nothing."""
        if os.getpid() == self._pid:
            self._channel.send([next(self._numbers), message])

    def _hand_out_replies(self) -> None:
        with contextlib.suppress(EOFError, OSError):
            while True:
                number, reply = self._channel.receive()
                if waiting := self._waiting.pop(number, None):
                    waiting.put(reply)
