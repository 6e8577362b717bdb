"""Makes a harness's HTTP requests to the hosts that the campaign allows, on its behalf."""

import base64
import re
import ssl
from contextlib import closing
from functools import cache
from typing import Any, Literal

import httpx2
from pydantic import Base64Bytes, PositiveFloat

from archive.clock import active_time
from archive.episodes import HostCall
from archive.records import Record

_LARGEST_RESPONSE = 8 << 20
_NOT_CONNECTED = (httpx2.ConnectError, httpx2.ConnectTimeout)
_NOT_ANSWERED = (httpx2.NetworkError, httpx2.TimeoutException, httpx2.RemoteProtocolError)
_PROBE_S = 10
# A value under such a name, in JSON or in a form, as when the harness logs in to its service.
_CREDENTIAL = re.compile(
    r"""(\b(?:(?:access|refresh|id|auth|session)_?token|(?:client_?)?secret|password|api_?key)"""
    r"""(?:"\s*:\s*"|=))(?:(?<=")(?:[^"\\]|\\.)+|(?<==)[^&"\s]+)""",
    re.IGNORECASE,
)
_RECORDED = 20_000  # bytes of each body
# These describe one connection or one encoding. A harness's own `host` could reach another site.
_NOT_PASSED_ON = {"host", "connection", "keep-alive", "upgrade", "te", "expect", "accept-encoding"}
_NOT_PASSED_ON |= {"content-length", "transfer-encoding"}


class HostRequest(Record):
    kind: Literal["http"]
    method: str
    url: str
    headers: list[tuple[str, str]]
    body: Base64Bytes
    timeout_s: PositiveFloat | None = None  # the harness's own, for each wait

    @property
    def record(self) -> HostCall:
        return HostCall(method=self.method, url=_masked(self.url), sent=_start_of(self.body))


def _masked(text: str) -> str:
    return _CREDENTIAL.sub(r"\1HIDDEN", text)


def _start_of(body: bytes) -> str:
    return _masked(body[:_RECORDED].decode(errors="replace"))


def as_reply(status: int, headers: list[tuple[str, str]], body: bytes) -> dict[str, Any]:
    return {"status": status, "headers": headers, "body": base64.b64encode(body).decode()}


@cache
def _client() -> httpx2.Client:
    return httpx2.Client(limits=httpx2.Limits(max_connections=None, max_keepalive_connections=0))


def _read(response: httpx2.Response, deadline: float) -> bytes:
    body = bytearray()
    for chunk in response.iter_bytes():
        body += chunk
        if len(body) > _LARGEST_RESPONSE:
            raise ValueError(f"the response is over {_LARGEST_RESPONSE >> 20} MB")
        if active_time() > deadline:
            raise ValueError("the response took too long")
    return bytes(body)


def _is_a_certificate_error(error: BaseException | None) -> bool:
    while error and not isinstance(error, ssl.SSLCertVerificationError):
        error = error.__cause__ or error.__context__
    return error is not None


def _is_down(url: str, error: Exception) -> bool:
    """Tell a host that is down from one that fails on this request, which is the harness's."""
    if isinstance(error, _NOT_CONNECTED):
        return True
    if not isinstance(error, _NOT_ANSWERED):
        return False
    timeouts = {"timeout": httpx2.Timeout(_PROBE_S).as_dict()}
    try:
        _client().send(httpx2.Request("HEAD", httpx2.URL(url).join("/"), extensions=timeouts))
    except httpx2.HTTPError:
        return True
    return False


def call_host(asked: HostRequest, timeout_s: float) -> tuple[HostCall, dict[str, Any]]:
    """Return the record of the request, and the reply for the harness.

    A redirect goes back to the harness, so that its target is checked too. No cookie is kept.
    """
    headers = [pair for pair in asked.headers if pair[0].lower() not in _NOT_PASSED_ON]
    waits = httpx2.Timeout(timeout_s, read=min(asked.timeout_s or timeout_s, timeout_s))
    timeouts, deadline = {"timeout": waits.as_dict()}, active_time() + timeout_s
    try:
        request = httpx2.Request(
            asked.method, asked.url, headers=headers, content=asked.body, extensions=timeouts
        )
        with closing(_client().send(request, stream=True)) as response:
            body = _read(response, deadline)
    except (httpx2.HTTPError, httpx2.InvalidURL, ValueError) as error:
        problem = f"{type(error).__name__}: {error}"
        if _is_a_certificate_error(error):
            problem += ". To trust your own authority, set SSL_CERT_FILE to its certificate"
        record = asked.record.changed(received=problem, unreachable=_is_down(asked.url, error))
        timed_out = isinstance(error, httpx2.TimeoutException)
        return record, {"error": {"message": problem, "timed_out": timed_out}}
    dropped = {*_NOT_PASSED_ON, "content-encoding"}  # The body has been decoded.
    headers = [pair for pair in response.headers.multi_items() if pair[0] not in dropped]
    record = asked.record.changed(status=response.status_code, received=_start_of(body))
    return record, as_reply(response.status_code, headers, body)
