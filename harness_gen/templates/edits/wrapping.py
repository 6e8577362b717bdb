"""Lets an edit change what the harness beneath it is given, and what it sends to the model."""

import functools
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

Run = Callable[[Any, Any, Any], str]
Request = dict[str, Any]

_FRAME = 200  # characters
_rewrites: list[Callable[[Request], Request]] = []


class Changed:
    """An object with some attributes replaced."""

    def __init__(self, original: Any, **replaced: Any) -> None:
        self._original = original
        vars(self).update(replaced)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)


def place_of(prompt: str, messages: list[Any]) -> int | None:
    """Of the last user's message that holds the prompt."""
    for at, message in reversed(list(enumerate(messages))):
        is_user = isinstance(message, dict) and message.get("role") == "user"
        if is_user and prompt in str(message.get("content")):
            return at
    return None


def with_examples(
    request: Request, prompt: str, pairs: Iterable[tuple[str, str]], framed: bool = False
) -> Request:
    """Each request and its answer as two turns, just before the prompt. If `framed`, each gets
    the words that the harness put around the prompt, unless those are many or hold it too."""
    messages = list(request["messages"])
    if (at := place_of(prompt, messages)) is not None:
        asked = messages[at]["content"]
        once = isinstance(asked, str) and asked.count(prompt) == 1
        if framed and once and len(asked) - len(prompt) <= _FRAME:
            pairs = [(asked.replace(prompt, other), answer) for other, answer in pairs]
        turns = (zip(("user", "assistant"), pair, strict=True) for pair in pairs)
        messages[at:at] = [{"role": role, "content": text} for two in turns for role, text in two]
    return request | {"messages": messages}


def held_to(request: Request, **constraint: Any) -> Request:
    """Unless it asks for a form of its own."""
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
    # On the classes, because a harness may build clients of its own.
    from openai.resources.chat import AsyncCompletions, Completions

    for kind in (Completions, AsyncCompletions):
        kind.create, kind.parse = _rewritten(kind.create), _rewritten(kind.parse)


@contextmanager
def rewriting(rewrite: Callable[[Request], Request]) -> Iterator[None]:
    """Pass every chat request of this process through `rewrite`. So: one task at a time."""
    _intercept_requests()
    _rewrites.append(rewrite)
    try:
        yield
    finally:
        _rewrites.pop()
