"""Connects a campaign's [policy] and [judge] to their models."""

from dataclasses import dataclass
from pathlib import Path

from archive.errors import InputError
from archive.ledger import Ledger
from archive.records import Checkpoint, content_id
from archive.store import Store
from coevo.config import JudgeSettings, PolicySettings
from coevo.proposer_settings import ProposerSettings
from evaluators.judge import Judge
from model_ops.checkpoints import Checkpoints
from model_ops.facts import ModelFacts, local_facts
from model_ops.gateway import Gateway
from model_ops.jobs import Weights
from model_ops.providers import HostedProvider, LocalProvider, Price, Provider
from model_ops.weights import fetch_model, folder_id
from model_ops.worker import Worker


@dataclass(frozen=True)
class Policy:
    start: Checkpoint
    facts: ModelFacts
    provider: Provider
    checkpoints: Checkpoints | None
    concurrency: int


def hosted_provider(
    section: str,
    model: str,
    settings: PolicySettings | ProposerSettings,
    ledger: Ledger,
    timeout_s: float = 300,
) -> HostedProvider:
    given = settings.usd_per_million_tokens
    price = Price(given[0] / 1e6, given[1] / 1e6) if given else None
    provider = HostedProvider(model, settings.api_base, price, timeout_s)
    if "usd" in ledger.caps and provider.price is None:
        raise InputError(
            f'budget.usd cannot be kept: the price of "{model}" is not known. Set '
            f"{section}.usd_per_million_tokens = [INPUT, OUTPUT], or use another kind of budget."
        )
    return provider


def hosted_policy(settings: PolicySettings, ledger: Ledger) -> Policy:
    provider = hosted_provider("policy", settings.name, settings, ledger)
    start = Checkpoint(id=content_id("hosted", settings.name), kind="hosted", source=settings.name)
    return Policy(start, provider.facts, provider, None, settings.concurrency or 8)


def local_policy(
    settings: PolicySettings,
    ledger: Ledger,
    store: Store,
    run: Path,
    server: Worker,
    builder: Worker,
) -> Policy:
    folder = fetch_model(settings.name)
    base = Weights(id=folder_id(folder), model=folder)
    checkpoints = Checkpoints(store, ledger, run, base, server, builder)
    start = Checkpoint(id=base.id, kind="base", source=settings.name)
    provider = LocalProvider(server, checkpoints.weights)
    return Policy(
        start, local_facts(settings.name, folder), provider, checkpoints, settings.concurrency or 48
    )


def fixed_provider(checkpoint: str, server: Worker) -> tuple[ModelFacts, Provider]:
    """For a local model whose weights never change."""
    folder = fetch_model(checkpoint)
    weights = Weights(id=folder_id(folder), model=folder)
    return local_facts(checkpoint, folder), LocalProvider(server, lambda _: weights)


def build_judge(settings: JudgeSettings, ledger: Ledger, server: Worker) -> Judge:
    if settings.model:
        provider: Provider = hosted_provider("judge", settings.model, settings, ledger)
    else:
        _, provider = fixed_provider(settings.name, server)
    max_tokens = settings.max_tokens or (2048 if settings.model else 400)
    return Judge(settings.name, Gateway(provider, ledger), settings.rubric, max_tokens)
