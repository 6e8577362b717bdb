"""Connects a campaign's [policy] and [judge] to their models."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from archive.ledger import Ledger
from archive.records import Checkpoint, content_id
from archive.store import Store
from coevo.config import JudgeSettings, PolicySettings
from coevo.hosting import connect
from evaluators.judge import Judge
from model_ops.checkpoints import Checkpoints
from model_ops.facts import ModelFacts, local_facts
from model_ops.gateway import Gateway
from model_ops.jobs import Weights
from model_ops.providers import LocalProvider
from model_ops.weights import fetch_model, folder_id
from model_ops.worker import Worker

_TIMEOUT_S = 300


@dataclass(frozen=True)
class Policy:
    start: Checkpoint
    facts: ModelFacts
    gateway: Gateway
    checkpoints: Checkpoints | None
    concurrency: int


def hosted_policy(settings: PolicySettings, ledger: Ledger, say: Callable[[str], None]) -> Policy:
    facts, gateway = connect("policy", settings.name, settings, _TIMEOUT_S, ledger, say)
    start = Checkpoint(id=content_id("hosted", settings.name), kind="hosted", source=settings.name)
    return Policy(start, facts, gateway, None, settings.concurrency or 8)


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
    gateway = Gateway(LocalProvider(server, checkpoints.weights), ledger)
    return Policy(
        start, local_facts(settings.name, folder), gateway, checkpoints, settings.concurrency or 48
    )


def fixed_model(checkpoint: str, ledger: Ledger, server: Worker) -> tuple[ModelFacts, Gateway]:
    """For a local model whose weights never change."""
    folder = fetch_model(checkpoint)
    weights = Weights(id=folder_id(folder), model=folder)
    return local_facts(checkpoint, folder), Gateway(
        LocalProvider(server, lambda _: weights), ledger
    )


def build_judge(
    settings: JudgeSettings, ledger: Ledger, server: Worker, say: Callable[[str], None]
) -> Judge:
    if settings.model:
        _, gateway = connect("judge", settings.model, settings, _TIMEOUT_S, ledger, say)
    else:
        _, gateway = fixed_model(settings.name, ledger, server)
    max_tokens = settings.max_tokens or (2048 if settings.model else 400)
    return Judge(settings.name, gateway, settings.rubric, max_tokens)
