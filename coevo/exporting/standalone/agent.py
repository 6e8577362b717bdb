"""Calls the exported agent from a Python program, without changing anything in that process.

The agent runs in a child process, with its model, its tools and its sandbox.
"""

import contextlib
import os
import socket
import threading
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from model_ops.process.channel import Channel, start_module

_STDERR = 2


class AgentFailed(RuntimeError):
    """The harness crashed or exceeded a limit, which in the campaign scored zero."""


def _result(channel: Channel) -> Any:
    try:
        reply = channel.receive()
    except EOFError:
        raise AgentFailed("The agent's process has ended. Its stderr says why.") from None
    if "invalid" in reply:
        raise ValueError(reply["invalid"])
    if "failed" in reply:
        raise AgentFailed(reply["failed"])
    return reply["result"]


class Agent:
    """Answers requests with the exported harness. Several threads may use it at once."""

    def __init__(self, folder: str | Path = Path(__file__).parent.parent) -> None:
        process, self._control = start_module(
            f"{__package__}.agent_process",
            os.environ | {"PYTHONHASHSEED": "0"},
            _STDERR,
            str(Path(folder).resolve()),
        )
        self._sending = threading.Lock()
        # The process ends when its socket is closed.
        weakref.finalize(self, self._control.close)
        threading.Thread(target=process.wait, daemon=True).start()
        _result(Channel(self._control))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """End the agent's process, which otherwise lasts as long as this object."""
        self._control.close()

    def answer(
        self,
        prompt: str,
        inputs: dict[str, Any] | None = None,
        private: dict[str, Any] | None = None,
        later_turns: Sequence[str] = (),
    ) -> str:
        """Return the answer to the last turn. Only the suite's tools can see `private`."""
        ours, theirs = socket.socketpair()
        with ours:
            with theirs, self._sending:
                socket.send_fds(self._control, [b"."], [theirs.fileno()])
                # Wait for the receipt, since macOS can discard a socket that is closed in transit.
                with contextlib.suppress(ConnectionError):  # The request reports a dead process.
                    self._control.recv(1)
            task = {"prompt": prompt, "inputs": inputs, "private": private}
            channel = Channel(ours)
            channel.send(task | {"later_turns": list(later_turns)})
            return _result(channel)
