"""Gateways to a hosted model, and to a local one whose weights never change."""

from collections.abc import Callable

from archive.errors import InputError
from archive.ledger import Ledger
from coevo.settings.hosting import HostSettings
from model_ops.facts import ModelFacts, local_facts
from model_ops.gateway import Gateway, Patience
from model_ops.jobs import Weights
from model_ops.model_files import folder_id
from model_ops.prices import Price
from model_ops.providers import HostedProvider, LocalProvider
from model_ops.weights import PinnedModels
from model_ops.worker import Worker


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
    provider = HostedProvider(model, settings.api_base, price, settings.named_key(section))
    if "usd" in ledger.caps and provider.price is None:
        raise InputError(
            f'budget.usd cannot be kept: the price of "{model}" is not known. Set '
            f"{section}.usd_per_million_tokens = [INPUT, OUTPUT], or use another kind of budget."
        )
    patience = Patience(settings.timeout_s or usual_timeout_s, 60 * settings.outage_minutes)
    return provider.facts, Gateway(provider, ledger, patience, say, name=f"{section} {model}")


def fixed_model(
    checkpoint: str, models: PinnedModels, ledger: Ledger, server: Worker
) -> tuple[ModelFacts, Gateway]:
    folder = models.fetch(checkpoint)
    weights = Weights(id=folder_id(folder), model=folder)
    gateway = Gateway(LocalProvider(server, lambda _: weights), ledger)
    return local_facts(checkpoint, folder), gateway
