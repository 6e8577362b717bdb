"""Searches a run's designs and diagnoses by meaning, with the embedder that indexed them."""

import tempfile
import threading
from pathlib import Path

from archive.errors import AttemptFailed, InputError
from archive.index import DesignIndex
from archive.store import by_id
from archive.vectors import StoredEmbedder
from coevo.inspection.reader import Reader
from coevo.reporting.fields import AttemptSummary, summarise
from coevo.run_lock import LOG
from coevo.settings.stored import relocated
from model_ops.checkpoints.hub import fetch_model
from model_ops.embeddings import WorkerEmbedder
from model_ops.process.worker import LocalWorker


class Found(AttemptSummary):
    """This is an attempt that matches a search."""

    similarity: float
    inherited: bool  # whether it is from the earlier run of a warm start


class Finder:
    """Searches one run. The embedder's process starts at the first search and is then reused."""

    def __init__(self, run: Reader) -> None:
        self._run, self._lock = run, threading.Lock()
        self._scratch = tempfile.TemporaryDirectory(prefix="coevo-search-")
        self._log = Path(self._scratch.name) / LOG
        self._worker = LocalWorker("model_ops.local.serving.server", self._log)

    def find(self, words: str, limit: int) -> list[Found]:
        if not words.strip():
            raise InputError('Give some words to search for, such as "answers are cut off".')
        run, name = self._run, self._run.settings["search"]["embedder"]
        source = relocated(name, Path(run.setup.folder), run.path.resolve())
        model = fetch_model(source, run.setup.revisions.get(name))
        embed = StoredEmbedder(
            run.database, run.setup.identity["search.embedder"], WorkerEmbedder(self._worker, model)
        )
        try:
            with self._lock:
                recalled = DesignIndex(run.store, embed).recall(words, limit)
        except AttemptFailed as error:
            # The log is in a scratch folder, which will be gone by the time that the user looks.
            cause = str(error).removesuffix(f" See {self._log}.")
            raise InputError(f"The embedder {name} failed. {cause}") from error
        own = by_id(run.attempts())
        return [
            Found(
                **dict(summarise(own.get(match.attempt.id, match.attempt), run.judged_by)),
                similarity=match.similarity,
                inherited=match.attempt.id not in own,
            )
            for match in recalled
        ]

    def close(self) -> None:
        self._worker.close()
        self._scratch.cleanup()
