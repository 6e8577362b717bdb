"""Runs the inference worker's main loop, for generation and embeddings."""

import base64
import queue
from functools import cache
from pathlib import Path

from pydantic import BaseModel

from model_ops.jobs import Embedded, EmbedTexts, Tokenise
from model_ops.local.inbox import Ticket, open_inbox
from model_ops.local.loading import best_device
from model_ops.local.serving.chat import tokenise
from model_ops.local.serving.encoder import Encoder
from model_ops.local.serving.scheduler import Scheduler


@cache
def _encoder(folder: Path) -> Encoder:
    return Encoder(folder, best_device())


def _embed(job: EmbedTexts) -> Embedded:
    vectors = _encoder(job.model)(job.texts)
    return Embedded(float32_base64=base64.b64encode(vectors.tobytes()).decode())


def _answer_at_once(ticket: Ticket, job: EmbedTexts | Tokenise) -> None:
    try:
        reply: BaseModel = _embed(job) if isinstance(job, EmbedTexts) else tokenise(job)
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
        if isinstance(ticket.job, EmbedTexts | Tokenise):
            _answer_at_once(ticket, ticket.job)
        else:
            scheduler.submit(ticket)


if __name__ == "__main__":
    main()
