"""Receives jobs from the engine inside a worker, and sends back the replies."""

import os
import queue
import socket
import sys
import threading
import traceback
from dataclasses import dataclass

from pydantic import BaseModel

from model_ops import jobs
from model_ops.jobs import RequestRefused
from model_ops.process.channel import Channel


@dataclass(frozen=True)
class Ticket:
    """Holds a job, and the means to reply to it."""

    job: BaseModel
    number: int
    channel: Channel

    def answer(self, reply: BaseModel) -> None:
        self.channel.send([self.number, "ok", reply.model_dump(mode="json")])

    def fail(self, error: Exception) -> None:
        if isinstance(error, RequestRefused):
            self.channel.send([self.number, "refused", str(error)])
        else:
            traceback.print_exception(error)
            self.channel.send([self.number, "error", f"{type(error).__name__}: {error}"])


def open_inbox() -> queue.SimpleQueue[Ticket]:
    """Return a queue of incoming jobs. The process exits at once if the engine goes away."""
    channel = Channel(socket.socket(fileno=int(sys.argv[1])))
    tickets: queue.SimpleQueue[Ticket] = queue.SimpleQueue()

    def read() -> None:
        try:
            while True:
                number, name, body = channel.receive()
                tickets.put(Ticket(getattr(jobs, name).model_validate(body), number, channel))
        except EOFError:
            pass
        except Exception:
            traceback.print_exc()
        os._exit(0)

    threading.Thread(target=read, daemon=True).start()
    return tickets
