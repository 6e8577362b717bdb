"""Calls LiteLLM so that it contacts only the model's provider, with only that provider's key.

This file is copied into exports.
"""

import array
import base64
import contextlib
import importlib
import json
import logging
import os
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any, NoReturn
from urllib.parse import urlsplit

from archive.episodes import ModelCall
from model_ops.gateway.reasoning import reasoning_state, without_state
from model_ops.jobs import ChatRequest

NO_KEY = "none"  # Clients require a key, even for local servers that need none.
_SWITCHES = {
    "LITELLM_MODE": "PRODUCTION",  # or it loads the nearest .env
    "LITELLM_OFFLINE_MODE": "True",  # no tokenizers, exchange rates or blog posts are downloaded
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
}
OPENAI_ROUTES = {"openai", "custom_openai", "aiohttp_openai"}
_MOST_REDIRECTS = 10
# These are servers' finish reasons for a reply that the model ended by itself.
_NORMAL_ENDINGS = {"stop", "stop_sequence", "end_turn", "end", "eos", "eos_token", "complete"}
_NORMAL_ENDINGS |= {"completed", "finished", "tool_calls", "tool_call", "tool_use", "function_call"}


class OtherHost(Exception):
    """Signals that a call was not sent, because it would go to a server the user did not name."""


@dataclass(frozen=True)
class Route:
    """Says where a hosted model's calls go, and with which key and headers."""

    model: str
    api_base: str | None = None
    api_key: str | None = field(default=None, repr=False)  # None is the provider's usual variable.
    api_version: str | None = None
    base_model: str | None = None  # the model behind a deployment's name
    headers: dict[str, str] = field(default_factory=dict, repr=False)

    @cached_property
    def _resolved(self) -> tuple[str, ...]:
        return load_litellm().get_llm_provider(self.model, api_base=self.api_base)[:2]

    @property
    def name(self) -> str:
        """Return the model's name without its provider."""
        return self._resolved[0]

    @property
    def provider(self) -> str:
        return self._resolved[1]

    @property
    def host(self) -> str | None:
        return urlsplit(self.api_base or "").hostname


@dataclass
class RawReply:
    """Holds a call's last HTTP response. LiteLLM drops parts of it, and all of it on an error."""

    status: int | None = None
    body: Any = None
    headers: dict[str, str] = field(default_factory=dict)  # with their names in lower case
    sent: bytes = b""  # the body of the request, as LiteLLM rewrote it

    def request_body(self) -> dict[str, Any]:
        """Return the JSON object that was sent, which is empty if it was anything else."""
        try:
            body = json.loads(self.sent)
        except ValueError:
            return {}
        return body if isinstance(body, dict) else {}

    def get(self, *path: str | int) -> Any:
        """Return the value at this path in the JSON body, or None if there is none."""
        value = self.body
        try:
            for step in path:
                value = value[step]
        except (LookupError, TypeError):
            return None
        return value

    @property
    def error(self) -> object:
        """Return the error object in the body. Some servers put an empty one in every reply."""
        for error in (self.get("error"), self.get("choices", 0, "error")):
            said = error.get("message") or error.get("code") if isinstance(error, dict) else error
            if said:
                return error
        return None


@dataclass
class _Call:
    provider: str
    only_host: str | None  # the host that a named key or a header is meant for
    withheld_key: str | None
    raw: RawReply
    refusal: OtherHost | None = None

    def refuse(self, message: str) -> NoReturn:
        self.refusal = OtherHost(message)
        raise self.refusal


_CALL: ContextVar[_Call | None] = ContextVar("litellm_call", default=None)


def keep_litellm_offline() -> None:
    """Turn off LiteLLM's own downloads. It reads some of these switches as it is imported."""
    os.environ.update(_SWITCHES)


@cache
def load_litellm() -> Any:
    """Import LiteLLM, with its downloads turned off and its requests checked."""
    keep_litellm_offline()
    import litellm

    litellm.suppress_debug_info = True
    # It warns of each parameter that it drops. coevo says so itself where that matters.
    litellm.verbose_logger.setLevel(logging.ERROR)
    litellm.disable_hf_tokenizer_download = True
    # This asks the hub about a "huggingface/" model after every call, and has no switch.
    litellm.utils._get_max_position_embeddings = lambda model_name: None
    # LiteLLM builds its own clients and has no setting for their redirects, so the class is
    # wrapped. Requests that are made outside `complete` pass through unchanged.
    for library in ("httpx", "httpx2"):
        client = importlib.import_module(library).Client
        client.send = _checked(client.send)
    # coevo prices and records its own calls. LiteLLM's doing so too is half of its time for one.
    records = importlib.import_module("litellm.litellm_core_utils.litellm_logging").Logging
    for name in ("response_cost_calculator", "success_handler"):
        setattr(records, name, _skipped_for_our_calls(getattr(records, name)))
    return litellm


def _skipped_for_our_calls(method: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *arguments, **options: None if _CALL.get() else method(*arguments, **options)


def _checked(send: Callable[..., Any]) -> Callable[..., Any]:
    def checked_send(client: Any, request: Any, **options: Any) -> Any:
        if (call := _CALL.get()) is None:
            return send(client, request, **options)
        _check_request(call, request)
        call.raw.status, call.raw.body, call.raw.headers = None, None, {}
        call.raw.sent = request.read() or call.raw.sent  # Some providers are then polled.
        for _ in range(_MOST_REDIRECTS):
            response = send(client, request, **options | {"follow_redirects": False})
            if response.next_request is None:
                break
            response.close()
            request = response.next_request
            _check_redirect(call, response.url, request.url)
        call.raw.status, call.raw.headers = response.status_code, dict(response.headers)
        if not options.get("stream"):
            with contextlib.suppress(ValueError):
                call.raw.body = response.json()
        return response

    return checked_send


def _check_request(call: _Call, request: Any) -> None:
    # Text-completion routes look for a chat template on the hub, and have a default without it.
    if request.url.host == "huggingface.co" and call.provider != "huggingface":
        raise ConnectionError("The model is not served by huggingface.co.")
    if call.only_host and request.url.raw_host != call.only_host.encode("idna"):
        call.refuse(
            f"LiteLLM would send the key in api_key_env, or the headers, to {request.url.host}, "
            "which is not the host of api_base. Remove api_base, or call the model as "
            '"openai/NAME".'
        )
    if call.withheld_key:
        for name, value in list(request.headers.items()):
            if value.removeprefix("Bearer ") == call.withheld_key:
                request.headers[name] = value.replace(call.withheld_key, NO_KEY)


def _check_redirect(call: _Call, old: Any, new: Any) -> None:
    """Refuse a redirect to another server. httpx would pass on headers such as x-api-key."""
    same_scheme_or_safer = new.scheme in (old.scheme, "https")
    if (new.host, new.port) != (old.host, old.port) or not same_scheme_or_safer:
        call.refuse(
            f"{old.netloc.decode()} redirects to {new.scheme}://{new.netloc.decode()}{new.path}, "
            "and nothing was sent there. If you trust that server, set api_base to its address."
        )


def _fallback_key(provider: str) -> str | None:
    """Return OpenAI's key if LiteLLM might send it to this provider in place of its own."""
    company = provider.removeprefix("text-completion-")
    if company in OPENAI_ROUTES or company not in load_litellm().openai_compatible_providers:
        return None
    key, stem = os.environ.get("OPENAI_API_KEY"), company.upper().partition("_")[0]
    own = [os.environ[name] for name in os.environ if stem in name and name != "OPENAI_API_KEY"]
    return None if key in own else key  # the user may have set one key under both names


def _restore_finish_reason(choice: Any, raw: RawReply) -> None:
    """Put back a finish reason that LiteLLM has turned into "stop", as it does with errors."""
    limit = raw.request_body().get("max_output_tokens") if raw.get("output") else None
    written = raw.get("usage", "output_tokens") or 0
    if limit and written >= limit and choice.finish_reason == "stop":
        choice.finish_reason = "length"  # llama.cpp's Responses API calls every reply completed.
    original = (
        raw.get("choices", 0, "finish_reason")
        or raw.get("candidates", 0, "finishReason")
        or raw.get("stop_reason")
        or raw.get("finish_reason")
        or (getattr(choice, "provider_specific_fields", None) or {}).get("native_finish_reason")
    )
    if not isinstance(original, str) or original.lower() in _NORMAL_ENDINGS:
        return
    if choice.finish_reason not in ("length", "content_filter"):
        choice.finish_reason = original.lower()


@contextlib.contextmanager
def _calling(route: Route, raw: RawReply) -> Iterator[dict[str, Any]]:
    """Check the requests that LiteLLM makes in the block, and yield its arguments for the model."""
    api_key = route.api_key
    only_host = route.host if api_key or route.headers else None
    withheld_key = None if api_key else _fallback_key(route.provider)
    if route.api_base and route.provider == "openai" and not os.environ.get("OPENAI_API_KEY"):
        api_key = api_key or NO_KEY
    address: dict[str, Any] = {"model": route.model, "api_base": route.api_base, "api_key": api_key}
    optional = {
        "api_version": route.api_version,
        "base_model": route.base_model,
        "extra_headers": dict(route.headers),  # LiteLLM adds its own to the dict that it is given.
    }
    call = _Call(route.provider, only_host, withheld_key, raw)
    token = _CALL.set(call)
    try:
        yield address | {name: value for name, value in optional.items() if value}
    except Exception:
        if call.refusal:  # LiteLLM disguises it as a connection error
            raise call.refusal from None
        raise
    finally:
        _CALL.reset(token)


def complete(route: Route, fields: dict[str, Any], raw: RawReply) -> Any:
    """Return LiteLLM's chat completion, and fill in `raw` even if the call fails."""
    with _calling(route, raw) as address:
        response = load_litellm().completion(**address, drop_params=True, **fields)
    for choice in response.choices[:1]:
        _restore_finish_reason(choice, raw)
    return response


def reply_in(request: ChatRequest, response: Any, raw: RawReply) -> ModelCall:
    """Convert LiteLLM's response to the record that is stored, without its usage."""
    choice = response.choices[0]
    message = choice.message.model_dump(exclude_none=True)
    return ModelCall(
        request=request.model_dump(exclude_none=True),
        text=_storable(message.get("content")),
        reasoning=_storable(message.get("reasoning_content")),
        tool_calls=[without_state(call) for call in message.get("tool_calls") or []],
        reasoning_state=reasoning_state(request, message, raw.get("choices", 0, "message")),
        finish_reason=choice.finish_reason or "stop",
        logprobs=_logprobs_in(response) if request.logprobs else None,
    )


def _storable(text: str | None) -> str:
    return (text or "").encode(errors="replace").decode()  # JSON lets lone surrogates through


def _logprobs_in(response: Any) -> list[dict[str, Any]] | None:
    """Return the log-probability of each token of a completion, in OpenAI's form."""
    tokens = getattr(getattr(response.choices[0], "logprobs", None), "content", None)
    return [token.model_dump() for token in tokens] if tokens else None


def _vector(embedding: list[float] | str) -> list[float]:
    if isinstance(embedding, str):
        return array.array("f", base64.b64decode(embedding)).tolist()
    return embedding


def embed(route: Route, request: ChatRequest, raw: RawReply, **more: Any) -> ModelCall:
    """Embed the content of each of the request's messages, and fill in `raw` even if that fails."""
    texts = [message["content"] for message in request.messages]
    fields = {"input": texts, **(request.extra_body or {}), **more}
    if "dimensions" in fields:  # Otherwise LiteLLM allows it only for OpenAI's own models.
        fields["allowed_openai_params"] = ["dimensions"]
    with _calling(route, raw) as address:
        response = load_litellm().embedding(**address, **fields)
    rows = sorted(response.data, key=lambda row: row["index"])
    if len(rows) != len(texts):
        raise ValueError(f"Its reply held {len(rows)} embeddings for {len(texts)} texts.")
    reported = response.usage.prompt_tokens if response.usage else 0
    return ModelCall(
        request=request.model_dump(exclude_none=True),
        vectors=[_vector(row["embedding"]) for row in rows],
        prompt_tokens=reported or len(str(texts)) // 4,
    )
