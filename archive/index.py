"""Recalls past attempts whose design, or whose parent's failures, resemble a text."""

from dataclasses import dataclass

from archive.records import Attempt, Note
from archive.store import Store
from archive.vectors import Embed, TextIndex


@dataclass(frozen=True)
class Recalled:
    attempt: Attempt
    similarity: float


class DesignIndex:
    def __init__(self, store: Store, embed: Embed) -> None:
        self._store = store
        self._notes = store.notes.all()
        self._index = TextIndex(embed, [note.text for note in self._notes])

    def add(self, note: Note) -> None:
        key = f"{note.attempt}/{note.kind}"
        if self._store.notes.get(key) is None:
            self._index.add([note.text])
            self._notes.append(note)
            self._store.notes.put(key, note)

    def recall(self, query: str, k: int) -> list[Recalled]:
        """Up to k finished attempts, most similar first."""
        found: dict[str, Recalled] = {}
        # Each attempt has up to two notes, and the one under way may have one already.
        for row, similarity in self._index.nearest(query, 2 * k + 2):
            attempt = self._store.attempts[self._notes[row].attempt]
            if attempt.outcome != "unfinished":
                found.setdefault(attempt.id, Recalled(attempt, similarity))
        return list(found.values())[:k]
