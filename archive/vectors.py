"""Stores embeddings, so that a resumed run need not compute them again, and searches them."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from archive.database import Database
from archive.errors import InputError
from archive.records import content_id

Vectors = NDArray[np.float32]  # one unit-length row for each text
Embed = Callable[[Sequence[str]], Vectors]
_BATCH = 512
_TIES = 32


class StoredEmbedder:
    """Wraps an embedder, and caches its vectors in the run's database."""

    def __init__(self, database: Database, model: str, embed: Embed) -> None:
        self._database, self._model, self._embed = database, model, embed

    def __call__(self, texts: Sequence[str]) -> Vectors:
        vectors: dict[str, bytes] = {}
        for text in texts:
            for row in self._database.rows(
                "SELECT vector FROM vectors WHERE id = ?", self._key(text)
            ):
                vectors[text] = row[0]
        # Sort by length, so that a batch holds little padding.
        missing = sorted(set(texts) - set(vectors), key=lambda text: (len(text), text))
        for start in range(0, len(missing), _BATCH):
            batch = missing[start : start + _BATCH]
            vectors |= {t: v.tobytes() for t, v in zip(batch, self._embed(batch), strict=True)}
            if self._database.writable:
                rows = [(self._key(text), vectors[text]) for text in batch]
                self._database.write("INSERT OR IGNORE INTO vectors VALUES (?, ?)", rows)
        return np.stack([np.frombuffer(vectors[text], dtype=np.float32) for text in texts])

    def _key(self, text: str) -> str:
        return content_id("vector", self._model, text)


def stored_embeddings(database: Database, model: str) -> Embed:
    """Return an embedder that needs no model, for texts that the run has embedded before."""

    def not_stored(texts: Sequence[str]) -> Vectors:
        raise InputError("The run has not finished indexing its train tasks. Try again later.")

    return StoredEmbedder(database, model, not_stored)


class TextIndex:
    """Runs an exact cosine search with FAISS. Texts are numbered in the order they are added."""

    def __init__(self, embed: Embed, texts: Sequence[str] = ()) -> None:
        import faiss

        self._embed = embed
        self._new_index = faiss.IndexFlatIP
        self._index: faiss.IndexFlatIP | None = None
        self.add(texts)

    def add(self, texts: Sequence[str]) -> None:
        if texts:
            vectors = self._embed(texts)
            if self._index is None:
                self._index = self._new_index(vectors.shape[1])
            self._index.add(vectors)

    def nearest(self, query: str, k: int) -> list[tuple[int, float]]:
        """Return the positions and similarities of the k nearest texts, most similar first."""
        if self._index is None or k <= 0:
            return []
        wanted = min(k + _TIES, self._index.ntotal)
        similarities, rows = self._index.search(self._embed([query]), wanted)
        matches = zip(rows[0].tolist(), similarities[0].tolist(), strict=True)
        # A tie goes to the earliest text, as it does in an export.
        return sorted(matches, key=lambda pair: (-pair[1], pair[0]))[:k]
