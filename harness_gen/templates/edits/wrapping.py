"""Lets an edit change what the wrapped harness is given, and what it sends to the model."""

import functools
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

Run = Callable[[Any, Any, Any], str]
Request = dict[str, Any]

_FRAME = 200  # the most characters around the prompt that are copied to examples
_rewrites: list[Callable[[Request], Request]] = []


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
    extra = (request.get("extra_body") or {}) | {"structured_outputs": constraint}
    return request | {"extra_body": extra}


def _rewritten(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def send(completions: Any, **request: Any) -> Any:
        for rewrite in reversed(_rewrites):
            request = rewrite(request)
        return method(completions, **request)

    return send


@functools.cache
def _intercept_requests() -> None:
    # The classes are patched, not one client, because a harness may build its own clients.
    from openai.resources.chat import AsyncCompletions, Completions

    for kind in (Completions, AsyncCompletions):
        kind.create, kind.parse = _rewritten(kind.create), _rewritten(kind.parse)


@contextmanager
def rewriting(rewrite: Callable[[Request], Request]) -> Iterator[None]:
    """Pass every chat request of this process through `rewrite`.

    This affects the whole process, so run only one task at a time in it.
    """
    _intercept_requests()
    _rewrites.append(rewrite)
    try:
        yield
    finally:
        _rewrites.pop()
