"""All that passed between the engine and a proposer over one attempt."""

import itertools
from typing import Any

from archive.records import Turn
from archive.store import Store


class Dialogue:
    """Each change is stored at once, so a continued run never pays for a reply twice."""

    def __init__(self, store: Store, attempt: str) -> None:
        self._table, self._attempt = store.turns, attempt

    @property
    def turns(self) -> list[Turn]:
        stored = (self._table.get(f"{self._attempt}/{n}") for n in itertools.count())
        return [turn for turn in itertools.takewhile(bool, stored) if turn]

    @property
    def rejected(self) -> list[Turn]:
        return [turn for turn in self.turns if turn.problem is not None]

    @property
    def current(self) -> Turn | None:
        """The turn that is waiting for its reply, or whose reply stands."""
        return next((turn for turn in self.turns if turn.problem is None), None)

    def ask(self, author: str, *texts: str) -> Turn:
        """The texts alternate between ours and the proposer's. It replaces the current turn."""
        roles = itertools.cycle(["user", "assistant"])
        sent = [{"role": role, "content": text} for text, role in zip(texts, roles, strict=False)]
        return self._put(Turn(author=author, sent=sent))

    def amend(self, **fields: Any) -> Turn:
        turn = self.current
        assert turn is not None
        return self._put(turn.changed(**fields))

    def _put(self, turn: Turn) -> Turn:
        self._table.put(f"{self._attempt}/{len(self.rejected)}", turn)
        return turn
