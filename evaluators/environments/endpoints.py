"""Describes an MCP server that is reached over HTTP, without importing the MCP client."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Endpoints:
    """Lists the running copies of one server. Each has a state of its own."""

    urls: Sequence[str]
    token_variable: str | None = None  # the environment variable that holds the bearer token
    outage_s: float = 600  # how long to wait for a copy that has gone down
