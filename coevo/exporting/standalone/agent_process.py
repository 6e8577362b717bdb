"""Runs the child process of an `Agent`, which is sent a new socket for each request."""

import contextlib
import socket
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from archive.concurrency import in_background
from coevo.exporting.standalone.agent import AgentFailed
from coevo.exporting.standalone.service import Service
from model_ops.process.channel import Channel


def _reply(service: Service, fields: Any) -> dict[str, str]:
    try:
        return {"result": service.answer(service.read_task("The request", fields)).text}
    except ValueError as error:
        return {"invalid": str(error)}
    except AgentFailed as error:
        return {"failed": str(error)}


def _answer(service: Service, descriptor: int) -> None:
    # The caller may have stopped waiting.
    with socket.socket(fileno=descriptor) as connection, contextlib.suppress(EOFError, OSError):
        channel = Channel(connection)
        channel.send(_reply(service, channel.receive()))


def _requests(control: socket.socket) -> Iterator[int]:
    """Yield each request's socket after confirming its receipt, until the caller has gone."""
    with contextlib.suppress(ConnectionError):
        while descriptors := socket.recv_fds(control, 1, 1)[1]:
            control.sendall(b".")
            yield descriptors[0]


def main() -> None:
    control = socket.socket(fileno=int(sys.argv[1]))
    try:
        service = Service(Path(sys.argv[2]))
    except (OSError, ValueError) as error:
        Channel(control).send({"invalid": str(error)})
        return
    with contextlib.closing(service):
        Channel(control).send({"result": None})
        for descriptor in _requests(control):
            if service.one_at_a_time:
                _answer(service, descriptor)
            else:
                in_background(partial(_answer, service, descriptor))
