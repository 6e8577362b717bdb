"""Notices when a server has cut a prompt to fit its context, and answered as if it had not.

This file is copied into exports.
"""

import re

from model_ops.jobs import ChatRequest

# Tokenizers split at whitespace and ASCII punctuation, so each run of other characters is at least
# one token. Chinese and Japanese have no spaces, and average under three characters to a token.
_WORD = re.compile(r"[\u3040-\u9fff]{1,3}|[^\s!-&(-/:-@\[-`{-~\u3040-\u9fff]+")
_MARGIN = 0.8  # for the few tokens that span two words
_FEWEST_WORDS = 200  # Any context holds a shorter prompt.
_FEWEST_REPORTED = 32  # A lower count for a long prompt is a placeholder.


def _fewest_tokens(request: ChatRequest) -> int:
    """Return a lower bound on the prompt's tokens, whichever tokenizer and template it meets.

    Tools and earlier thinking are not counted, since a chat template may leave them out.
    """
    words = 0
    for message in request.messages:
        content = message.get("content") or ""
        if not isinstance(content, str):
            content = " ".join(part.get("text", "") for part in content)
        if message["role"] == "assistant":
            content = content.rpartition("</think>")[2]
        words += len(_WORD.findall(content))
    return words


def cut_prompt_message(request: ChatRequest, reported_tokens: int) -> str | None:
    """Say what to do if the server read too few tokens for this prompt, or else return None."""
    if reported_tokens < _FEWEST_REPORTED:
        return None
    fewest = _fewest_tokens(request)
    if fewest < _FEWEST_WORDS or reported_tokens >= _MARGIN * fewest:
        return None
    return (
        f"The prompt is too long, and the server cut it: it read {reported_tokens:,} tokens of at "
        f"least {fewest:,}. Give the server a larger context. For Ollama, call the model as "
        '"ollama_chat/NAME", or set OLLAMA_CONTEXT_LENGTH. For OpenRouter, choose a model with a '
        "larger context."
    )
