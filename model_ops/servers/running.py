"""Loads adapters into a server that the user has started on the base model."""

import contextlib
import json
import shutil
import threading
from dataclasses import replace
from pathlib import Path

import httpx2

from archive.errors import AttemptFailed, Stopped
from archive.secrets import without_keys
from model_ops.checkpoints.adapters import CONFIG, write_for_servers
from model_ops.jobs import Weights
from model_ops.servers.endpoint import Endpoint, ask, listed_models

_MOST_LOADED = 4
_LOADING_S, _UNLOADING_S = 120, 1


class RunningServer:
    adapters_only = True

    def __init__(self, api_base: str, folder: Path, key: str | None) -> None:
        """Connect to the server, which must be able to read `folder` under the same path."""
        api_base = api_base.rstrip("/")
        try:
            models = listed_models(api_base, key)
            base = next(model for model in models if not model.get("parent"))
        except (httpx2.HTTPError, ValueError, KeyError, StopIteration) as error:
            raise Stopped(
                f"The server at {api_base} lists no model ({without_keys(str(error))}). Start it, "
                "and check that policy.api_base ends with /v1. If it needs a key, name that key's "
                "variable in policy.api_key_env.",
                "outage",
            ) from error
        self._base = Endpoint(api_base, base["id"], base.get("owned_by", ""), key)
        self._folder, self._key = folder, key
        self._sglang = self._base.make == "sglang"
        self._root = api_base.removesuffix("/v1") if self._sglang else api_base
        self._loaded: dict[str, None] = {}  # the least recently used first
        self._lock = threading.Lock()

    def endpoint(self, weights: Weights) -> Endpoint:
        if weights.adapter is None:
            return self._base
        # The name is by content, so that no cached prefix is reused for other weights.
        name = f"coevo-{weights.id}"
        with self._lock:
            if name not in self._loaded:
                if len(self._loaded) >= _MOST_LOADED:
                    self._unload(next(iter(self._loaded)))
                write_for_servers(weights.adapter, weights.model, self._folder / name)
                self._load(name)
            self._loaded[name] = self._loaded.pop(name, None)
        return replace(self._base, model=f"{self._base.model}:{name}" if self._sglang else name)

    def _load(self, name: str) -> None:
        body = {"lora_name": name, "lora_path": str(self._folder / name)}
        reply = ask("POST", f"{self._root}/load_lora_adapter", self._key, _LOADING_S, body)
        # A killed run leaves its adapters loaded.
        if reply.is_error and "already" not in reply.text:
            raise AttemptFailed(
                f"The server would not load the adapter ({reply.status_code}: "
                f"{without_keys(reply.text)[:300]}). It must allow LoRAs of this rank to be loaded "
                f"while it runs, and be able to read {self._folder}.{self._advice(name)}"
            )

    def _advice(self, name: str) -> str:
        """Say which of SGLang's flags the adapter needs, since SGLang fixes them at its start."""
        if not self._sglang:
            return ""
        config = json.loads((self._folder / name / CONFIG).read_text(encoding="utf-8"))
        layers = config["target_modules"]
        if recurrent := [layer for layer in layers if layer.startswith("in_proj_")]:
            return (
                f" It adapts {', '.join(recurrent)}, for which SGLang may have no LoRA support. "
                "Serve this model with vLLM, or with policy.command, which needs no adapters."
            )
        return (
            f" Start SGLang with --enable-lora, a --max-lora-rank of at least {config['r']}, and "
            f"--lora-target-modules {' '.join(layers)}."
        )

    def _unload(self, name: str) -> None:
        self._loaded.pop(name, None)
        with contextlib.suppress(httpx2.HTTPError):
            address = f"{self._root}/unload_lora_adapter"
            ask("POST", address, self._key, _UNLOADING_S, {"lora_name": name})
        shutil.rmtree(self._folder / name, ignore_errors=True)

    def forget(self, weights: Weights) -> None:
        with self._lock:
            self._loaded.pop(f"coevo-{weights.id}", None)

    def vacate(self) -> None:
        """Do nothing, since the user manages this server's memory."""

    def close(self) -> None:
        for name in list(self._loaded):
            self._unload(name)
        shutil.rmtree(self._folder, ignore_errors=True)
