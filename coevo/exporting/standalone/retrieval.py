"""Searches the exported examples in the same way as the campaign did."""

import json
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

_MOST_EXAMPLES = 200


class Examples:
    def __init__(self, folder: Path, find_embedder: Callable[[], Path]) -> None:
        self._folder, self._find_embedder = folder, find_embedder
        with (folder / "examples.jsonl").open(encoding="utf-8") as lines:
            self._rows = [json.loads(line) for line in lines]

    @cached_property
    def _search(self) -> tuple[Any, Any]:
        import numpy

        from model_ops.local.serving.encoder import Encoder

        return Encoder(self._find_embedder()), numpy.load(self._folder / "examples.npy")

    def nearest(self, query: str, k: int) -> list[dict[str, str]]:
        if not self._rows:
            return []
        encoder, vectors = self._search
        # Row by row: a matrix product can round equal rows differently, and so reorder them.
        similarities = (vectors * encoder([query])[0]).sum(axis=1)
        order = (-similarities).argsort(kind="stable")
        return [self._rows[row] for row in order[: min(max(k, 0), _MOST_EXAMPLES)]]
