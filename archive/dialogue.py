"""Stores the exchanges between the engine and a proposer during one attempt."""

import itertools
from typing import Any

from archive.records import Turn
from archive.store import Store


class Dialogue:
    """Stores each change at once, so that a resumed run never pays for a reply twice."""

    def __init__(self, store: Store, attempt: str) -> None:
        self._table, self._attempt = store.turns, attempt

    @property
    def turns(self) -> list[Turn]:
        stored = (self._table.get(f"{self._attempt}/{n}") for n in itertools.count())
        return [exchange for exchange in itertools.takewhile(bool, stored) if exchange]

    @property
    def rejected(self) -> list[Turn]:
        """Return the exchanges whose replies could not be used."""
        return [exchange for exchange in self.turns if exchange.problem is not None]

    @property
    def current(self) -> Turn | None:
        """Return the latest exchange, unless its reply has been rejected."""
        return next((exchange for exchange in self.turns if exchange.problem is None), None)

    def ask(self, author: str, *texts: str) -> Turn:
        """Store a request in place of the current exchange. Texts alternate, ours first."""
        roles = itertools.cycle(["user", "assistant"])
        sent = [{"role": role, "content": text} for text, role in zip(texts, roles, strict=False)]
        return self._put(Turn(author=author, sent=sent))

    def amend(self, **fields: Any) -> Turn:
        """Update fields of the current exchange, such as its reply."""
        exchange = self.current
        assert exchange is not None
        return self._put(exchange.changed(**fields))

    def _put(self, exchange: Turn) -> Turn:
        self._table.put(f"{self._attempt}/{len(self.rejected)}", exchange)
        return exchange
