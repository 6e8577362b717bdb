"""Tells a reply that the model finished from one that was cut off."""

# Providers invent further reasons, so any reason but these counts as cut off.
_NORMAL = ("stop", "tool_calls", "function_call")
_EXPLAINED = {"length": "at the token limit", "content_filter": "by the provider's filter"}


def is_cut_off(finish_reason: str) -> bool:
    return finish_reason not in _NORMAL


def how_cut_off(finish_reason: str) -> str:
    """Return the words that follow "cut off" in a sentence about the reply."""
    return _EXPLAINED.get(finish_reason, f'with the finish reason "{finish_reason[:40]}"')
