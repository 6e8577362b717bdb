"""Defines what launched servers and already running servers have in common."""

from dataclasses import dataclass, field
from typing import Any, Protocol

import httpx2

from model_ops.jobs import Weights


@dataclass(frozen=True)
class Endpoint:
    """Says where and under what name a checkpoint is served."""

    api_base: str
    model: str  # the name under which it serves the checkpoint
    make: str  # the server's name for itself; "vllm" and "sglang" take extra fields
    key: str | None = field(repr=False)


class Server(Protocol):
    """Makes checkpoints available on a model server."""

    adapters_only: bool

    def endpoint(self, weights: Weights) -> Endpoint:
        """Return the endpoint for these weights, loading them first if necessary."""

    def forget(self, weights: Weights) -> None:
        """Record that the server has lost these weights, as it does when it restarts."""

    def vacate(self) -> None:
        """Free as much of the server's memory as possible."""

    def close(self) -> None: ...


def ask(
    method: str, address: str, key: str | None, timeout_s: float, body: Any = None
) -> httpx2.Response:
    """Send one request. Redirects are not followed, so the key goes only to this address."""
    headers = {"authorization": f"Bearer {key}"} if key else {}
    return httpx2.request(method, address, json=body, headers=headers, timeout=timeout_s)


def listed_models(api_base: str, key: str | None) -> list[dict[str, Any]]:
    """Return the server's models. Raise httpx2.HTTPError, ValueError or KeyError on failure."""
    return ask("GET", f"{api_base}/models", key, 30).raise_for_status().json()["data"]
