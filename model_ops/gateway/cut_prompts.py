"""Notices when a server has cut a prompt to fit its context, and answered as if it had not.

This file is copied into exports.
"""

import re

from model_ops.jobs import ChatRequest

# Tokenizers split at whitespace and ASCII punctuation, so each run of other characters is at least
# one token. Chinese and Japanese have no spaces. A token is on average under three of their
# characters, but a common phrase in kana may be a single token.
_WORD = re.compile(
    r"[\u3040-\u30ff]{1,10}|[\u3100-\u9fff]{1,3}|[^\s!-&(-/:-@\[-`{-~\u3040-\u9fff]+"
)
_MARGIN = 0.8  # for the few tokens that span two words
_FEWEST_WORDS = 200  # Any context holds a shorter prompt.
_FEWEST_REPORTED = 32  # A lower count for a long prompt is a placeholder.
_USUAL_CONTEXTS = {1024 * 2**power for power in range(9)}
_CHARACTERS_PER_TOKEN = 5  # This is more than even plain English has.


def _shown_text(request: ChatRequest) -> str:
    """Return the messages' text without tools or earlier thinking, which a template may omit."""
    texts = []
    for message in request.messages:
        content = message.get("content") or ""
        if not isinstance(content, str):
            content = " ".join(part.get("text", "") for part in content)
        if message["role"] == "assistant":
            content = content.rpartition("</think>")[2]
        texts.append(content)
    return " ".join(" ".join(texts).split())


def cut_prompt_message(request: ChatRequest, reported_tokens: int) -> str | None:
    """Say what to do if the server read too few tokens for this prompt, or else return None."""
    if reported_tokens < _FEWEST_REPORTED:
        return None
    text = _shown_text(request)
    words = len(_WORD.findall(text))
    fewest = int(_MARGIN * words) if words >= _FEWEST_WORDS else 0
    if reported_tokens in _USUAL_CONTEXTS:  # Ollama cuts a long message to exactly its context.
        fewest = max(fewest, len(text) // _CHARACTERS_PER_TOKEN)
    if reported_tokens >= fewest:
        return None
    return (
        f"The prompt is too long, and the server cut it: it read {reported_tokens:,} tokens of at "
        f"least {fewest:,}. Give the server a larger context. For Ollama, call the model as "
        '"ollama_chat/NAME", or set OLLAMA_CONTEXT_LENGTH. For OpenRouter, choose a model with a '
        "larger context."
    )
