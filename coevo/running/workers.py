"""Starts a campaign's workers and sandboxes, on this machine or on a Ray cluster."""

import importlib.util
import os
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from archive.concurrency import Check
from archive.errors import InputError
from coevo.run_lock import LOG
from coevo.settings.campaign import Campaign
from evaluators.sandbox.mounts import MOUNTS_FOLDER
from evaluators.sandbox.pool import Allowances, Sandbox, Sandboxes
from model_ops.jobs import DeviceMemory, MeasureMemory
from model_ops.process.placement import place
from model_ops.process.worker import LocalWorker, Worker, WorkerError

_SERVER, _BUILDER = "model_ops.local.serving.server", "model_ops.local.training.builder"


@dataclass(frozen=True)
class Workers:
    """Holds a campaign's inference workers, its training worker and its sandboxes."""

    server: Worker
    builder: Worker
    helping: Worker  # for a local judge or teacher, which would keep evicting the policy
    sandbox: Sandboxes
    replicas: int = 1  # how many copies of the inference worker there can be
    helping_shares_memory: bool = False  # whether it may hold a model where training happens


def _allowances(campaign: Campaign, run: Path) -> Allowances:
    settings = campaign.harness
    for name in settings.env:
        if name not in os.environ:
            raise InputError(
                f"harness.env names {name}, which is not set. Set it, or remove it there."
            )
    variables = {name: os.environ[name] for name in settings.env}
    return Allowances(
        mounts=run / MOUNTS_FOLDER, processes=settings.allow_processes, variables=variables
    )


def check_device(device: str | None, server: Worker) -> None:
    """Raise InputError if the campaign names a device that the worker cannot use."""
    if device in (None, "cpu"):
        return
    try:
        server.call(MeasureMemory(), DeviceMemory)
    except WorkerError as error:
        raise InputError(
            f'policy.device is "{device}", which cannot be used here. Name another device, or '
            f"remove the key. The worker reported: {error}"
        ) from None


def start_workers(
    stack: ExitStack, campaign: Campaign, run: Path, modules: Sequence[str], check: Check
) -> Workers:
    log, memory_mb, hidden = run / LOG, campaign.harness.memory_mb, campaign.secrets(run)
    allowed = _allowances(campaign, run)
    helpers = filter(None, [campaign.judge, campaign.simulator, campaign.teacher])
    has_local_helper = any(helper.checkpoint for helper in helpers)
    uses_helping = has_local_helper or bool(campaign.flywheel.checkpoint)
    if campaign.ray is None:
        shared = bool(campaign.policy.checkpoint) and has_local_helper
        placement = place(campaign.policy.device)
        workers = Workers(
            LocalWorker(_SERVER, log, shares_cores=shared, variables=placement.policy),
            LocalWorker(_BUILDER, log, variables=placement.policy),
            LocalWorker(_SERVER, log, shares_cores=shared, variables=placement.helpers),
            Sandbox(memory_mb, log, modules, hidden, allowed),
            helping_shares_memory=uses_helping and placement.is_shared,
        )
    else:
        if campaign.policy.device:
            raise InputError(
                "policy.device is for workers on this machine, and Ray places its own. Remove "
                "policy.device or ray."
            )
        if importlib.util.find_spec("ray") is None:
            raise InputError("The campaign sets ray, which is not installed. Install coevo[ray].")
        from evaluators.sandbox.remote import RaySandbox
        from model_ops.cluster.connection import connected
        from model_ops.cluster.workers import RayWorker

        stack.enter_context(connected(campaign.ray))
        unconfined = campaign.harness.allow_unsandboxed
        replicated = RayWorker(_SERVER, check, replicated=True)
        workers = Workers(
            replicated,
            RayWorker(_BUILDER, check),
            RayWorker(_SERVER, check),
            RaySandbox(log, check, unconfined, memory_mb, modules, hidden, allowed),
            replicated.most_replicas(),
            helping_shares_memory=uses_helping,
        )
    for part in (workers.server, workers.builder, workers.helping, workers.sandbox):
        stack.enter_context(closing(part))
    return workers
