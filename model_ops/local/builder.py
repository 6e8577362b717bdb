"""The building worker: training and merging, one job at a time."""

from pydantic import BaseModel

from model_ops.jobs import Inspect, Merge, Train
from model_ops.local.inbox import open_inbox


def _build(job: BaseModel) -> BaseModel:
    from model_ops.local.loading import release_memory

    try:
        if isinstance(job, Train):
            from model_ops.local.sft import train

            return train(job)
        if isinstance(job, Inspect):
            from model_ops.local.support import inspect

            return inspect(job)
        assert isinstance(job, Merge)
        from model_ops.local.merge import merge

        return merge(job)
    finally:
        release_memory()


def main() -> None:
    tickets = open_inbox()
    while True:
        ticket = tickets.get()
        try:
            ticket.answer(_build(ticket.job))
        except Exception as error:
            ticket.fail(error)


if __name__ == "__main__":
    main()
