"""Runs the inference worker's main loop, for generation and embeddings."""

import base64
import queue
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from model_ops.jobs import ChoosePrecision, Embedded, EmbedTexts, Fastest, MeasureMemory, Tokenise
from model_ops.local.inbox import Ticket, open_inbox
from model_ops.local.loading import best_device
from model_ops.local.memory import measure_memory
from model_ops.local.precision import fastest_precision
from model_ops.local.serving.chat import tokenise
from model_ops.local.serving.encoder import Encoder
from model_ops.local.serving.scheduler import Scheduler


@cache
def _encoder(folder: Path) -> Encoder:
    return Encoder(folder, best_device())


def _embed(job: EmbedTexts) -> Embedded:
    vectors = _encoder(job.model)(job.texts)
    return Embedded(float32_base64=base64.b64encode(vectors.tobytes()).decode())


# These jobs need no served checkpoint, so they do not wait for the scheduler.
_AT_ONCE: dict[type, Callable[[Any], BaseModel]] = {
    EmbedTexts: _embed,
    Tokenise: tokenise,
    MeasureMemory: lambda job: measure_memory(),
    ChoosePrecision: lambda job: Fastest(precision=fastest_precision(job.model)),
}


def _answer_at_once(ticket: Ticket) -> None:
    try:
        reply = _AT_ONCE[type(ticket.job)](ticket.job)
    except Exception as error:
        ticket.fail(error)
    else:
        ticket.answer(reply)


def main() -> None:
    tickets, scheduler = open_inbox(), Scheduler()
    while True:
        try:
            ticket = tickets.get(block=not scheduler.busy)
        except queue.Empty:
            scheduler.step()
            continue
        if type(ticket.job) in _AT_ONCE:
            _answer_at_once(ticket)
        else:
            scheduler.submit(ticket)
