"""Defines the settings that every hosted model has, and keeps API keys out of them."""

import os
import re
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from archive.errors import InputError
from archive.records import Record
from archive.secrets import declare_key, without_keys
from evaluators.settings import Positive, Prices

_CREDENTIAL = re.compile(r"//[^/@]*@|[?&][\w-]*(key|token|secret|password)=", re.IGNORECASE)
_HOST = re.compile(r"(?:[\w.-]+|\[[0-9a-f:]+\])(?::(\d{1,5}))?", re.ASCII | re.IGNORECASE)
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_HEADER = re.compile(r"[A-Za-z][A-Za-z0-9_-]*")
_SECRET_HEADER = re.compile(r"auth|key|token|secret|password|cookie|credential", re.IGNORECASE)
# Names are made of words, and keys of long runs of letters and digits.
_RANDOM_RUN = re.compile(r"[^_]{24}|(?=[^_]*\d)[^_]{16}")


def _without_credentials(address: str) -> str:
    if _CREDENTIAL.search(address) or without_keys(address) != address:
        raise ValueError(
            "it holds a key or password, which would be stored with the run. Put that in an "
            "environment variable, and give the variable's name as api_key_env"
        )
    return address


def _key_variable(name: object) -> str:
    """Check that this names a variable, and keep its value out of the run from now on."""
    if not isinstance(name, str) or not _is_variable(name):
        # The message leaves the value out, since it may be a key.
        raise ValueError(
            'it must be the name of an environment variable, such as "TEAM_API_KEY", and this '
            "may be the key itself. Put the key in a variable, and give that variable's name"
        )
    declare_key(name)
    return name


def _is_variable(name: str) -> bool:
    if not _VARIABLE.fullmatch(name):
        return False
    return name in os.environ or not (_RANDOM_RUN.search(name) or without_keys(name) != name)


def _passed_variable(name: str) -> str:
    if not _is_variable(name):
        raise ValueError(
            'give only the names of variables, such as "CRM_TOKEN", and set their values in the '
            "environment"
        )
    return name


def _host(text: str) -> str:
    if not _HOST.fullmatch(text) or int(_HOST.sub(r"\1", text) or 0) >= 2**16:
        raise ValueError(
            'give each as HOST or HOST:PORT, such as "crm.example.com" or "127.0.0.1:8080", with '
            "no scheme, path or wildcard"
        )
    return text.lower()


VariableName = Annotated[str, AfterValidator(_passed_variable)]
Host = Annotated[str, AfterValidator(_host)]


class FromVariable(Record):
    """Names the environment variable that holds a header's secret value."""

    env: str


def _checked_header(name: str, value: object) -> str | FromVariable:
    if not _HEADER.fullmatch(name) or name.lower() in ("host", "content-length"):
        raise ValueError('give each header an ordinary name, such as "X-Team"')
    if isinstance(value, FromVariable):
        return value
    if isinstance(value, dict) and value.keys() == {"env"}:
        return FromVariable(env=_key_variable(value["env"]))
    if not (isinstance(value, str) and value.isascii() and value.isprintable()):
        raise ValueError(f'give {name} as one line of ASCII text, or as {{ env = "VARIABLE" }}')
    is_secret = _SECRET_HEADER.search(name) or value.startswith(("Bearer ", "Basic "))
    if is_secret or without_keys(value) != value:
        raise ValueError(
            f"{name} may hold a secret, which would be stored with the run. Put its value in an "
            f'environment variable, and write {name} = {{ env = "VARIABLE" }}'
        )
    return value


def _checked_headers(headers: object) -> object:
    if not isinstance(headers, dict):
        raise ValueError('give a table, as in headers = { X-Team = "search" }')
    return {name: _checked_header(str(name), value) for name, value in headers.items()}


class HostSettings(Record):
    """Says how to reach a hosted model, what it costs, and how long to wait for it."""

    # It is validated first, so that its key is known by the time that api_base is checked.
    api_key_env: Annotated[str, BeforeValidator(_key_variable)] | None = None
    api_base: Annotated[str, AfterValidator(_without_credentials)] | None = None
    api_version: Annotated[str, Field(pattern=r"^[\w.-]+$")] | None = None
    base_model: Annotated[str, Field(min_length=1)] | None = None
    headers: Annotated[dict[str, str | FromVariable], BeforeValidator(_checked_headers)] = {}
    usd_per_million_tokens: Prices | None = None
    timeout_s: Positive | None = None
    outage_minutes: Positive = 10

    def header_values(self, section: str) -> dict[str, str]:
        """Return the headers to send, with the secret ones read from the environment."""
        values = {}
        for name, value in self.headers.items():
            if isinstance(value, str):
                values[name] = value
            elif secret := os.environ.get(value.env, "").strip():
                values[name] = secret
            else:
                variable = value.env if value.env.isupper() else "that variable"
                raise InputError(
                    f"{section}.headers.{name} names an environment variable that is not set. Set "
                    f"{variable} to the header's value, or remove the header."
                )
        return values

    def refuse_provider_keys(self) -> None:
        """Raise ValueError if a key is set that a checkpoint would ignore."""
        for key in ("api_version", "base_model", "headers"):
            if getattr(self, key):
                raise ValueError(f"{key} is for a hosted model. Set model, or remove it")

    def named_key(self, section: str) -> str | None:
        """Return the key in the variable that `api_key_env` names, or None if it names none."""
        if self.api_key_env is None:
            return None
        if key := os.environ.get(self.api_key_env, "").strip():
            return key
        # A name that is not in capitals could be a short key, and so is not repeated.
        variable = self.api_key_env if self.api_key_env.isupper() else "that variable"
        raise InputError(
            f"{section}.api_key_env names an environment variable that is not set. Set {variable} "
            "to the model's key, or remove api_key_env to use the provider's usual variable."
        )
