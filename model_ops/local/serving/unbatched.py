"""Replaces Batch for a model whose rows cannot be packed, such as Qwen3.5."""

import time
from typing import Any

import torch

from model_ops.local.prefill import feed
from model_ops.local.serving.sampling import for_sampling
from model_ops.local.serving.sequence import Sequence


class Unbatched:
    """Decodes one sequence at a time, with the model's own cache."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._sequence: Sequence | None = None
        self._cache, self._computed = None, 0

    def admit(self, sequence: Sequence) -> bool:
        if self._sequence is None:
            self._sequence, self._cache, self._computed = sequence, None, 0
        return self._sequence is sequence

    @torch.inference_mode()
    def step(self) -> list[Sequence]:
        sequence, started = self._sequence, time.monotonic()
        assert sequence is not None
        new = (sequence.prompt + sequence.completion)[self._computed :]
        logits, self._cache = feed(self._model, new, self._cache)
        self._computed += len(new)
        sequence.sample(for_sampling(logits))
        sequence.compute_s += time.monotonic() - started
        if not sequence.finish_reason:
            return []
        self._sequence = self._cache = None
        return [sequence]
