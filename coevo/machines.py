"""Starts a campaign's workers and sandboxes, on this machine or on a Ray cluster."""

import importlib.util
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from archive.errors import InputError
from archive.waiting import Check
from coevo.config import Campaign
from coevo.occupancy import LOG
from evaluators.sandbox.pool import Sandbox, Sandboxes
from model_ops.worker import LocalWorker, Worker

_SERVER, _BUILDER = "model_ops.local.server", "model_ops.local.builder"


@dataclass(frozen=True)
class Machines:
    server: Worker
    builder: Worker
    judging: Worker  # its own, or a local judge and the policy would keep evicting each other
    sandbox: Sandboxes


def start_machines(
    stack: ExitStack, campaign: Campaign, run: Path, modules: Sequence[str], check: Check
) -> Machines:
    log, memory_mb, hidden = run / LOG, campaign.harness.memory_mb, campaign.secrets(run)
    if campaign.ray is None:
        server, builder, judging = (LocalWorker(m, log) for m in (_SERVER, _BUILDER, _SERVER))
        machines = Machines(server, builder, judging, Sandbox(memory_mb, log, modules, hidden))
    else:
        if importlib.util.find_spec("ray") is None:
            raise InputError("The campaign sets ray, which is not installed. Install coevo[ray].")
        from evaluators.sandbox.remote import RaySandbox
        from model_ops.cluster.connection import connected
        from model_ops.cluster.workers import RayWorker

        stack.enter_context(connected(campaign.ray))
        unconfined = campaign.harness.allow_unsandboxed
        machines = Machines(
            RayWorker(_SERVER, check, replicated=True),
            RayWorker(_BUILDER, check),
            RayWorker(_SERVER, check),
            RaySandbox(log, check, unconfined, memory_mb, modules, hidden),
        )
    for part in vars(machines).values():
        stack.enter_context(closing(part))
    return machines
