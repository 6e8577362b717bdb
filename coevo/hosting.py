"""The keys that every hosted model has, and the gateway to one."""

import re
from collections.abc import Callable
from typing import Annotated

from pydantic import AfterValidator

from archive.errors import InputError
from archive.keys import without_keys
from archive.ledger import Ledger
from archive.records import Record
from evaluators.settings import Positive, Prices
from model_ops.facts import ModelFacts
from model_ops.gateway import Gateway, Patience
from model_ops.providers import HostedProvider, Price

_CREDENTIAL = re.compile(r"//[^/@]*@|[?&][\w-]*(key|token|secret|password)=", re.IGNORECASE)


def _without_credentials(address: str) -> str:
    if _CREDENTIAL.search(address) or without_keys(address) != address:
        raise ValueError(
            "it holds a key or password, which would be stored with the run. Put that in the "
            "provider's environment variable, such as OPENAI_API_KEY"
        )
    return address


class HostSettings(Record):
    api_base: Annotated[str, AfterValidator(_without_credentials)] | None = None
    usd_per_million_tokens: Prices | None = None
    timeout_s: Positive | None = None
    outage_minutes: Positive = 10


def connect(
    section: str,
    model: str,
    settings: HostSettings,
    usual_timeout_s: float,
    ledger: Ledger,
    say: Callable[[str], None],
) -> tuple[ModelFacts, Gateway]:
    given = settings.usd_per_million_tokens
    price = Price(given[0] / 1e6, given[1] / 1e6) if given else None
    provider = HostedProvider(model, settings.api_base, price)
    if "usd" in ledger.caps and provider.price is None:
        raise InputError(
            f'budget.usd cannot be kept: the price of "{model}" is not known. Set '
            f"{section}.usd_per_million_tokens = [INPUT, OUTPUT], or use another kind of budget."
        )
    patience = Patience(settings.timeout_s or usual_timeout_s, 60 * settings.outage_minutes)
    return provider.facts, Gateway(provider, ledger, patience, say)
