"""Calls an export's models. Its policy is either hosted or a local checkpoint."""

import logging
import os
import threading
import time
from functools import cached_property
from pathlib import Path
from typing import Any

from archive.episodes import ModelCall
from archive.errors import InputError, Stopped
from model_ops.checkpoints.model_files import folder_id, snapshot
from model_ops.gateway.faults import CallFailed, fault_in_reply
from model_ops.gateway.hosted_client import HostedClient
from model_ops.gateway.litellm_client import NO_KEY, RawReply, Route
from model_ops.gateway.parameters import sampled_against_request
from model_ops.jobs import ChatRequest, RequestRefused, check_local_fields

logger = logging.getLogger(__name__)

_WAITS_S = (0.5, 2.0, 4.0)  # between tries at a hosted model, unless it asks for longer
_LONGEST_WAIT_S = 120.0
_TRANSIENT = ("failed", "busy", "broken", "timeout")


def model_folder(export: Path, settings: dict[str, Any], key: str) -> Path:
    """Return the model that is in the export, or else the one that the campaign used."""
    if (export / key).is_dir():
        return export / key
    name, revision = settings[key], settings[f"{key}_revision"]
    folder = Path(name) if Path(name).is_absolute() else snapshot(name, revision)
    # A commit fixes the weights. Without one, only their hash can show that they are the same.
    if key == "model" and not revision and folder_id(folder) != settings["model_id"]:
        raise ValueError(
            f"{name} no longer holds the weights that this agent was scored with. Restore "
            'them, or point "model" or "model_revision" in agent.json at them.'
        )
    return folder


def _header_value(name: str, value: str | dict[str, str]) -> str:
    if isinstance(value, str):
        return value
    if secret := os.environ.get(value["env"], "").strip():
        return secret
    raise ValueError(f"the header {name} needs the variable {value['env']}, which is not set")


class HostedModel:
    def __init__(self, settings: dict[str, Any]) -> None:
        key, headers = None, settings.get("headers", {})
        if variable := settings["api_key_env"]:
            # If it is not set, the provider's usual key must not go to this address instead.
            key = os.environ.get(variable, "").strip() or NO_KEY
        route = Route(
            model=settings["model"],
            api_base=settings["api_base"],
            api_key=key,
            api_version=settings.get("api_version"),
            base_model=settings.get("base_model"),
            headers={name: _header_value(name, value) for name, value in headers.items()},
        )
        self._name, self._has_warned = route.model, False
        try:
            self._client = HostedClient(route)
        except InputError as error:
            raise ValueError(str(error)) from error  # The command line reports this kind.

    def complete(self, checkpoint: str, request: ChatRequest) -> ModelCall:
        """Return the reply. The harness sees a refusal as a provider's error, and may recover."""
        waits_s = list(_WAITS_S)
        while True:
            try:
                return self._try(request)
            except Stopped as error:
                raise RequestRefused(str(error)) from error
            except CallFailed as failure:
                fault = failure.fault
            may_pass = fault.kind in _TRANSIENT and not fault.is_final
            if not (may_pass and waits_s) or fault.retry_after_s > _LONGEST_WAIT_S:
                raise RequestRefused(fault.message)
            time.sleep(max(waits_s.pop(0), fault.retry_after_s))

    def _try(self, request: ChatRequest) -> ModelCall:
        raw = RawReply()
        call = self._client.record(request, self._client.respond(request, raw), raw)
        fault = fault_in_reply(call)
        if fault and fault.kind == "failed":
            raise CallFailed(fault)
        if sampled_against_request(request, call) and not self._has_warned:
            self._has_warned = True
            logger.warning("%s ignores temperature=0, so its answers may vary.", self._name)
        return call


class HostedEmbedder(HostedModel):
    def _try(self, request: ChatRequest) -> ModelCall:
        return self._client.embed(request, RawReply())


class CheckpointModel:
    """Answers one call at a time, and loads the weights at the first."""

    def __init__(self, export: Path, settings: dict[str, Any]) -> None:
        self._weights, self._adapter = model_folder(export, settings, "model"), export / "adapter"
        self._precision, self._lock = settings["precision"], threading.Lock()
        self._template_mode = settings["template_mode"]  # as the agent was scored

    @cached_property
    def _model(self) -> Any:
        from model_ops.local.serving.standalone import LocalModel

        adapter = self._adapter if self._adapter.exists() else None
        return LocalModel(self._weights, adapter, self._precision)

    def complete(self, checkpoint: str, request: ChatRequest) -> ModelCall:
        request = request.in_mode(self._template_mode)
        check_local_fields(request)
        with self._lock:
            model = self._model
            try:
                return ModelCall(request={}, **model(request.model_dump()))
            except Exception as error:  # A chat template may raise anything.
                raise RequestRefused(str(error)) from error
