"""Runs the training worker's main loop, which trains and merges one job at a time."""

from importlib import import_module

from pydantic import BaseModel

from model_ops.jobs import AddUp, Done, Fold, Inspect, MeasureMemory, Merge, Train
from model_ops.local.inbox import open_inbox


def _build(job: BaseModel) -> BaseModel:
    """Run a job. Each imports only what it needs, since TRL and mergekit take seconds to import."""
    from model_ops.local import lora, memory

    if isinstance(job, MeasureMemory):
        return memory.measure_memory()
    if isinstance(job, Train):
        return import_module(f"model_ops.local.training.{job.loss.method}").train(job)
    if isinstance(job, Inspect):
        from model_ops.local.training.support import inspect

        return inspect(job)
    if isinstance(job, Merge):
        from model_ops.local.training.merge import merge

        return merge(job)
    if isinstance(job, Fold):
        lora.fold(job.model, job.adapter, job.out)
    else:
        assert isinstance(job, AddUp)
        lora.add_up(list(zip(job.adapters, job.shares, strict=True)), job.out)
    return Done()


def main() -> None:
    tickets = open_inbox()
    while True:
        ticket = tickets.get()
        from model_ops.local.loading import release_memory

        try:
            reply = _build(ticket.job)
        except Exception as error:
            ticket.fail(error)
            reply = None
        # Do this before replying, since the inference worker then loads the result.
        release_memory()
        if reply is not None:
            ticket.answer(reply)
