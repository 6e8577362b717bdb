"""Tells from a provider's error whose fault it is, and how long to wait."""

import contextlib
import math
import re
import time
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any, Literal

from archive.keys import without_keys

Kind = Literal["account", "forbidden", "request", "busy", "timeout", "broken"]
_BY_STATUS: dict[Any, Kind] = {
    **dict.fromkeys((400, 413, 422), "request"),
    **dict.fromkeys((401, 402, 404), "account"),
    **dict.fromkeys((429, 529), "busy"),
    403: "forbidden",  # the key, or else this one request's content
    408: "timeout",
}
# Providers give these statuses that mislead: a spent quota as a rate limit or a bad request, and a
# prompt that is too long as a rate limit or a crash.
_ACCOUNT = re.compile(
    r"credit balance|insufficient.(quota|funds|balance|credits)|billing.hard.limit|"
    r"exceeded your current quota(?!.*retry)|API.key.(not valid|invalid|expired|client option)|"
    r"missing credentials",
    re.IGNORECASE | re.DOTALL,
)
_TOO_LONG = re.compile(
    r"maximum context length|context.(length|window|size).exceeded|exceeds? the (available )?"
    r"context|prompt is too long|request too large",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Fault:
    kind: Kind
    message: str
    retry_after_s: float = 0.0


def _retry_after_s(error: Exception) -> float:
    headers = getattr(error, "litellm_response_headers", None)
    headers = headers or getattr(getattr(error, "response", None), "headers", None) or {}
    value = next((v for name, v in headers.items() if name.lower() == "retry-after"), "")
    with contextlib.suppress(ValueError):
        return max(float(value), 0.0) if math.isfinite(float(value)) else 0.0
    with contextlib.suppress(ValueError):
        return max(parsedate_to_datetime(value).timestamp() - time.time(), 0.0)
    return 0.0


def fault_of(error: Exception) -> Fault:
    """LiteLLM gives every provider's errors a status code."""
    text = without_keys(str(error))  # providers quote keys in their errors
    kind = _BY_STATUS.get(getattr(error, "status_code", None), "broken")
    if isinstance(error, TimeoutError):
        kind = "timeout"
    elif _ACCOUNT.search(text):
        kind = "forbidden" if kind == "request" else "account"  # it may only be quoting a task
    elif _TOO_LONG.search(text):
        kind = "request"
    return Fault(kind, text[:500], _retry_after_s(error))
