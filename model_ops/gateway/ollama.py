"""Fits Ollama's context to each request. By default, Ollama cuts a prompt that does not fit.

This file is copied into exports.
"""

import json
import threading
from dataclasses import replace
from typing import Any

from model_ops.gateway.litellm_client import Route
from model_ops.jobs import ChatRequest

_SMALLEST, _LARGEST = 8192, 262_144  # tokens
_BYTES_PER_TOKEN = 3
_USUAL_REPLY = 2048  # tokens, for a request that sets no limit

# Ollama reloads a model whenever the size changes, so the size only grows, and is shared by every
# role in which a campaign uses that model.
_sizes: dict[tuple[str | None, str], int] = {}
_lock = threading.Lock()


def with_chat_api(route: Route) -> Route:
    """Replace LiteLLM's "ollama/", which flattens the chat and hides that a reply was cut off."""
    prefix, _, name = route.model.partition("/")
    return replace(route, model=f"ollama_chat/{name}") if prefix == "ollama" else route


def context_sizes(route: Route, request: ChatRequest) -> list[int]:
    """Return the sizes to try: one that fits usual text, then one that fits a token to a byte."""
    prompt_bytes = len(json.dumps([request.messages, request.tools], ensure_ascii=False).encode())
    reply_tokens = request.max_tokens or _USUAL_REPLY
    size, sizes = _sizes.get((route.api_base, route.model), _SMALLEST), set()
    for prompt_tokens in (prompt_bytes // _BYTES_PER_TOKEN, prompt_bytes):
        while size < min(prompt_tokens + reply_tokens, _LARGEST):
            size *= 2
        sizes.add(size)
    return sorted(sizes)


def keep_context_size(route: Route, size: int) -> None:
    """Use at least this size from now on, since Ollama has answered with it."""
    key = route.api_base, route.model
    with _lock:
        _sizes[key] = max(_sizes.get(key, 0), size)


def context_fields(size: int) -> dict[str, Any]:
    """Return LiteLLM's arguments for a context of this size, whose overflow is an error."""
    return {"num_ctx": size, "extra_body": {"truncate": False, "shift": False}}
