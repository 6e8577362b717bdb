"""Connects a campaign's [policy] to its model."""

import logging
import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from archive.concurrency import CancelToken
from archive.errors import InputError
from archive.records import Checkpoint, Precision, content_id
from archive.store import Store
from coevo.running.gateways import Connector
from coevo.running.workers import Workers
from coevo.settings.sections import PolicySettings
from coevo.settings.thinking import template_mode
from model_ops.checkpoints.device import Device
from model_ops.checkpoints.facts import ModelFacts, local_facts
from model_ops.checkpoints.manager import CHECKPOINT_FOLDER, SERVING, Checkpoints
from model_ops.checkpoints.model_files import folder_id
from model_ops.gateway.gateway import Gateway, Timeouts
from model_ops.gateway.providers import LocalProvider
from model_ops.jobs import (
    ChoosePrecision,
    DeviceMemory,
    Fastest,
    MeasureMemory,
    TemplateMode,
    Weights,
)
from model_ops.process.placement import place
from model_ops.process.worker import Worker
from model_ops.servers.checkpoints import ServedCheckpoints
from model_ops.servers.endpoint import Server
from model_ops.servers.launched import LaunchedServers
from model_ops.servers.running import RunningServer
from model_ops.templates.chat_template import read_template, traits_of

logger = logging.getLogger(__name__)

_TIMEOUT_S = 300


@dataclass(frozen=True)
class Policy:
    """Holds the model that the agent calls, with its starting checkpoint and its gateway."""

    start: Checkpoint
    facts: ModelFacts
    gateway: Gateway
    checkpoints: Checkpoints | None
    concurrency: int
    close: Callable[[], None] = lambda: None
    device: Device | None = None  # set if it serves one checkpoint at a time
    replicas: int = 1

    @property
    def precision(self) -> Precision | None:
        return self.checkpoints.base.precision if self.checkpoints else None

    @property
    def template_mode(self) -> TemplateMode:
        return self.checkpoints.base.template_mode if self.checkpoints else "template_default"


def hosted_policy(settings: PolicySettings, connector: Connector) -> Policy:
    facts, gateway = connector.hosted("policy", settings.name, settings, _TIMEOUT_S)
    start = Checkpoint(id=content_id("hosted", settings.name), kind="hosted", source=settings.name)
    return Policy(start, facts, gateway, None, settings.concurrency or 8)


def _server(settings: PolicySettings, cancel: CancelToken, run: Path, builder: Worker) -> Server:
    folder = run.resolve() / CHECKPOINT_FOLDER / SERVING
    shutil.rmtree(folder, ignore_errors=True)
    key = settings.named_key("policy")
    if settings.api_base:
        return RunningServer(settings.api_base, folder, key or os.environ.get("OPENAI_API_KEY"))
    # A server that coevo starts gets no default key: any program could have taken its port.
    start_s = 60 * settings.outage_minutes
    # Without a named device, the server sees every GPU, so that it may spread over them.
    variables = place(settings.device).policy if settings.device else {}
    return LaunchedServers(
        settings.command, settings.servers, start_s, folder, builder, cancel.check, key, variables
    )


def policy_precision(
    settings: PolicySettings, folder: Path, store: Store, server: Worker
) -> Precision | None:
    """Choose the precision. A run with scores keeps its own, so that they stay comparable."""
    if store.setup and store.has_scores:
        kept = store.setup.precision
        if settings.precision not in (None, kept or "fp32"):
            raise InputError(
                f"policy.precision cannot change, because this run was scored in {kept or 'fp32'}. "
                "Remove the key, or start a new run with another --out."
            )
        return kept
    if settings.precision or settings.served:
        return settings.precision
    return server.call(ChoosePrecision(model=folder), Fastest).precision


def _mode_and_facts(
    settings: PolicySettings, folder: Path, store: Store
) -> tuple[TemplateMode, ModelFacts]:
    """Choose how the chat template is applied, and describe the model as it then behaves."""
    traits, facts = traits_of(read_template(folder)), local_facts(settings.name, folder)
    mode = template_mode(settings, traits, store)
    if mode == "template_default" and traits.thinking_on:
        store.warn(
            "This run began before policy.thinking existed, so the model still thinks or not as "
            "its chat template does by default. Start a new run to switch thinking off."
        )
    if traits.thinking_on and mode != "template_default":
        facts = replace(facts, thinks=mode == "thinking_on")
    return mode, facts


def _has_a_gpu(settings: PolicySettings, server: Worker) -> bool:
    """Return whether the policy runs on a CUDA card, as a running vLLM or SGLang is taken to."""
    return bool(settings.api_base) or server.call(MeasureMemory(), DeviceMemory).device == "cuda"


def local_policy(
    settings: PolicySettings, connector: Connector, store: Store, run: Path, workers: Workers
) -> Policy:
    folder = connector.models.fetch(settings.name)
    ledger, cancel = connector.ledger, connector.cancel
    mode, facts = _mode_and_facts(settings, folder, store)
    facts = replace(facts, accelerated=_has_a_gpu(settings, workers.server))
    if precision := policy_precision(settings, folder, store, workers.server):
        logger.info("The policy is served and trained in %s.", precision)
    base = Weights(id=folder_id(folder), model=folder, precision=precision, template_mode=mode)
    start = Checkpoint(id=base.id, kind="base", source=settings.name)
    replicas = 1 if settings.served else workers.replicas
    concurrency = settings.concurrency or 48 * replicas
    device = None if settings.api_base else Device()
    parts = store, ledger, cancel, run, base, workers.server, workers.builder
    if not settings.served:
        checkpoints = Checkpoints(*parts)
        gateway = Gateway(LocalProvider(workers.server, checkpoints.weights), ledger, cancel)
        checkpoints.shared_device = device if replicas == 1 else None
        return Policy(
            start, facts, gateway, checkpoints, concurrency, device=device, replicas=replicas
        )
    server = _server(settings, cancel, run, workers.builder)
    timeouts = Timeouts(settings.timeout_s or _TIMEOUT_S, 60 * settings.outage_minutes)
    served = ServedCheckpoints(*parts, host=server, timeouts=timeouts, say=connector.say)
    served.shared_device = device
    return Policy(start, facts, served.gateway, served, concurrency, server.close, device)


def start_policy(
    settings: PolicySettings, connector: Connector, store: Store, run: Path, workers: Workers
) -> Policy:
    if settings.model:
        return hosted_policy(settings, connector)
    return local_policy(settings, connector, store, run, workers)
