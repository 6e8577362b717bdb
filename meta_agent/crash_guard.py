"""Gives up on an attempt that keeps killing coevo, as one that exhausts its memory would."""

from collections.abc import Iterator
from contextlib import contextmanager

from archive.errors import AttemptFailed
from archive.ledger import Ledger
from archive.records import Attempt
from archive.results import UnderWay
from archive.store import Store

_MOST_CRASHES = 3  # in a row, with nothing paid for between them


@contextmanager
def crash_guard(store: Store, ledger: Ledger, attempt: Attempt, step: str) -> Iterator[None]:
    """Note the running step in the store. A note that is found on resuming means a crash."""
    spent = ledger.spent
    note = UnderWay(attempt=attempt.id, step=step, progress=spent.episodes + spent.tokens)
    found = store.state.under_way
    if found and found.attempt == attempt.id and found.step != step:
        yield  # A resumed run passes again through the steps before the one that crashed.
        return
    if found and found.changed(deaths=0) == note:
        note = note.changed(deaths=found.deaths + 1)
    store.set_state(under_way=note)
    try:
        if note.deaths >= _MOST_CRASHES and attempt.parents:
            raise AttemptFailed(f'coevo was killed {note.deaths} times in its "{step}" step.')
        yield
    finally:
        store.set_state(under_way=None)
