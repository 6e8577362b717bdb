"""Gives up on an attempt that keeps killing coevo, as one that exhausts its memory would."""

from collections.abc import Iterator
from contextlib import contextmanager

from archive.errors import AttemptFailed
from archive.ledger import Account
from archive.records import Attempt
from archive.results import UnderWay
from archive.store import Store

_MOST_CRASHES = 3  # in a row, with nothing paid for between them


def suspects(store: Store) -> set[str]:
    """Return the attempts that were in flight at two crashes in a row.

    They have to run alone, or a third crash would be blamed on all that are in flight.
    """
    return {note.attempt for note in store.state.under_way if note.deaths}


def _keep(store: Store, attempt: Attempt, notes: list[UnderWay]) -> None:
    others = [note for note in store.state.under_way if note.attempt != attempt.id]
    store.set_state(under_way=others + notes)


@contextmanager
def crash_guard(store: Store, account: Account, attempt: Attempt, step: str) -> Iterator[None]:
    """Note the running step in the store. A note that is found on resuming means a crash."""
    spent = account.total()
    note = UnderWay(attempt=attempt.id, step=step, progress=spent.episodes + spent.tokens)
    found = next((one for one in store.state.under_way if one.attempt == attempt.id), None)
    if found and found.step != step:
        yield  # A resumed run passes again through the steps before the one that crashed.
        return
    if found and found.changed(deaths=0) == note:
        note = note.changed(deaths=found.deaths + 1)
    _keep(store, attempt, [note])
    try:
        if note.deaths >= _MOST_CRASHES and attempt.parents:
            raise AttemptFailed(f'coevo was killed {note.deaths} times in its "{step}" step.')
        yield
    finally:
        _keep(store, attempt, [])
