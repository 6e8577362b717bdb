"""What the two ways of using a model server have in common."""

from dataclasses import dataclass, field
from typing import Any, Protocol

import httpx2

from model_ops.jobs import Weights


@dataclass(frozen=True)
class Endpoint:
    api_base: str
    model: str  # the name under which it serves the checkpoint
    make: str  # as the server calls itself: "vllm" and "sglang" take further fields
    key: str | None = field(repr=False)


class Server(Protocol):
    adapters_only: bool

    def endpoint(self, weights: Weights) -> Endpoint:
        """Having loaded the weights, if they are not being served yet."""

    def forget(self, weights: Weights) -> None:
        """It has lost them, as it does when it is restarted."""

    def vacate(self) -> None:
        """Give back what memory it can."""

    def close(self) -> None: ...


def ask(
    method: str, address: str, key: str | None, timeout_s: float, body: Any = None
) -> httpx2.Response:
    """Send one request. Redirects are not followed, so the key goes only to this address."""
    headers = {"authorization": f"Bearer {key}"} if key else {}
    return httpx2.request(method, address, json=body, headers=headers, timeout=timeout_s)


def listed_models(api_base: str, key: str | None) -> list[dict[str, Any]]:
    """Raises httpx2.HTTPError, ValueError or KeyError."""
    return ask("GET", f"{api_base}/models", key, 30).raise_for_status().json()["data"]
