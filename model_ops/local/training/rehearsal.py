"""Guards general ability in SFT, by holding the model to its old predictions on general exchanges.

The loss is the KL divergence over the whole vocabulary. Training on the replies themselves would
not do: the model learns those few by heart, and forgets the rest as before.
"""

from contextlib import nullcontext
from functools import cache
from random import Random
from typing import Any

import torch
from torch.nn.functional import kl_div

from archive.episodes import Sampled
from model_ops.local.serving.dialect import prompt_tokens
from model_ops.local.training.exchanges import EXCHANGES
from model_ops.local.training.labels import labelled, labelled_logits, parts_of

_WEIGHT = 4.0  # against the loss of the batch that it joins
_AT_ONCE = 3  # They share the template's opening, so three cost little more than one.


def _row(tokenizer: Any, request: str, reply: str) -> Sampled:
    prompt = prompt_tokens(tokenizer, {"messages": [{"role": "user", "content": request}]})
    return Sampled(
        prompt_ids=prompt, completion_ids=tokenizer.encode(reply, add_special_tokens=False)
    )


class Rehearsal:
    def __init__(self, model: Any, tokenizer: Any, count: int, seed: int) -> None:
        """Prepare for `count` exchanges. Call this before training changes the model."""
        self._model, self.used = model, 0
        chosen = Random(seed).sample(EXCHANGES, min(count, len(EXCHANGES)))
        rows = [labelled(_row(tokenizer, *exchange)) for exchange in chosen]
        starts = range(0, len(rows), _AT_ONCE)
        self._batches = [parts_of(model, rows[start : start + _AT_ONCE]) for start in starts]
        # A deadline may end training early, so a target is worked out only when it is needed.
        self._target = cache(self._untrained_predictions)
        if not hasattr(model, "disable_adapter"):  # The full weights are about to change.
            for number in range(len(self._batches)):
                self._target(number)

    def _untrained_predictions(self, number: int) -> torch.Tensor:
        """Every round's changes are in the adapter, so without it the model is as it first was."""
        with torch.no_grad(), getattr(self._model, "disable_adapter", nullcontext)():
            return self._predictions(self._batches[number])

    def _predictions(self, batch: list[dict[str, Any]]) -> torch.Tensor:
        logits = [labelled_logits(self._model, **part)[0] for part in batch]
        return torch.cat(logits).log_softmax(-1)

    def next_loss(self) -> torch.Tensor:
        """Return how far the model has moved on the next few exchanges."""
        number, self.used = self.used // _AT_ONCE % len(self._batches), self.used + _AT_ONCE
        target, predictions = self._target(number), self._predictions(self._batches[number])
        return _WEIGHT * kl_div(predictions, target, log_target=True, reduction="batchmean")
