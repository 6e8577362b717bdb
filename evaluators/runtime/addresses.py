"""Matches a request's address against the hosts that a campaign allows."""

from collections.abc import Collection
from urllib.parse import urlsplit

MODEL_HOST = "broker.invalid"  # where OpenAI's clients send requests, unless told otherwise
_USUAL_PORTS = {"http": 80, "https": 443}


def address_of(url: str) -> str:
    """Return a URL's host as `allow_hosts` names it, with the port unless that is the usual one."""
    parts = urlsplit(url)
    host = f"[{parts.hostname}]" if ":" in (parts.hostname or "") else parts.hostname or ""
    return host if parts.port in (None, _USUAL_PORTS.get(parts.scheme)) else f"{host}:{parts.port}"


def is_allowed(url: str, hosts: Collection[str]) -> bool:
    parts, address = urlsplit(url), address_of(url)
    # Parsers disagree about where the host begins in an address that has a user name.
    if parts.scheme not in _USUAL_PORTS or "@" in parts.netloc:
        return False
    return address in hosts or f"{address}:{_USUAL_PORTS[parts.scheme]}" in hosts
