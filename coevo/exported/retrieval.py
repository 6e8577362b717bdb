"""The exported example pool, searched as it was in the campaign."""

import json
from functools import cached_property
from pathlib import Path
from typing import Any

_MOST_EXAMPLES = 200


class Examples:
    def __init__(self, folder: Path, embedder: str) -> None:
        self._folder, self._embedder = folder, embedder
        with (folder / "examples.jsonl").open(encoding="utf-8") as lines:
            self._rows = [json.loads(line) for line in lines]

    @cached_property
    def _search(self) -> tuple[Any, Any]:
        import numpy
        from huggingface_hub import snapshot_download

        from model_ops.local.encoder import Encoder

        source = self._embedder
        if not Path(source).is_dir():
            source = snapshot_download(source, allow_patterns=["*.safetensors", "*.json", "*.txt"])
        return Encoder(Path(source)), numpy.load(self._folder / "examples.npy")

    def nearest(self, query: str, k: int) -> list[dict[str, str]]:
        if not self._rows:
            return []
        encoder, vectors = self._search
        # Row by row: a matrix product can round equal rows differently, and so reorder them.
        similarities = (vectors * encoder([query])[0]).sum(axis=1)
        order = (-similarities).argsort(kind="stable")
        return [self._rows[row] for row in order[: min(max(k, 0), _MOST_EXAMPLES)]]
