"""Searches a run's attempts by id, by words and by meaning, and says why each one matched."""

import re
import tempfile
import threading
from pathlib import Path
from typing import NamedTuple

from archive.errors import AttemptFailed, InputError
from archive.index import notes_of
from archive.records import Attempt, Note
from archive.store import by_id
from archive.vectors import Embed, StoredEmbedder, TextIndex
from coevo.inspection.reader import Reader
from coevo.reporting.fields import Found, summarise
from coevo.run_lock import LOG
from coevo.settings.stored import relocated
from model_ops.checkpoints.hub import fetch_model
from model_ops.embeddings import WorkerEmbedder
from model_ops.process.worker import LocalWorker

_PARTS = {
    "design": "its hypothesis or edit",
    "action": "what it did",
    "failure": "the failures that it set out to fix",
}
# Embedders differ in how similar they find unrelated texts. These queries measure that.
_NONSENSE = (
    "qwrtz vbnmk plorf",
    "xyzzy 7f3k zzqq",
    "kjh34 wq0p",
    "asdfghjkl",
    "lorem ipsum dolor sit amet",
    "purple elephants juggle",
)
_ABOVE_CHANCE = 0.1  # A match must get this share of the way from chance to a similarity of 1.
_ID = re.compile(r"(?:[0-9a-f]{4}-)?[0-9a-f]{4,}")  # An inherited attempt's id has a prefix.
_LINES_COMPARED = 10


class _Match(NamedTuple):
    attempt: str
    similarity: float
    matched: str
    excerpt: str


def _by_id(attempts: list[Attempt], query: str) -> list[_Match]:
    """Match the start of an attempt's id, or of its harness's or checkpoint's."""
    matches = []
    for attempt in attempts if _ID.fullmatch(query) else []:
        ids = {"its id": attempt.id}
        if attempt.pairing:
            ids |= {f"its {part}'s id": key for part, key in attempt.pairing}
        matches += [
            _Match(attempt.id, 1.0, name, key) for name, key in ids.items() if key.startswith(query)
        ][:1]
    return sorted(matches, key=lambda match: match.matched != "its id")


def _word_patterns(query: str) -> list[re.Pattern[str]]:
    """Return a pattern for each word. A short one, such as "rl", must not be part of another."""
    return [
        re.compile(
            rf"(?<![a-z]){re.escape(word)}(?![a-z])" if len(word) < 4 else re.escape(word),
            re.IGNORECASE,
        )
        for word in query.split()
    ]


def _closest_line(note: Note, query: str, embed: Embed) -> str:
    lines = [line for line in note.text.splitlines() if line.strip()][:_LINES_COMPARED] or [""]
    return lines[TextIndex(embed, lines).nearest(query, 1)[0][0]]


def _by_text(notes: list[Note], query: str, embed: Embed, limit: int) -> list[_Match]:
    """Match the notes that have all of the words, and then those that are close in meaning."""
    if not notes:
        return []
    index, words = TextIndex(embed, [note.text for note in notes]), _word_patterns(query)
    chance = max(index.nearest(nonsense, 1)[0][1] for nonsense in _NONSENSE)
    least = chance + _ABOVE_CHANCE * (1 - chance)
    ranked = [
        (notes[row], similarity, all(word.search(notes[row].text) for word in words))
        for row, similarity in index.nearest(query, len(notes))
    ]
    matches: dict[str, _Match] = {}
    for note, similarity, has_the_words in sorted(ranked, key=lambda entry: not entry[2]):
        if len(matches) == limit or not (has_the_words or similarity >= least):
            break
        if note.attempt in matches:
            continue
        if has_the_words:
            why, lines = f"the words are in {_PARTS[note.kind]}", note.text.splitlines()
            line = max(lines, key=lambda line: sum(bool(word.search(line)) for word in words))
        else:
            why, line = (
                f"close in meaning to {_PARTS[note.kind]}",
                _closest_line(note, query, embed),
            )
        matches[note.attempt] = _Match(note.attempt, similarity, why, line)
    return list(matches.values())


class Finder:
    """Searches runs. The embedder's process starts when it is first needed, and is then reused."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._scratch = tempfile.TemporaryDirectory(prefix="coevo-search-")
        self._log = Path(self._scratch.name) / LOG
        self._worker = LocalWorker("model_ops.local.serving.server", self._log)

    def find(self, run: Reader, words: str, limit: int) -> list[Found]:
        """Return the attempts that match, the best match first."""
        if not (query := words.strip()):
            raise InputError('Give some words to search for, such as "answers are cut off".')
        own = by_id(run.attempts())
        attempts = own | by_id([design.attempt for design in run.store.inherited_designs.all()])
        matches = _by_id(list(attempts.values()), query.lower())[:limit]
        if not matches:
            notes = [note for note in notes_of(run.store) if note.attempt in attempts]
            matches = self._embed_and_match(run, notes, query, limit)
        return [
            Found(
                **dict(summarise(attempts[match.attempt], run.judged_by)),
                similarity=match.similarity,
                inherited=match.attempt not in own,
                matched=match.matched,
                excerpt=match.excerpt,
            )
            for match in matches
        ]

    def _embed_and_match(
        self, run: Reader, notes: list[Note], query: str, limit: int
    ) -> list[_Match]:
        """Match the notes with the embedder that indexed them."""
        name = run.settings["search"]["embedder"]
        source = relocated(name, Path(run.setup.folder), run.path.resolve())
        model = fetch_model(source, run.setup.revisions.get(name))
        embed = StoredEmbedder(
            run.database, run.setup.identity["search.embedder"], WorkerEmbedder(self._worker, model)
        )
        try:
            with self._lock:
                return _by_text(notes, query, embed, limit)
        except AttemptFailed as error:
            # The log is in a scratch folder, which will be gone by the time that the user looks.
            cause = str(error).removesuffix(f" See {self._log}.")
            raise InputError(f"The embedder {name} failed. {cause}") from error

    def close(self) -> None:
        self._worker.close()
        self._scratch.cleanup()
