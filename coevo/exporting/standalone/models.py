"""Calls an export's models. Its policy is either hosted or a local checkpoint."""

import os
import threading
import time
from functools import cached_property
from pathlib import Path
from typing import Any

from archive.episodes import ModelCall
from model_ops.checkpoints.model_files import folder_id, snapshot
from model_ops.gateway.faults import NO_CHOICES, Fault, fault_in_body, fault_in_reply
from model_ops.gateway.litellm_client import (
    NO_KEY,
    RawReply,
    chat_fields,
    complete,
    embed,
    load_litellm,
    reply_in,
)
from model_ops.jobs import ChatRequest, RequestRefused, check_local_fields

_WAITS_S = (0.0, 0.5, 2.0)  # before each try at a hosted model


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


class HostedModel:
    def __init__(self, settings: dict[str, Any]) -> None:
        self._model, self._api_base, self._key = settings["model"], settings["api_base"], None
        if variable := settings["api_key_env"]:
            # If it is not set, the provider's usual key must not go to this address instead.
            self._key = os.environ.get(variable, "").strip() or NO_KEY
        load_litellm()  # now, rather than in several requests' threads at once

    def complete(self, checkpoint: str, request: ChatRequest) -> ModelCall:
        """Return the reply. The harness sees a refusal as a provider's error, and may recover."""
        fields = chat_fields(self._model, self._api_base, request)
        # LiteLLM's clients go by the status, so they do not retry an error that comes with 200.
        for wait_s in _WAITS_S:
            time.sleep(wait_s)
            result = self._try(request, fields)
            if isinstance(result, ModelCall):
                return result
            fault = result
            if fault.kind not in ("failed", "busy"):
                break
        raise RequestRefused(fault.message)

    def _try(self, request: ChatRequest, fields: dict[str, Any]) -> ModelCall | Fault:
        """Return the reply, or the error that came in its place with status 200."""
        raw = RawReply()
        try:
            response = complete(self._model, self._api_base, self._key, fields, raw)
        except Exception as error:
            if raw.status != 200:
                raise RequestRefused(str(error)) from error
            return fault_in_body(raw.error or error)
        if raw.error or not response.choices:
            return fault_in_body(raw.error or NO_CHOICES)
        call = reply_in(request, response, raw).changed(
            prompt_tokens=response.usage.prompt_tokens,
            completion_tokens=response.usage.completion_tokens,
        )
        fault = fault_in_reply(call)
        return fault if fault and fault.kind == "failed" else call


class HostedEmbedder(HostedModel):
    def complete(self, checkpoint: str, request: ChatRequest) -> ModelCall:
        try:
            return embed(self._model, self._api_base, self._key, request)
        except Exception as error:
            raise RequestRefused(str(error)) from error


class CheckpointModel:
    """Answers one call at a time, and loads the weights at the first."""

    def __init__(self, export: Path, settings: dict[str, Any]) -> None:
        self._weights, self._adapter = model_folder(export, settings, "model"), export / "adapter"
        self._precision, self._lock = settings["precision"], threading.Lock()

    @cached_property
    def _model(self) -> Any:
        from model_ops.local.serving.standalone import LocalModel

        adapter = self._adapter if self._adapter.exists() else None
        return LocalModel(self._weights, adapter, self._precision)

    def complete(self, checkpoint: str, request: ChatRequest) -> ModelCall:
        check_local_fields(request)
        with self._lock:
            model = self._model
            try:
                return ModelCall(request={}, **model(request.model_dump()))
            except Exception as error:  # A chat template may raise anything.
                raise RequestRefused(str(error)) from error
