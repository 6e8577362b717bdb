"""What the two ways of using a model server have in common."""

import os
from dataclasses import dataclass
from typing import Any, Protocol

import httpx2

from model_ops.jobs import Weights


@dataclass(frozen=True)
class Endpoint:
    api_base: str
    model: str  # the name under which it serves the checkpoint
    make: str  # as the server calls itself: "vllm" and "sglang" take further fields


class Server(Protocol):
    adapters_only: bool

    def endpoint(self, weights: Weights) -> Endpoint:
        """Having loaded the weights, if they are not being served yet."""

    def forget(self, weights: Weights) -> None:
        """It has lost them, as it does when it is restarted."""

    def vacate(self) -> None:
        """Give back what memory it can."""

    def close(self) -> None: ...


def ask(method: str, address: str, timeout_s: float, body: Any = None) -> httpx2.Response:
    key = os.environ.get("OPENAI_API_KEY")
    headers = {"authorization": f"Bearer {key}"} if key else {}
    return httpx2.request(method, address, json=body, headers=headers, timeout=timeout_s)


def listed_models(api_base: str) -> list[dict[str, Any]]:
    """Raises httpx2.HTTPError, ValueError or KeyError."""
    return ask("GET", f"{api_base}/models", 30).raise_for_status().json()["data"]
