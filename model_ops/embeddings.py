"""Computes sentence embeddings in the inference worker."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from archive.vectors import Vectors
from model_ops.jobs import Embedded, EmbedTexts
from model_ops.process.worker import Worker


@dataclass(frozen=True)
class WorkerEmbedder:
    server: Worker
    model: Path

    def __call__(self, texts: Sequence[str]) -> Vectors:
        reply = self.server.call(EmbedTexts(model=self.model, texts=list(texts)), Embedded)
        flat = np.frombuffer(base64.b64decode(reply.float32_base64), dtype=np.float32)
        return flat.reshape(len(texts), -1)
