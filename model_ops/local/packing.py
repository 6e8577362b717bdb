"""Runs many sequences as one flat row, with no padding and each shared prefix computed once.

The model is transformers' own. Only its attention is replaced, by one that is told which keys
each query may see. Serving and training both use it.
"""

import contextlib
from dataclasses import dataclass
from typing import Any

import torch
from transformers import AttentionInterface

_NAME = "coevo_packed"
_BLOCK_QUERIES = 128


@dataclass
class Block:
    """Holds consecutive queries of the row, and the keys that they attend to."""

    queries: slice
    keys: torch.Tensor  # positions in the row, or slots in the pool
    distance: torch.Tensor  # [query, key]: how far back the key is; negative where it is hidden

    def __post_init__(self) -> None:
        self._masks: dict[tuple[int | None, torch.dtype], torch.Tensor] = {}

    def mask(self, window: int | None, heads_per_key: int, dtype: torch.dtype) -> torch.Tensor:
        if (window, dtype) not in self._masks:
            hidden = self.distance < 0
            if window is not None:
                hidden |= self.distance >= window
            additive = torch.zeros_like(hidden, dtype=dtype).masked_fill_(hidden, -torch.inf)
            self._masks[window, dtype] = additive.repeat(heads_per_key, 1)
        return self._masks[window, dtype]


def causal_blocks(start: int, count: int, keys: torch.Tensor) -> list[Block]:
    """Return the blocks for the last `count` tokens of a sequence whose whole history is `keys`.

    A masked key costs as much as any other. So on a CPU, a long run of tokens is cut into blocks,
    each without the keys that come after it. A GPU is faster with fewer calls.
    """
    positions = torch.arange(len(keys), device=keys.device, dtype=torch.int32)
    size = _BLOCK_QUERIES if keys.device.type == "cpu" else max(count, 1)
    earlier, blocks = len(keys) - count, []
    for first in range(0, count, size):
        last = min(first + size, count)
        seen = positions[: earlier + last]
        distance = seen[earlier + first :, None] - seen
        blocks.append(Block(slice(start + first, start + last), keys[: len(seen)], distance))
    return blocks


class KeyValuePool:
    """Stores keys and values by slot. Its memory pages are not touched until they are used."""

    def __init__(self, slots: int) -> None:
        self._slots = slots
        self._layers: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}

    def store(
        self, layer: int, slots: torch.Tensor, key: torch.Tensor, value: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        if layer not in self._layers:
            self._layers[layer] = (
                key.new_empty(self._slots, *key.shape[1:]),
                value.new_empty(self._slots, *value.shape[1:]),
            )
        keys, values = self._layers[layer]
        return keys.index_copy_(0, slots, key), values.index_copy_(0, slots, value)


@dataclass
class Layout:
    """Tells the packed attention which keys each query of the row may see."""

    blocks: list[Block]
    pool: KeyValuePool | None = None
    slots: torch.Tensor | None = None  # where in the pool each token of the row goes


def _attend(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: None,
    *,
    layout: Layout,
    scaling: float | None = None,
    sliding_window: int | None = None,
    **_: Any,
) -> tuple[torch.Tensor, None]:
    heads, key_heads, dtype = query.shape[1], key.shape[1], query.dtype
    if query.device.type == "cpu" and any(x.requires_grad for x in (query, key, value)):
        query, key, value = query.float(), key.float(), value.float()  # bf16's backward is slower.
    keys, values = key[0].transpose(0, 1), value[0].transpose(0, 1)  # [token, head, feature]
    if layout.pool is not None:
        keys, values = layout.pool.store(module.layer_idx, layout.slots, keys, values)
    outputs = []
    for block in layout.blocks:
        # Heads that share a key are stacked as further queries, so no key is copied for them.
        stacked = query[:, :, block.queries].reshape(1, key_heads, -1, query.shape[-1])
        output = torch.nn.functional.scaled_dot_product_attention(
            stacked,
            keys.index_select(0, block.keys).transpose(0, 1)[None],
            values.index_select(0, block.keys).transpose(0, 1)[None],
            attn_mask=block.mask(sliding_window, heads // key_heads, query.dtype),
            scale=scaling,
        )
        outputs.append(output.reshape(heads, -1, output.shape[-1]).transpose(0, 1))
    return torch.cat(outputs)[None].to(dtype), None


def pack_rows(rows: list[list[int]], shared: int, device: torch.device) -> dict[str, Any]:
    """Return model inputs for the rows, with their first `shared` tokens laid out only once."""
    tokens, positions = rows[0][:shared], list(range(shared))
    prefix = torch.arange(shared, device=device)
    blocks = causal_blocks(0, shared, prefix)
    for row in rows:
        start, own = len(tokens), len(row) - shared
        keys = torch.cat([prefix, torch.arange(start, start + own, device=device)])
        blocks += causal_blocks(start, own, keys)
        tokens = tokens + row[shared:]
        positions += range(shared, len(row))
    return {
        "input_ids": torch.tensor([tokens], device=device),
        "position_ids": torch.tensor([positions], device=device),
        "layout": Layout(blocks),
    }


def is_packed(model: Any) -> bool:
    return model.config.get_text_config()._attn_implementation == _NAME


def _has_plain_attention(config: Any) -> bool:
    kinds = set(getattr(config, "layer_types", None) or ())
    capped = getattr(config, "attn_logit_softcapping", None)
    return kinds <= {"full_attention", "sliding_attention"} and not capped


@torch.no_grad()
def use_packed_attention(model: Any) -> None:
    """Switch the model to packed attention, if that leaves its outputs on two rows unchanged.

    They do change if layers carry a state from token to token. Such a model keeps its own
    attention, and takes one row at a time.
    """
    if not _has_plain_attention(model.config.get_text_config()):
        return
    rows, own = (
        [list(range(10, 18)), [*range(10, 14), *range(30, 34)]],
        model.config._attn_implementation,
    )
    expected = model(torch.tensor(rows[1:], device=model.device), use_cache=False).logits[0, -1]
    AttentionInterface.register(_NAME, _attend)
    model.set_attn_implementation(_NAME)
    tolerance = 1e-3 if model.dtype == torch.float32 else 5e-2
    # The model may not pass the layout on to its attention.
    with contextlib.suppress(TypeError, ValueError, RuntimeError):
        actual = model(**pack_rows(rows, 4, model.device), use_cache=False).logits[0, -1]
        if (actual - expected).norm() <= tolerance * expected.norm():
            return
    model.set_attn_implementation(own)
