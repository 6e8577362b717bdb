"""Routes a process's requests to model APIs to the broker, whichever HTTP client makes them."""

import importlib
import importlib.util
import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

from evaluators.runtime.chat_api import ChatApi, Json, Unsupported
from evaluators.runtime.messages_api import MessagesApi
from evaluators.runtime.proxies import Ask
from evaluators.runtime.responses_api import ResponsesApi
from evaluators.runtime.sockets import Response, serve_sockets

HOOKS_MODULE = "coevo_runtime"  # the name under which a harness can import `rewriting`
_HTTPX = ("httpx2", "httpx")  # The providers' clients use the first, and accept the second.
_REFUSED = 400  # a status that clients do not retry
_rewrites: list[Callable[[Json], Json]] = []


@contextmanager
def rewriting(rewrite: Callable[[Json], Json]) -> Iterator[None]:
    """Pass each request to the policy through `rewrite`, in the form of Chat Completions.

    When blocks are nested, the innermost one's function is applied first.
    """
    _rewrites.append(rewrite)
    try:
        yield
    finally:
        _rewrites.remove(rewrite)


def refusal(message: str, api: ChatApi | None = None) -> Response:
    return Response(_REFUSED, json.dumps((api or ChatApi()).error(message)))


class Responder:
    """Answers requests to each of the model APIs, by asking for a chat completion."""

    def __init__(self, ask: Ask) -> None:
        self._ask, self._apis = ask, [ChatApi(), ResponsesApi(), MessagesApi()]

    def __call__(self, path: str, content: bytes) -> Response | None:
        """Return the response, or None if the path is not one of a model API."""
        api = next((api for api in self._apis if path.endswith(api.path)), None)
        if api is None:
            return None
        try:
            body = json.loads(content)
            request = dict(api.to_chat(body))
        except Unsupported as error:
            return refusal(str(error), api)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            return refusal(f"The request to {path} is malformed: {error!r}.", api)
        for rewrite in reversed(_rewrites):
            request = rewrite(request)
        completion = self._ask({"kind": "chat", "body": request})
        if "error" in completion:
            return refusal(completion["error"]["message"], api)
        reply = api.reply(body, completion)
        if body.get("stream"):
            return Response(200, "".join(api.stream(reply)), "text/event-stream")
        return Response(200, json.dumps(reply))


def _route_transports(http: Any, responder: Responder) -> None:
    def handle(transport: Any, request: Any) -> Any:
        status, text, content_type = responder(request.url.path, request.read()) or refusal(
            "A harness can call only Chat Completions, Responses and Anthropic Messages."
        )
        return http.Response(status, text=text, headers={"content-type": content_type})

    async def handle_async(transport: Any, request: Any) -> Any:
        return handle(transport, request)

    http.HTTPTransport.handle_request = handle
    http.AsyncHTTPTransport.handle_async_request = handle_async


def route_httpx(responder: Responder) -> None:
    """Answer httpx's requests directly, which spares most agents a thread and a socket a call."""
    for name in filter(importlib.util.find_spec, _HTTPX):
        _route_transports(importlib.import_module(name), responder)


def route(ask: Ask) -> None:
    """Send all of this process's later requests to `ask`, instead of to the network."""
    # A harness cannot import coevo, and this file has another name in an export.
    sys.modules[HOOKS_MODULE] = hooks = ModuleType(HOOKS_MODULE)
    vars(hooks).update(rewriting=rewriting)
    responder = Responder(ask)
    route_httpx(responder)
    serve_sockets(responder)
