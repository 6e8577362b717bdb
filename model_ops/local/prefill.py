"""Feeds tokens to a model with its own attention and cache, a chunk at a time.

This file is copied into exports, and so imports nothing from coevo.
"""

from typing import Any

import torch

# A pass's attention mask has a row for each of its tokens, and a column for each earlier one.
CHUNK_TOKENS = 1024


def feed(model: Any, tokens: list[int], cache: Any) -> tuple[torch.Tensor, Any]:
    """Return the logits after the last token, and the cache that now holds all the tokens."""
    for start in range(0, len(tokens), CHUNK_TOKENS):
        chunk = torch.tensor([tokens[start : start + CHUNK_TOKENS]], device=model.device)
        output = model(chunk, cache=cache, use_cache=True, logits_to_keep=1)
        cache = output.cache
    return output.logits[0, -1], cache
