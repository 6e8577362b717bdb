"""Gives up on an attempt that keeps killing the engine, as one that exhausts its memory would."""

from collections.abc import Iterator
from contextlib import contextmanager

from archive.errors import AttemptFailed
from archive.records import Attempt
from archive.results import UnderWay
from meta_agent.search import Search

_MOST_DEATHS = 3  # in a row, with nothing paid for between them


@contextmanager
def guarded(search: Search, attempt: Attempt, step: str = "confirm") -> Iterator[None]:
    """The mark that it leaves in the store is removed by any ending but the process's death."""
    store, spent = search.store, search.ledger.spent
    mark = UnderWay(attempt=attempt.id, step=step, progress=spent.episodes + spent.tokens)
    found = store.state.under_way
    if found and found.attempt == attempt.id and found.step != step:
        yield  # a step before the fatal one, which a continued run passes through again
        return
    if found and found.changed(deaths=0) == mark:
        mark = mark.changed(deaths=found.deaths + 1)
    store.set_state(under_way=mark)
    try:
        if mark.deaths >= _MOST_DEATHS and attempt.parents:
            raise AttemptFailed(f'The engine died {mark.deaths} times in its "{step}" step.')
        yield
    finally:
        store.set_state(under_way=None)
