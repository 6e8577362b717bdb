"""Runs continuous batching for one checkpoint. Sequences can join and leave at every step."""

import time
from typing import Any, NamedTuple

import torch

from model_ops.checkpoints.facts import LONGEST_LOCAL_CONTEXT
from model_ops.local.memory import free_and_total
from model_ops.local.packing import Block, KeyValuePool, Layout, causal_block
from model_ops.local.prefill import CHUNK_TOKENS
from model_ops.local.serving.prefix_cache import PrefixCache
from model_ops.local.serving.sampling import for_sampling, likeliest_of
from model_ops.local.serving.sequence import Sequence

_POOL_BYTES, _MOST_SLOTS = 768 << 20, 500_000
_STEP_TOKENS = 1024  # No further prompt joins a step that has this many new tokens.
# Decoding sequences attend in groups: a shared prefix is then fetched once for the group, at the
# price of each query being scored against the others' keys and masked.
_GROUP = 8


def context_length(model: Any) -> int:
    return min(model.config.get_text_config().max_position_embeddings, LONGEST_LOCAL_CONTEXT)


@torch.inference_mode()
def _bytes_per_token(model: Any) -> int:
    """Store one token to find out, since layers may differ in their heads, as Gemma 4's do."""
    pool, zero = KeyValuePool(1), torch.zeros(1, dtype=torch.long, device=model.device)
    layout = Layout([causal_block(0, 1, zero)], pool, zero)
    model(input_ids=zero[None], position_ids=zero[None], layout=layout, use_cache=False)
    return pool.nbytes


def _pool_slots(model: Any) -> int:
    """A CUDA GPU gives half of its free memory. Other devices share theirs with the system."""
    per_token, (free, _) = _bytes_per_token(model), free_and_total(model.device)
    if model.device.type == "cuda":
        room = free // 2
    else:
        room = max(min(context_length(model) * per_token, free // 4), _POOL_BYTES)
    return max(min(room // per_token, _MOST_SLOTS), 1)


class _Chunk(NamedTuple):
    """Names the tokens of a sequence that one forward pass computes."""

    sequence: Sequence
    start: int
    stop: int


def _passes(joining: list[tuple[Sequence, int]]) -> list[list[_Chunk]]:
    """Cut the new tokens into passes, in order, since a prompt may reuse an earlier one."""
    passes: list[list[_Chunk]] = [[]]
    tokens = 0
    for sequence, count in joining:
        end = len(sequence.path)
        for start in range(end - count, end, CHUNK_TOKENS):
            if tokens >= CHUNK_TOKENS:
                passes.append([])
                tokens = 0
            stop = min(start + CHUNK_TOKENS, end)
            passes[-1].append(_Chunk(sequence, start, stop))
            tokens += stop - start
    return passes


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
        """Add the sequence if this step has room, and the pool can hold its longest reply.

        One that is too long for the whole pool runs alone, and the pool grows as far as it must.
        """
        running = self._decoding + [joining for joining, _ in self._joining]
        promised = sum(len(s.prompt) + s.max_tokens - len(s.path) for s in running)
        needed = self._cache.slots_needed(sequence.prompt) + sequence.max_tokens
        if sum(count for _, count in self._joining) >= _STEP_TOKENS:
            return False
        if running and needed + promised > self._cache.available:
            return False
        self._make_room(needed - sequence.max_tokens)
        known = self._cache.extend(sequence.path, sequence.prompt)
        sequence.slots = torch.tensor([node.slot for node in sequence.path])
        # The last token is computed even if known: its logits start the reply.
        self._joining.append((sequence, max(len(sequence.prompt) - known, 1)))
        return True

    def _make_room(self, tokens: int) -> None:
        if (lacking := tokens - self._cache.available) > 0:
            self._cache.grow(max(lacking, self._cache.slots // 4))
            self._pool.slots = self._cache.slots

    @torch.inference_mode()
    def step(self) -> list[Sequence]:
        """Sample one token for every sequence, and return those that have finished."""
        running, self._decoding = self._decoding, []
        for sequence in running:
            new = sequence.completion[len(sequence.path) - len(sequence.prompt) :]
            self._make_room(len(new))
            self._cache.extend(sequence.path, new)
            slots = [node.slot for node in sequence.path[-len(new) :]]
            sequence.slots = torch.cat([sequence.slots, torch.tensor(slots)])
            if len(new) == 1:
                self._decoding.append(sequence)
            else:  # Its grammar forced further tokens, which are processed like a prompt.
                self._joining.append((sequence, len(new)))
        work = [(sequence, 1) for sequence in self._decoding] + self._joining
        started = time.monotonic()
        logits = self._logits()
        for (sequence, _), row, likeliest in zip(work, logits, likeliest_of(logits), strict=True):
            sequence.sample(row, likeliest)
        seconds_per_token = (time.monotonic() - started) / sum(count for _, count in work)
        for sequence, count in work:
            sequence.compute_s += count * seconds_per_token
        finished = [sequence for sequence, _ in work if sequence.finish_reason]
        for sequence in finished:
            self._cache.release(sequence.path)
        self._decoding = [sequence for sequence, _ in work if not sequence.finish_reason]
        self._joining = []
        return finished

    def _logits(self) -> torch.Tensor:
        """Return the next token's logits for each decoding sequence, and then each joining one."""
        first, *later = _passes(self._joining)
        logits = [self._forward(self._decoding, first), *(self._forward([], one) for one in later)]
        return for_sampling(torch.cat(logits) if later else logits[0])

    def _forward(self, decoding: list[Sequence], chunks: list[_Chunk]) -> torch.Tensor:
        """Run one pass, and return the logits of each sequence whose last token was in it."""
        device = self._model.device
        blocks = [
            _decoding_block(start, decoding[start : start + _GROUP], device)
            for start in range(0, len(decoding), _GROUP)
        ]
        nodes = [sequence.path[-1] for sequence in decoding]
        positions = [len(sequence.path) - 1 for sequence in decoding]
        ends = list(range(len(decoding)))
        for sequence, start, stop in chunks:
            blocks.append(causal_block(len(nodes), stop - start, sequence.slots[:stop].to(device)))
            nodes += sequence.path[start:stop]
            positions += range(start, stop)
            if stop == len(sequence.path):
                ends.append(len(nodes) - 1)
        self.computed_tokens += len(nodes)
        output = self._model(
            input_ids=torch.tensor([[node.token for node in nodes]], device=device),
            position_ids=torch.tensor([positions], device=device),
            layout=Layout(blocks, self._pool, torch.tensor([n.slot for n in nodes], device=device)),
            logits_to_keep=torch.tensor(ends or [0], device=device),
            use_cache=False,
        )
        return output.logits[0, : len(ends)]
