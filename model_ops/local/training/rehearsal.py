"""Guards general ability in SFT, by holding the model to what it did on general exchanges.

There are two losses, and neither is enough alone. `Rehearsal` holds the model's predictions, by
their KL divergence over the whole vocabulary. `AdapterPenalty` keeps each LoRA's output small on
such text, which carries over better to exchanges that are not rehearsed. Training on the replies
themselves would not do: the model learns those few by heart, and forgets the rest as before.
"""

from collections import defaultdict
from contextlib import ExitStack, nullcontext
from functools import cache, partial
from itertools import cycle
from random import Random
from typing import Any

import torch
from peft.tuners.lora import LoraLayer
from torch.nn.functional import kl_div

from archive.episodes import Sampled
from model_ops.local.serving.dialect import chat_text
from model_ops.local.training.exchanges import EXCHANGES
from model_ops.local.training.labels import labelled, labelled_logits, parts_of
from model_ops.templates.chat_template import opens_thinking

_WEIGHT = 4.0  # against the loss of the batch that it joins
_AT_ONCE = 3  # They share the template's opening, so three cost little more than one.
_PENALTY_WEIGHT = 500.0
_PENALTY_EXCHANGES, _PENALTY_AT_ONCE = EXCHANGES[::2], 14
_PENALTY_PARTS = 4  # A step is penalised on every fourth token of the exchanges, in turn.


def _row(tokenizer: Any, request: str, reply: str) -> Sampled:
    """Tokenise an exchange with thinking off, since its reply has none."""
    prompt = chat_text(tokenizer, {"messages": [{"role": "user", "content": request}]}, ask=True)
    if opens_thinking(prompt):
        prompt += "\n</think>\n\n"
    encode = partial(tokenizer.encode, add_special_tokens=False)
    return Sampled(prompt_ids=encode(prompt), completion_ids=encode(reply))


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


class AdapterPenalty:
    """Measures the LoRAs' outputs on general text, relative to those of the layers they adapt.

    The layers' inputs are recorded once, so the loss needs no pass through the model.
    """

    def __init__(self, model: Any, tokenizer: Any) -> None:
        recorded: dict[Any, list[torch.Tensor]] = defaultdict(list)

        def record(layer: Any, inputs: tuple[torch.Tensor], output: torch.Tensor) -> None:
            size = output.norm(dim=-1, keepdim=True).clamp(min=1e-6)
            recorded[layer].append((inputs[0] / size).flatten(0, -2))

        layers = [module for module in model.modules() if isinstance(module, LoraLayer)]
        rows = [labelled(_row(tokenizer, *exchange)) for exchange in _PENALTY_EXCHANGES]
        with ExitStack() as stack, torch.no_grad(), model.disable_adapter():
            for layer in layers:
                stack.enter_context(layer.register_forward_hook(record))
            for start in range(0, len(rows), _PENALTY_AT_ONCE):
                for part in parts_of(model, rows[start : start + _PENALTY_AT_ONCE]):
                    del part["labels"]
                    model(**part, logits_to_keep=1, use_cache=False)
        self._inputs = {layer: torch.cat(parts) for layer, parts in recorded.items()}
        self._turns = cycle(range(_PENALTY_PARTS))

    def loss(self) -> torch.Tensor:
        """Return the weighted mean square of the outputs, without computing them at full width."""
        squares, turn = [], next(self._turns)
        for layer, every_input in self._inputs.items():
            inputs = every_input[turn::_PENALTY_PARTS]
            down, up = layer.lora_A["default"].weight, layer.lora_B["default"].weight
            narrow = layer.scaling["default"] * (inputs @ down.T.to(inputs.dtype)).to(up.dtype)
            squares.append(((narrow.T @ narrow) * (up.T @ up)).sum() / len(inputs))
        return _PENALTY_WEIGHT * torch.stack(squares).mean()
