"""Classifies a provider's errors by whose fault they are, and reads how long to wait."""

import contextlib
import math
import re
import time
from dataclasses import dataclass, replace
from email.utils import parsedate_to_datetime
from typing import Literal

from archive.episodes import ModelCall
from archive.secrets import without_keys
from model_ops.gateway.litellm_client import RawReply

Kind = Literal[
    "account",  # the key, the credit or the model's name is refused
    "too_long",  # the request does not fit in the model's context
    "refused",  # either this request's fault, or something that affects all, such as a spend limit
    "empty",  # an empty reply, from either the model or a failing provider
    "unusual",  # a reply whose finish reason is not known here
    "failed",  # an error that came with status 200
    "busy",
    "timeout",
    "broken",
]
# The keys are strings, since an error in a reply's body may give a number or a name as its code.
_BY_CODE: dict[str, Kind] = {
    **dict.fromkeys(("400", "403", "413", "422"), "refused"),
    **dict.fromkeys(("401", "402", "404"), "account"),
    **dict.fromkeys(("429", "529"), "busy"),
    "408": "timeout",
    **dict.fromkeys(("invalid_request_error", "content_filter"), "refused"),
    **dict.fromkeys(("invalid_api_key", "authentication_error", "model_not_found"), "account"),
    **dict.fromkeys(("insufficient_quota", "billing_error"), "account"),
    **dict.fromkeys(("rate_limit_exceeded", "rate_limit_error", "overloaded_error"), "busy"),
    "context_length_exceeded": "too_long",
}
# Providers give these errors misleading statuses: a spent quota looks like a rate limit or a bad
# request, and a prompt that is too long looks like a rate limit or a crash.
_ACCOUNT = re.compile(
    r"credit balance|insufficient.(quota|funds|balance|credits)|billing.hard.limit|"
    r"exceeded your current quota(?!.*retry)|API.key.(not valid|invalid|expired|client option)|"
    r"missing credentials",
    re.IGNORECASE | re.DOTALL,
)
_TOO_LONG = re.compile(
    r"maximum context length|context.(length|window|size).exceeded|exceeds? the (available )?"
    r"context|prompt is too long|request too large|exceeds the maximum number of tokens",
    re.IGNORECASE,
)
_USUAL_ENDINGS = {"stop", "length", "tool_calls", "function_call", "content_filter"}
_FAILED_ENDING = re.compile(
    r"error|abort|cancel|fail|interrupt|timeout|overload|unavailable|insufficient_system_resource"
)


@dataclass(frozen=True)
class Fault:
    """Describes why one try at a model call failed."""

    kind: Kind
    message: str
    retry_after_s: float = 0.0
    reply: ModelCall | None = None  # any reply that came despite the fault, which is billed
    is_final: bool = False  # The provider says that sending this request again will not help.
    tell_user: bool = False  # The message says what the user should change.


class CallFailed(Exception):
    """Carries a Fault from a provider to the gateway."""

    def __init__(self, fault: Fault, status_code: int | None = None) -> None:
        super().__init__(fault.message)
        self.fault, self.status_code = fault, status_code


def _seconds(value: object) -> float:
    with contextlib.suppress(ValueError):
        seconds = float(str(value))
        return max(seconds, 0.0) if math.isfinite(seconds) else 0.0
    return 0.0


def _retry_after_s(raw: RawReply) -> float:
    """Return the wait that the response asks for, or zero if it asks for none."""
    if milliseconds := _seconds(raw.headers.get("retry-after-ms")):
        return milliseconds / 1000
    value = raw.headers.get("retry-after", "")
    if seconds := _seconds(value):
        return seconds
    with contextlib.suppress(ValueError):
        return max(parsedate_to_datetime(value).timestamp() - time.time(), 0.0)
    # Gemini gives it in the body, which its OpenAI-compatible API wraps in a list.
    details = raw.get("error", "details") or raw.get(0, "error", "details")
    for detail in details if isinstance(details, list) else []:
        if isinstance(detail, dict) and "retryDelay" in detail:
            return _seconds(str(detail["retryDelay"]).removesuffix("s"))
    return 0.0


def with_retry_hints(fault: Fault, raw: RawReply) -> Fault:
    """Correct a fault by the response's own status and headers, which LiteLLM loses or changes."""
    kind, wait_s = fault.kind, _retry_after_s(raw)
    should_retry = raw.headers.get("x-should-retry")
    if kind == "broken":  # LiteLLM reports a status that it does not expect, such as 529, as 500.
        kind = _BY_CODE.get(str(raw.status), kind)
    if raw.status == 402 and wait_s:  # OpenRouter's credit is held by calls that are in flight.
        kind = "busy"
    if should_retry == "true" and kind in ("refused", "account"):
        kind = "broken"
    return replace(fault, kind=kind, retry_after_s=wait_s, is_final=should_retry == "false")


def _corrected(kind: Kind, text: str) -> Kind:
    """Return the kind that an error's words show, if its code is misleading."""
    if _ACCOUNT.search(text):
        # A refusal may only be quoting a task.
        return "refused" if kind == "refused" else "account"
    return "too_long" if _TOO_LONG.search(text) else kind


def fault_of(error: Exception) -> Fault:
    """Classify an error by the status code that LiteLLM gives it, and then by its words."""
    if isinstance(error, CallFailed):
        return error.fault
    text = without_keys(str(error))  # providers quote keys in their errors
    kind = _corrected(_BY_CODE.get(str(getattr(error, "status_code", None)), "broken"), text)
    if isinstance(error, TimeoutError):
        kind = "timeout"
    return Fault(kind, text[:500])


def fault_in_body(error: object) -> Fault:
    """Classify the error object, or the message, of a reply that came with status 200."""
    fields = error if isinstance(error, dict) else {}
    text = without_keys(str(fields.get("message") or error))
    # The code is either an HTTP status or a name, which some providers give as the type.
    codes = [str(fields.get(name)) for name in ("code", "status", "type")]
    known = [_BY_CODE[code] for code in codes if code in _BY_CODE]
    kind = _corrected(known[0] if known else "broken", text)
    # The server has answered, so even a timeout that it reports leaves no call running.
    return Fault("failed" if kind in ("broken", "timeout") else kind, text[:500])


def fault_in_reply(call: ModelCall) -> Fault | None:
    """Return the reason, if there is one, to doubt that this is the model's own answer."""
    ending = f'Its reply ended with the finish reason "{call.finish_reason}".'
    if _FAILED_ENDING.search(call.finish_reason):
        return Fault("failed", ending, reply=call)
    wrote = call.text.strip() or call.reasoning.strip() or call.tool_calls
    # A reasoning model can spend all of its tokens on thoughts that the provider does not show.
    if not wrote and call.finish_reason != "length":
        return Fault("empty", "Its reply was empty.", reply=call)
    if call.finish_reason not in _USUAL_ENDINGS:
        return Fault("unusual", ending, reply=call)
    return None
