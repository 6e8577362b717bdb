"""Searches the exported examples in the same way as the campaign did."""

import json
import threading
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

from archive.episodes import Task


class Examples:
    def __init__(self, folder: Path, find_embedder: Callable[[], Path]) -> None:
        self._folder, self._find_embedder = folder, find_embedder
        self._tasks: list[Task] = []
        self._lock = threading.Lock()
        if (file := folder / "examples.jsonl").exists():
            with file.open(encoding="utf-8") as lines:
                self._tasks = [Task(**json.loads(line), group="") for line in lines]

    @cached_property
    def _search(self) -> tuple[Any, Any]:
        import numpy

        from model_ops.local.serving.encoder import Encoder

        return Encoder(self._find_embedder()), numpy.load(self._folder / "examples.npy")

    def nearest(self, query: str, k: int, *, outside_group: str) -> list[Task]:
        if not self._tasks:
            return []
        with self._lock:
            encoder, vectors = self._search
            # Row by row: a matrix product can round equal rows differently, and so reorder them.
            similarities = (vectors * encoder([query])[0]).sum(axis=1)
        return [self._tasks[row] for row in (-similarities).argsort(kind="stable")[:k]]
