"""Defines the [mcp] section of campaign.toml."""

import os
import re
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, model_validator

from archive.errors import InputError
from archive.secrets import declare_key, without_keys
from coevo.settings.hosting import VariableName
from coevo.settings.proposer import Command
from evaluators.environments.endpoints import Endpoints
from evaluators.environments.placing import Placing
from evaluators.settings import Count, OneOrMore, Positive

_KEY_PARAMETER = re.compile(r"(key|token|secret|password|auth\w*)=", re.IGNORECASE)


def _declared(variable: str) -> str:
    declare_key(variable)
    return variable


def _server_url(url: str) -> str:
    parts = urlsplit(url)
    if "@" in parts.netloc or _KEY_PARAMETER.search(parts.query) or without_keys(url) != url:
        raise ValueError(
            "it holds a key or password, which would be stored with the run. Put that in an "
            "environment variable, and give the variable's name as api_key_env"
        )
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError('give the whole address, such as "http://127.0.0.1:8000/mcp"')
    return url


class McpSettings(Placing):
    command: Command = []
    # It is validated first, so that its key is known by the time that url is checked.
    api_key_env: Annotated[VariableName, AfterValidator(_declared)] | None = None
    url: Annotated[list[Annotated[str, AfterValidator(_server_url)]], OneOrMore] = []
    reset: str = "reset"
    check: str = "check"
    processes: Count = 1
    timeout_s: Positive = 60
    outage_minutes: Positive = 10

    @model_validator(mode="after")
    def _keys_suit_the_transport(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("set either command (a server to start) or url (one that is running)")
        for key in ("api_key_env", "outage_minutes"):
            if self.command and getattr(self, key) != type(self).model_fields[key].default:
                raise ValueError(f"{key} is for a server with a url. Remove it")
        repeats_a_url = len({url.rstrip("/") for url in self.url}) < len(self.url)
        if self.url and (self.processes > 1 or repeats_a_url):
            raise ValueError(
                "episodes that ran at once on one url would share its state. Start several copies "
                "of the server, and list each once in url, without processes"
            )
        return self

    def server(self) -> list[str] | Endpoints:
        """Return the command that starts the server, or how to reach the copies that run."""
        if self.command:
            return self.command
        if self.api_key_env and not os.environ.get(self.api_key_env, "").strip():
            raise InputError(
                "mcp.api_key_env names an environment variable that is not set. Set it to the "
                "server's bearer token, or remove api_key_env."
            )
        return Endpoints(self.url, self.api_key_env, 60 * self.outage_minutes)
