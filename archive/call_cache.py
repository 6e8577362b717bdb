"""Caches model replies that have been paid for, so that repeated work gets them for free."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from archive.database import Database
from archive.episodes import ModelCall
from archive.records import Spend, content_id
from archive.secrets import without_private_values

Key = tuple[str, str]
_OWNER: ContextVar[tuple[str, Counter[str]] | None] = ContextVar("owner", default=None)


@contextmanager
def caching_calls(owner: str) -> Iterator[None]:
    """Cache this thread's calls in the block. `owner` names the work, such as an episode's id."""
    token = _OWNER.set((owner, Counter()))
    try:
        yield
    finally:
        _OWNER.reset(token)


def next_key(*request: object) -> Key | None:
    """Return the request's cache key, or None outside `caching_calls`.

    A request that is made twice, as in voting, gets a different key each time.
    """
    if (scope := _OWNER.get()) is None:
        return None
    (owner, counts), name = scope, content_id(*request)
    counts[name] += 1
    return owner, f"{name}/{counts[name]}"


class CallCache:
    """Stores each reply under the work that asked for it, until that work is discarded."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self.private_variables: list[str] = []  # A call that quotes one's value is not stored.

    def get(self, key: Key) -> ModelCall | None:
        rows = self._database.rows("SELECT record FROM receipts WHERE owner = ? AND id = ?", *key)
        return ModelCall.model_validate_json(rows[0][0]) if rows else None

    def keep(self, key: Key, call: ModelCall) -> None:
        if without_private_values(call, self.private_variables) != call:
            return
        sql = "INSERT OR REPLACE INTO receipts VALUES (?, ?, ?)"
        self._database.write(sql, [(*key, call.model_dump_json())])

    def discard(self, owner: str) -> None:
        self._database.write("DELETE FROM receipts WHERE owner = ?", [(owner,)])

    def overrun(self, model: str) -> Spend:
        """Return the most by which a reply of this model has cost more than was asked for."""
        rows = self._database.rows("SELECT record FROM meta WHERE id = ?", f"overrun {model}")
        return Spend.model_validate_json(rows[0][0]) if rows else Spend()

    def keep_overrun(self, model: str, overrun: Spend) -> None:
        row = f"overrun {model}", overrun.model_dump_json()
        self._database.write("INSERT OR REPLACE INTO meta VALUES (?, ?)", [row])
