"""Makes one try at a call to a hosted model, in the same way for a campaign and for an export.

This file is copied into exports.
"""

import importlib.util
from typing import Any

from archive.episodes import ModelCall
from archive.errors import InputError, Stopped
from archive.secrets import without_keys
from model_ops.gateway.cut_prompts import cut_prompt_message
from model_ops.gateway.faults import CallFailed, Fault, fault_in_body, fault_of, with_retry_hints
from model_ops.gateway.litellm_client import (
    OtherHost,
    RawReply,
    Route,
    complete,
    embed,
    load_litellm,
    reply_in,
)
from model_ops.gateway.ollama import (
    context_fields,
    context_sizes,
    keep_context_size,
    with_chat_api,
)
from model_ops.gateway.parameters import (
    chat_fields,
    cut_at_stop,
    with_checked_json,
    without_ignored_sampling,
)
from model_ops.gateway.prices import billed_usage
from model_ops.jobs import ChatRequest

# LiteLLM imports these only at the first call, where their absence looks like an outage.
NEEDED_PACKAGES = {
    "vertex_ai": ("google.auth", "litellm[google]"),
    "bedrock": ("boto3", "boto3"),
    "sagemaker": ("boto3", "boto3"),
}


def _is_installed(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except ModuleNotFoundError:  # Its parent package is missing.
        return False


def _check_route(route: Route) -> None:
    try:
        provider = route.provider
    except load_litellm().BadRequestError as error:
        raise InputError(
            f'LiteLLM does not know who serves the model "{route.model}". Put the provider first, '
            f'as in "openai/{route.model}" for any OpenAI-compatible server. To run a hub model '
            "here, set checkpoint in place of model."
        ) from error
    for prefix, (module, package) in NEEDED_PACKAGES.items():
        if provider.startswith(prefix) and not _is_installed(module):
            raise InputError(
                f'The model "{route.model}" needs a package that is not installed. Run: '
                f'pip install "{package}"'
            )


def _failure(error: Exception, raw: RawReply) -> Exception:
    """Return what to raise in place of LiteLLM's error."""
    if isinstance(error, OtherHost):
        return Stopped(without_keys(str(error)), "refused")
    fault = fault_in_body(raw.error or error) if raw.status == 200 else fault_of(error)
    return CallFailed(with_retry_hints(fault, raw), raw.status)


def _fault_in_response(request: ChatRequest, response: Any, raw: RawReply) -> Fault | None:
    """Return what is wrong with a response that LiteLLM took for a success."""
    usage = getattr(response, "usage", None)
    billed = billed_usage(usage)
    bill = ModelCall(
        request={}, prompt_tokens=billed.prompt_tokens, completion_tokens=billed.completion_tokens
    )
    if reason := raw.get("promptFeedback", "blockReason"):
        return Fault("refused", f"Gemini blocked the prompt ({reason}).", reply=bill)
    if raw.error or not response.choices:
        return with_retry_hints(fault_in_body(raw.error or "Its reply held no choices."), raw)
    # Some servers count cached tokens only in the total.
    in_total = usage.total_tokens - usage.completion_tokens if usage else 0
    if message := cut_prompt_message(request, max(billed.prompt_tokens, in_total)):
        return Fault("too_long", message, reply=bill, tell_user=True)
    return None


class HostedClient:
    """Raises CallFailed for any error of the provider's, and fills in `raw` even then.

    It never retries, since nested retries would multiply the caller's timeout.
    """

    def __init__(self, route: Route) -> None:
        _check_route(route)
        self._route, self._chat_route = route, with_chat_api(route)

    def respond(self, request: ChatRequest, raw: RawReply, timeout_s: float | None = None) -> Any:
        """Return LiteLLM's response to a chat request."""
        route = self._chat_route
        fields = chat_fields(route, request) | {"timeout": timeout_s, "max_retries": 0}
        if route.provider != "ollama_chat":
            return self._send(request, fields, raw)
        *smaller, largest = context_sizes(route, request)
        for size in smaller:
            try:
                return self._send_to_ollama(request, fields, raw, size)
            except CallFailed as failure:
                if failure.fault.kind != "too_long":
                    raise
        return self._send_to_ollama(request, fields, raw, largest)

    def _send_to_ollama(
        self, request: ChatRequest, fields: dict[str, Any], raw: RawReply, size: int
    ) -> Any:
        response = self._send(request, fields | context_fields(size), raw)
        keep_context_size(self._chat_route, size)
        return response

    def _send(self, request: ChatRequest, fields: dict[str, Any], raw: RawReply) -> Any:
        try:
            response = complete(self._chat_route, fields, raw)
        except Exception as error:
            raise _failure(error, raw) from error
        if fault := _fault_in_response(request, response, raw):
            raise CallFailed(fault)
        return response

    def record(self, request: ChatRequest, response: Any, raw: RawReply) -> ModelCall:
        """Convert the response to the record that is stored, without its price."""
        usage = billed_usage(getattr(response, "usage", None))
        call = reply_in(request, response, raw).changed(
            prompt_tokens=usage.prompt_tokens, completion_tokens=usage.completion_tokens
        )
        call = cut_at_stop(request, without_ignored_sampling(self._chat_route, call, raw))
        return with_checked_json(self._chat_route, request, call)

    def embed(
        self, request: ChatRequest, raw: RawReply, timeout_s: float | None = None
    ) -> ModelCall:
        """Embed the content of each of the request's messages."""
        options = {"timeout": timeout_s} if timeout_s else {}
        try:
            return embed(self._route, request, raw, max_retries=0, **options)
        except Exception as error:
            raise _failure(error, raw) from error
