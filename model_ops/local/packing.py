"""Runs many sequences as one flat row, with no padding and each shared prefix computed once.

The model is transformers' own. Only its attention is replaced, by one that is told which keys
each query may see. Serving and training both use it.
"""

import contextlib
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from transformers import AttentionInterface

_NAME = "coevo_packed"
# A masked key costs as much as any other, so a CPU attends with few queries at a time, each time
# without the keys that come after them. A GPU is faster with fewer calls.
_CPU_QUERIES, _GPU_QUERIES = 128, 1024
_ALIGNMENT = 16  # CUDA's attention copies a mask unless its rows start at multiples of this.


class _Part(NamedTuple):
    queries: slice
    mask: torch.Tensor  # with a column for each of the block's keys, up to the last that it sees


@dataclass
class Block:
    """Holds consecutive queries of the row, and the keys that they attend to.

    If `distance` has fewer rows than there are queries, it describes the last of them, and the
    block is one run of tokens. The earlier queries then use the same mask without its first
    columns, so that masks take memory in proportion to the run's length, not to its square.
    """

    queries: slice
    keys: torch.Tensor  # positions in the row, or slots in the pool
    distance: torch.Tensor  # [query, key]: how far back the key is; negative where it is hidden

    def __post_init__(self) -> None:
        self._parts: dict[tuple[int | None, int, torch.dtype], list[_Part]] = {}

    def parts(self, window: int | None, heads_per_key: int, dtype: torch.dtype) -> list[_Part]:
        """Return the queries that attend in each call, with their mask."""
        kind = window, heads_per_key, dtype
        if kind not in self._parts:
            mask, (size, width) = self._mask(*kind), self.distance.shape
            start, stop, parts = self.queries.start, self.queries.stop, []
            for last in reversed(range(stop, start, -size)):
                first = max(last - size, start)
                own = mask[:, first - last :, stop - last : width]
                parts.append(_Part(slice(first, last), own.flatten(0, 1)))
            self._parts[kind] = parts
        return self._parts[kind]

    def _mask(self, window: int | None, heads_per_key: int, dtype: torch.dtype) -> torch.Tensor:
        hidden = self.distance < 0
        if window is not None:
            hidden |= self.distance >= window
        size, width = hidden.shape
        mask = hidden.new_zeros(heads_per_key, size, width + -width % _ALIGNMENT, dtype=dtype)
        mask[..., :width].masked_fill_(hidden, -torch.inf)
        return mask


def causal_block(start: int, count: int, keys: torch.Tensor) -> Block:
    """Return the block for the last `count` tokens of a sequence whose whole history is `keys`."""
    positions = torch.arange(len(keys), device=keys.device, dtype=torch.int32)
    size = min(count, _CPU_QUERIES if keys.device.type == "cpu" else _GPU_QUERIES)
    return Block(slice(start, start + count), keys, positions[-size:, None] - positions)


class KeyValuePool:
    """Stores keys and values by slot. Each layer's shape is taken from what it stores."""

    def __init__(self, slots: int) -> None:
        self.slots = slots  # This may be raised, and each layer then grows at its next use.
        self._layers: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}

    @property
    def nbytes(self) -> int:
        return sum(keys.nbytes + values.nbytes for keys, values in self._layers.values())

    def store(
        self, layer: int, slots: torch.Tensor, key: torch.Tensor, value: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        keys, values = self._layers.get(layer) or (key[:0], value[:0])
        if len(keys) < self.slots:
            keys, values = self._layers[layer] = self._grown(keys), self._grown(values)
        return keys.index_copy_(0, slots, key), values.index_copy_(0, slots, value)

    def _grown(self, stored: torch.Tensor) -> torch.Tensor:
        grown = stored.new_empty(self.slots, *stored.shape[1:])
        grown[: len(stored)] = stored
        return grown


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
        own_keys = keys.index_select(0, block.keys).transpose(0, 1)[None]
        own_values = values.index_select(0, block.keys).transpose(0, 1)[None]
        for queries, mask in block.parts(sliding_window, heads // key_heads, query.dtype):
            # Heads that share a key are stacked as further queries, so no key is copied for them.
            stacked = query[:, :, queries].reshape(1, key_heads, -1, query.shape[-1])
            seen = mask.shape[1]
            output = torch.nn.functional.scaled_dot_product_attention(
                stacked, own_keys[:, :, :seen], own_values[:, :, :seen], mask, scale=scaling
            )
            outputs.append(output.reshape(heads, -1, output.shape[-1]).transpose(0, 1))
    return torch.cat(outputs)[None].to(dtype), None


def pack_rows(rows: list[list[int]], shared: int, device: torch.device) -> dict[str, Any]:
    """Return model inputs for the rows, with their first `shared` tokens laid out only once."""
    tokens, positions = rows[0][:shared], list(range(shared))
    prefix = torch.arange(shared, device=device)
    blocks = [causal_block(0, shared, prefix)] if shared else []
    for row in rows:
        start, own = len(tokens), len(row) - shared
        keys = torch.cat([prefix, torch.arange(start, start + own, device=device)])
        if own:
            blocks.append(causal_block(start, own, keys))
        tokens = tokens + row[shared:]
        positions += range(shared, len(row))
    return {
        "input_ids": torch.tensor([tokens], device=device),
        "position_ids": torch.tensor([positions], device=device),
        "layout": Layout(blocks),
    }


def is_packed(model: Any) -> bool:
    return model.config.get_text_config()._attn_implementation == _NAME


def _keep_every_token(_: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Gemma 4's last layers skip tokens whose logits are not wanted, but a layout describes all."""
    return args, {name: value for name, value in kwargs.items() if name != "logits_to_keep"}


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
            model.get_decoder().register_forward_pre_hook(_keep_every_token, with_kwargs=True)
            return
    model.set_attn_implementation(own)
