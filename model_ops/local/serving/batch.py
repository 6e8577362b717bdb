"""Runs continuous batching for one checkpoint. Sequences can join and leave at every step."""

import time
from typing import Any

import torch

from model_ops.checkpoints.facts import LONGEST_LOCAL_CONTEXT
from model_ops.local.packing import Block, KeyValuePool, Layout, causal_blocks
from model_ops.local.serving.prefix_cache import PrefixCache
from model_ops.local.serving.sequence import Sequence

_POOL_BYTES = 768 << 20
_STEP_TOKENS = 1024  # new prompt tokens in one step; a longer prompt is still taken whole
# Decoding sequences attend in groups: a shared prefix is then fetched once for the group, at the
# price of each query being scored against the others' keys and masked.
_GROUP = 8


def context_length(model: Any) -> int:
    return min(model.config.get_text_config().max_position_embeddings, LONGEST_LOCAL_CONTEXT)


def _pool_slots(model: Any) -> int:
    config = model.config.get_text_config()
    heads = config.num_attention_heads
    width = getattr(config, "head_dim", None) or config.hidden_size // heads
    per_token = 2 * config.num_hidden_layers * getattr(config, "num_key_value_heads", heads) * width
    room = torch.cuda.mem_get_info()[0] // 2 if model.device.type == "cuda" else _POOL_BYTES
    slots = min(room // (per_token * model.dtype.itemsize), 500_000)
    return max(slots, context_length(model))


def _decoding_block(start: int, group: list[Sequence], device: torch.device) -> Block:
    keys, columns = torch.cat([sequence.slots for sequence in group]).unique(return_inverse=True)
    distance = torch.full((len(group), len(keys)), -1, dtype=torch.int32)
    for row, own in enumerate(columns.split([len(sequence.slots) for sequence in group])):
        distance[row, own] = torch.arange(len(own) - 1, -1, -1, dtype=torch.int32)
    return Block(slice(start, start + len(group)), keys.to(device), distance.to(device))


class Batch:
    """Decodes many sequences together.

    Its cache is for one checkpoint, so each needs a new Batch.
    """

    def __init__(self, model: Any, slots: int | None = None) -> None:
        slots = slots or _pool_slots(model)
        self._model = model
        self._cache, self._pool = PrefixCache(slots), KeyValuePool(slots)
        self._decoding: list[Sequence] = []
        self._joining: list[tuple[Sequence, int]] = []  # with how many tokens each must compute
        self.computed_tokens = 0

    def __len__(self) -> int:
        return len(self._decoding) + len(self._joining)

    def admit(self, sequence: Sequence) -> bool:
        """Add the sequence if this step has room, and the pool can hold its longest reply."""
        running = self._decoding + [joining for joining, _ in self._joining]
        promised = sum(len(s.prompt) + s.max_tokens - len(s.path) for s in running)
        needed = self._cache.slots_needed(sequence.prompt) + sequence.max_tokens
        if sum(count for _, count in self._joining) >= _STEP_TOKENS:
            return False
        if needed + promised > self._cache.available:
            return False
        known = self._cache.extend(sequence.path, sequence.prompt)
        sequence.slots = torch.tensor([node.slot for node in sequence.path])
        # The last token is computed even if known: its logits start the reply.
        self._joining.append((sequence, max(len(sequence.prompt) - known, 1)))
        return True

    @torch.inference_mode()
    def step(self) -> list[Sequence]:
        """Sample one token for every sequence, and return those that have finished."""
        running, self._decoding = self._decoding, []
        for sequence in running:
            new = sequence.completion[len(sequence.path) - len(sequence.prompt) :]
            self._cache.extend(sequence.path, new)
            slots = [node.slot for node in sequence.path[-len(new) :]]
            sequence.slots = torch.cat([sequence.slots, torch.tensor(slots)])
            if len(new) == 1:
                self._decoding.append(sequence)
            else:  # Its grammar forced further tokens, which are processed like a prompt.
                self._joining.append((sequence, len(new)))
        work = [(sequence, 1) for sequence in self._decoding] + self._joining
        started = time.monotonic()
        for (sequence, _), logits in zip(work, self._forward(work), strict=True):
            sequence.sample(logits)
        seconds_per_token = (time.monotonic() - started) / sum(count for _, count in work)
        for sequence, count in work:
            sequence.compute_s += count * seconds_per_token
        finished = [sequence for sequence, _ in work if sequence.finish_reason]
        for sequence in finished:
            self._cache.release(sequence.path)
        self._decoding = [sequence for sequence, _ in work if not sequence.finish_reason]
        self._joining = []
        return finished

    def _forward(self, work: list[tuple[Sequence, int]]) -> torch.Tensor:
        device = self._model.device
        blocks = [
            _decoding_block(start, self._decoding[start : start + _GROUP], device)
            for start in range(0, len(self._decoding), _GROUP)
        ]
        for sequence, count in self._joining:
            start = blocks[-1].queries.stop if blocks else 0
            blocks += causal_blocks(start, count, sequence.slots.to(device))
        nodes = [node for sequence, count in work for node in sequence.path[-count:]]
        positions = [p for s, count in work for p in range(len(s.path) - count, len(s.path))]
        self.computed_tokens += len(nodes)
        output = self._model(
            input_ids=torch.tensor([[node.token for node in nodes]], device=device),
            position_ids=torch.tensor([positions], device=device),
            layout=Layout(blocks, self._pool, torch.tensor([n.slot for n in nodes], device=device)),
            logits_to_keep=torch.tensor([count for _, count in work], device=device).cumsum(0) - 1,
            use_cache=False,
        )
        return output.logits[0].float().cpu()
