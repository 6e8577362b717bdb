"""Requires consent to each address and code file before someone else's run is tested."""

import os
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from archive.database import FILE_NAME
from archive.errors import InputError
from archive.results import Setup
from coevo.settings.campaign import Campaign
from coevo.settings.sections import ModelSettings, PinnedSettings
from coevo.trust.code import code_file, with_its_imports
from coevo.trust.records import started_by_user, started_with_this_code
from evaluators.sandbox.confine import missing_isolation
from evaluators.scoring.scorers import split_reference
from model_ops.gateway.litellm_client import load_litellm

_Hosted = ModelSettings | PinnedSettings
_LOOPBACK = ("127.0.0.1", "::1", "localhost")
# LiteLLM reads PROVIDER_API_KEY for most providers, but not for these.
_OTHER_CREDENTIALS = {
    "bedrock": "your AWS credentials",
    "sagemaker": "your AWS credentials",
    "vertex_ai": "your Google Cloud credentials",
}


@dataclass(frozen=True)
class _Action:
    """Describes one thing that testing the run would do with the user's keys or rights."""

    target: str  # what the user gives to --trust
    description: str
    is_file: bool = False
    needs_consent: bool = True

    def is_named_by(self, given: str) -> bool:
        if self.is_file:
            return os.path.realpath(split_reference(given)[0]) == self.target
        return given.rstrip("/") == self.target.rstrip("/")


def _provider(settings: _Hosted) -> str:
    """Infer the provider from the model's name. LiteLLM's own look-up logs in to some of them."""
    if settings.model is None:
        return "openai"  # the protocol of a server that holds a checkpoint
    if "/" in settings.model:
        return settings.model.partition("/")[0]
    return load_litellm().model_cost.get(settings.model, {}).get("litellm_provider", "")


def _credentials(settings: _Hosted) -> str:
    provider = _provider(settings)
    if settings.api_key_env:
        return f"the key in {settings.api_key_env}"
    if provider == "openai":
        return "the key in OPENAI_API_KEY"
    if provider in _OTHER_CREDENTIALS:
        return _OTHER_CREDENTIALS[provider]
    usual = f" (usually {provider.upper()}_API_KEY)" if provider.isidentifier() else ""
    return f"the provider's default key{usual}"


def _is_local_and_keyless(settings: _Hosted) -> bool:
    """Return whether the model is on loopback and would be sent no key.

    A remote address needs consent even with no key, since it is sent what the tools read.
    """
    try:
        host = urlsplit(settings.api_base or "").hostname
    except ValueError:
        return False
    if host not in _LOOPBACK or _provider(settings) != "openai":
        return False
    # LiteLLM falls back on the default variable when it is given no key.
    return not any(map(os.environ.get, [settings.api_key_env or "", "OPENAI_API_KEY"]))


def _model_calls(campaign: Campaign) -> Iterator[_Action]:
    sections = {name: getattr(campaign, name) for name in ("policy", "judge", "simulator")}
    sections |= {f"model {name}": settings for name, settings in campaign.models.items()}
    for section, settings in sections.items():
        if settings is None or not (settings.model or settings.served):
            continue
        name = settings.model or settings.checkpoint
        address = settings.api_base or f"the provider's own address for {name}"
        keyless = _is_local_and_keyless(settings)
        description = f"send {_credentials(settings)} to {address}, for the {section}"
        if keyless:
            description += " (that variable is not set)"
        yield _Action(settings.api_base or name, description, needs_consent=not keyless)
        for header, value in settings.headers.items():
            # Even a plain header needs consent, since one can tell a proxy where to send the key.
            if isinstance(value, str):
                yield _Action(header, f'send the header "{header}: {value}" to {address}')
            else:
                yield _Action(value.env, f"send the value of {value.env} to {address}")


def _allowances(campaign: Campaign) -> Iterator[_Action]:
    settings = campaign.harness
    for host in settings.allow_hosts:
        yield _Action(host, f"let its harnesses send any HTTP request to {host}")
    for name in settings.env:
        yield _Action(name, f"give its harnesses the value of {name}")
    for field in settings.allow_fields:
        yield _Action(field, f"let its harnesses send the field {field} to the models")


def _suite_code(campaign: Campaign) -> Iterator[_Action]:
    if file := code_file(campaign):
        description = f"run {file} with your rights and environment"
        try:
            imports = [str(module) for module in with_its_imports(file)[1:]]
        except OSError as error:
            raise InputError(f"{error.filename} cannot be read: {error.strerror}.") from error
        if imports:
            description += f", and it may import {', '.join(imports)}"
        yield _Action(str(file), description, is_file=True)


def _unsandboxed_harnesses(campaign: Campaign, run: Path) -> Iterator[_Action]:
    if campaign.harness.allow_unsandboxed and missing_isolation():
        store = str((run / FILE_NAME).resolve())
        description = f"run the harnesses in {store} with your rights, as there is no sandbox here"
        yield _Action(store, description, is_file=True)


def _escaped(text: str) -> str:
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def _refusal(reason: str, run: Path, actions: list[_Action]) -> str:
    words = ["coevo", "test", str(run)]
    for target in dict.fromkeys(action.target for action in actions if action.needs_consent):
        words += ["--trust", target]
    lines = [f"{reason} Testing it would:", *(f"  - {action.description}" for action in actions)]
    if all(word.isprintable() for word in words):
        lines += ["If you trust all of that, run:", f"  {shlex.join(words)}"]
    else:
        lines.append("One of those names holds a control character, so do not trust this run.")
    return "\n".join(map(_escaped, lines))


def require_consent(setup: Setup, campaign: Campaign, run: Path, trusted: Sequence[str]) -> None:
    """Raise InputError unless the user started this campaign, or has named all that it would use.

    `campaign` is the one that was read back from `setup`, with its paths as they are now.
    """
    if not started_by_user(setup):
        reason = f"coevo has no record that you started {run} with the settings that it holds."
        actions = [
            *_model_calls(campaign),
            *_allowances(campaign),
            *_suite_code(campaign),
            *_unsandboxed_harnesses(campaign, run),
        ]
    elif not started_with_this_code(setup, campaign):
        reason = f"The scorer's code has changed since you started {run}."
        actions = list(_suite_code(campaign))
    else:
        return
    for action in actions:
        if action.needs_consent and not any(map(action.is_named_by, trusted)):
            raise InputError(_refusal(reason, run, actions))
