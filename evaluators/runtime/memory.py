"""Stores what a harness remembers from one turn of a task to the next."""

from typing import Any


class Memory:
    """Holds the memory outside the harness, so that a scorer sees all that the harness has kept."""

    def __init__(self) -> None:
        self.turn = 0
        self._entries: dict[str, dict[str, Any]] = {}

    @property
    def entries(self) -> list[dict[str, Any]]:
        """Return the entries, oldest first."""
        return list(self._entries.values())

    def next_turn(self) -> None:
        self.turn += 1
        self._entries = {k: entry for k, entry in self._entries.items() if entry["scope"] != "turn"}

    def answer(self, call: dict[str, Any]) -> list[dict[str, Any]] | None:
        """Carry out a harness's read, write or forget call."""
        if call["action"] == "read":
            return self.entries
        self._entries.pop(call["key"], None)
        if call["action"] == "write":
            entry = {name: call[name] for name in ("key", "value", "source", "scope")}
            self._entries[call["key"]] = entry | {"time": self.turn}
        return None
