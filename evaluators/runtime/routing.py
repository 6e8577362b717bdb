"""Routes a process's HTTP requests to the broker, whichever client makes them."""

import asyncio
import base64
import contextlib
import importlib
import importlib.util
import json
import sys
import threading
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from types import ModuleType
from typing import Any
from urllib.parse import urlsplit

from evaluators.runtime.addresses import MODEL_HOST, is_allowed
from evaluators.runtime.chat_api import ChatApi, Json, Unsupported
from evaluators.runtime.embeddings_api import EmbeddingsApi
from evaluators.runtime.messages_api import MessagesApi
from evaluators.runtime.proxies import Ask
from evaluators.runtime.responses_api import ResponsesApi
from evaluators.runtime.sockets import Request, Respond, Response, serve_sockets, text_response

HOOKS_MODULE = "coevo_runtime"  # the name under which a harness can import `rewriting`
_HTTPX = ("httpx2", "httpx")  # The providers' clients use the first, and accept the second.
_REFUSED = 400  # a status that clients do not retry
_rewrites: list[Callable[[Json], Json]] = []


@contextlib.contextmanager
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
    return text_response(_REFUSED, json.dumps((api or ChatApi()).error(message)))


class Responder:
    """Answers requests to each of the model APIs, by asking the broker."""

    def __init__(self, ask: Ask, pinned: Collection[str] = ()) -> None:
        self._ask, self._pinned = ask, pinned
        self._apis = [ChatApi(), ResponsesApi(), MessagesApi(), EmbeddingsApi()]

    def __call__(self, path: str, content: bytes) -> Response | None:
        """Return the response, or None if the path is not one of a model API."""
        api = next((api for api in self._apis if path.endswith(api.path)), None)
        if api is None:
            return None
        try:
            body = json.loads(content)
            request = dict(api.to_chat(body))
        except Unsupported as error:
            self._ask({"kind": "blocked", "what": "feature", "target": error.feature})
            return refusal(str(error), api)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            return refusal(f"The request to {path} is malformed: {error!r}.", api)
        if api.kind == "chat" and request.get("model") not in self._pinned:
            for rewrite in reversed(_rewrites):
                request = rewrite(request)
        completion = self._ask({"kind": api.kind, "body": request})
        if "error" in completion:
            return refusal(completion["error"]["message"], api)
        reply = api.reply(body, completion)
        if body.get("stream"):
            return text_response(200, "".join(api.stream(reply)), "text/event-stream")
        return text_response(200, json.dumps(reply))


@dataclass(frozen=True)
class Router:
    """Tells model calls from other requests. The broker decides which of those may be made."""

    ask: Ask
    models: Responder
    hosts: Collection[str] = ()

    def __call__(self, request: Request) -> Response:
        """Return the response, or raise ConnectionError or TimeoutError if there is none."""
        address = urlsplit(request.url)
        # One of the user's own services may have a path such as /responses too.
        is_for_a_service = is_allowed(request.url, self.hosts) and b'"model"' not in request.body
        may_be_a_model_call = request.method == "POST" and not is_for_a_service
        if may_be_a_model_call and (response := self.models(address.path, request.body)):
            return response
        if address.hostname == MODEL_HOST:
            blocked = self.ask({"kind": "blocked", "what": "endpoint", "target": address.path})
            return refusal(blocked["error"]["message"])
        body = base64.b64encode(request.body).decode()
        reply = self.ask({"kind": "http", **request._asdict(), "body": body})
        if "error" in reply:
            kind = TimeoutError if reply["error"].get("timed_out") else ConnectionError
            raise kind(reply["error"]["message"])
        return Response(reply["status"], reply["headers"], base64.b64decode(reply["body"]))


async def _on_a_thread(work: Callable[[], Any]) -> Any:
    """Await the work on a thread of its own. The event loop's executor runs only a few at once."""
    future: Future[Any] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(future)


def _route_transports(http: Any, respond: Respond) -> None:
    def handle(transport: Any, request: Any) -> Any:
        url = str(request.url.copy_with(userinfo=b""))  # By now, that is in a header.
        timeout_s = request.extensions.get("timeout", {}).get("read") or None
        sent = request.headers.multi_items(), request.read()
        try:
            status, headers, body = respond(Request(request.method, url, *sent, timeout_s))
        except ConnectionError as error:
            raise http.ConnectError(str(error), request=request) from None
        except TimeoutError as error:
            raise http.ReadTimeout(str(error), request=request) from None
        return http.Response(status, headers=[*map(tuple, headers)], content=body)

    async def handle_async(transport: Any, request: Any) -> Any:
        await request.aread()
        return await _on_a_thread(partial(handle, transport, request))

    http.HTTPTransport.handle_request = handle
    http.AsyncHTTPTransport.handle_async_request = handle_async


def route_httpx(ask: Ask, respond: Respond | None = None) -> None:
    """Answer httpx's requests directly, which spares most agents a thread and a socket a call."""
    for name in filter(importlib.util.find_spec, _HTTPX):
        _route_transports(importlib.import_module(name), respond or Router(ask, Responder(ask)))


def route(ask: Ask, pinned: Collection[str], hosts: Collection[str]) -> None:
    """Send all of this process's later requests to `ask`, instead of to the network."""
    # A harness cannot import coevo, and this file has another name in an export.
    sys.modules[HOOKS_MODULE] = hooks = ModuleType(HOOKS_MODULE)
    vars(hooks).update(rewriting=rewriting)
    router = Router(ask, Responder(ask, pinned), hosts)
    route_httpx(ask, router)
    serve_sockets(router, lambda to: ask({"kind": "blocked", "what": "connection", "target": to}))
