"""Lets an edit change what the wrapped harness is given, and what it sends to the model."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import Any

Run = Callable[[Any, Any, Any], str]
Request = dict[str, Any]

_FRAME = 200  # the most characters around the prompt that are copied to examples


class Changed:
    """Wraps an object, and replaces some of its attributes."""

    def __init__(self, original: Any, **replaced: Any) -> None:
        self._original = original
        vars(self).update(replaced)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)


def place_of(prompt: str, messages: list[Any]) -> int | None:
    """Return the index of the last user message that contains the prompt, or None."""
    for at, message in reversed(list(enumerate(messages))):
        is_user = isinstance(message, dict) and message.get("role") == "user"
        if is_user and prompt in str(message.get("content")):
            return at
    return None


def with_examples(
    request: Request, prompt: str, pairs: Iterable[tuple[str, str]], framed: bool = False
) -> Request:
    """Insert each example as a user and an assistant message, just before the prompt.

    If `framed`, each example gets the text that the harness put around the prompt, unless that text
    is long or repeats the prompt.
    """
    messages = list(request["messages"])
    if (at := place_of(prompt, messages)) is not None:
        asked = messages[at]["content"]
        once = isinstance(asked, str) and asked.count(prompt) == 1
        if framed and once and len(asked) - len(prompt) <= _FRAME:
            pairs = [(asked.replace(prompt, other), answer) for other, answer in pairs]
        turns = (zip(("user", "assistant"), pair, strict=True) for pair in pairs)
        messages[at:at] = [{"role": role, "content": text} for two in turns for role, text in two]
    return request | {"messages": messages}


def with_prompt(request: Request, prompt: str, other: str) -> Request:
    """Put other text in the prompt's place, where it last occurs."""
    messages = list(request["messages"])
    at = place_of(prompt, messages)
    if at is not None and isinstance(messages[at]["content"], str):
        before, _, after = messages[at]["content"].rpartition(prompt)
        messages[at] = messages[at] | {"content": before + other + after}
    return request | {"messages": messages}


def held_to(request: Request, **constraint: Any) -> Request:
    """Constrain the reply, unless the request already has tools or a response format."""
    if request.get("tools") or request.get("response_format"):
        return request
    return request | {"structured_outputs": constraint}


def rewriting(rewrite: Callable[[Request], Request]) -> AbstractContextManager[None]:
    """Pass each request to the policy through `rewrite`, while the context is open.

    The request has the form of Chat Completions, whichever API and client the harness uses.
    """
    import coevo_runtime  # It exists only in the sandbox and in an export.

    return coevo_runtime.rewriting(rewrite)
