"""Starts a campaign's workers and sandboxes, on this machine or on a Ray cluster."""

import importlib.util
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from archive.concurrency import Check
from archive.errors import InputError
from coevo.run_lock import LOG
from coevo.settings.campaign import Campaign
from evaluators.sandbox.pool import Sandbox, Sandboxes
from model_ops.process.worker import LocalWorker, Worker

_SERVER, _BUILDER = "model_ops.local.serving.server", "model_ops.local.training.builder"


@dataclass(frozen=True)
class Workers:
    """Holds a campaign's inference workers, its training worker and its sandboxes."""

    server: Worker
    builder: Worker
    helping: Worker  # for a local judge or teacher, which would keep evicting the policy
    sandbox: Sandboxes


def start_workers(
    stack: ExitStack, campaign: Campaign, run: Path, modules: Sequence[str], check: Check
) -> Workers:
    log, memory_mb, hidden = run / LOG, campaign.harness.memory_mb, campaign.secrets(run)
    if campaign.ray is None:
        helpers = filter(None, [campaign.judge, campaign.simulator, campaign.teacher])
        shared = bool(campaign.policy.checkpoint) and any(helper.checkpoint for helper in helpers)
        server, helping = (LocalWorker(_SERVER, log, shares_cores=shared) for _ in range(2))
        builder = LocalWorker(_BUILDER, log)
        workers = Workers(server, builder, helping, Sandbox(memory_mb, log, modules, hidden))
    else:
        if importlib.util.find_spec("ray") is None:
            raise InputError("The campaign sets ray, which is not installed. Install coevo[ray].")
        from evaluators.sandbox.remote import RaySandbox
        from model_ops.cluster.connection import connected
        from model_ops.cluster.workers import RayWorker

        stack.enter_context(connected(campaign.ray))
        unconfined = campaign.harness.allow_unsandboxed
        workers = Workers(
            RayWorker(_SERVER, check, replicated=True),
            RayWorker(_BUILDER, check),
            RayWorker(_SERVER, check),
            RaySandbox(log, check, unconfined, memory_mb, modules, hidden),
        )
    for part in vars(workers).values():
        stack.enter_context(closing(part))
    return workers
