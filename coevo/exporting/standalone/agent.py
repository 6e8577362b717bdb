"""Gives the exported harness its model, tools and examples. There is no sandbox here."""

import asyncio
import contextlib
import importlib
import itertools
import json
import os
import random
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import openai

from coevo.exporting.standalone.retrieval import Examples
from evaluators.runtime.memory import Memory
from evaluators.runtime.proxies import Task, Tools, completion
from evaluators.runtime.routing import KEY_VARIABLES, is_model_call, routing
from evaluators.runtime.seeds import call_seed, episode_seed
from evaluators.runtime.tool_calls import call_problem, parsed
from model_ops.checkpoints.model_files import folder_id, snapshot
from model_ops.gateway.litellm_client import NO_KEY, complete, keep_litellm_offline


class Unprepared(ValueError):
    """The task lacks a field that the suite's tools need."""


class OtherWeights(ValueError):
    """The base model that the export names is not the one that was scored."""


@dataclass
class _Episode:
    functions: dict[str, Callable[..., Any]]
    seed: int
    calls: Iterator[int]
    schemas: list[dict[str, Any]]
    memory: Memory


class Agent:
    """Runs the exported harness.

    While it answers, the process's working folder is the harness's, and every model request that
    the process makes is routed to the agent's model.
    """

    def __init__(self, folder: str | Path = Path(__file__).parent.parent) -> None:
        self._folder = Path(folder).resolve()
        self._settings = json.loads((self._folder / "agent.json").read_text(encoding="utf-8"))
        self.needs: list[str] = self._settings["inputs"]
        self.precision: str | None = self._settings["precision"]
        has_tools = (self._folder / "runtime" / "suite" / "tools.py").exists()
        self._tools = importlib.import_module(".suite.tools", __package__) if has_tools else None
        self._examples = Examples(self._folder, partial(self._model_folder, "embedder"))
        self._task_lock, self._call_lock = threading.Lock(), threading.Lock()
        self._calling: int | None = None  # the thread whose requests go to the real provider
        if not self._settings["hosted"]:
            self._weights = self._model_folder("model")
        sys.path.insert(0, str(self._folder / "harness"))
        # Clients insist on a key. Local servers, and the harness's own clients, do not need one.
        for variable in KEY_VARIABLES:
            os.environ.setdefault(variable, NO_KEY)
        keep_litellm_offline()  # now, since the harness may import LiteLLM itself

    def answer(
        self,
        prompt: str,
        inputs: dict[str, Any] | None = None,
        private: dict[str, Any] | None = None,
        later_turns: Sequence[str] = (),
    ) -> str:
        """Return the answer to the last turn. Only the suite's tools can see `private`."""
        task = SimpleNamespace(prompt=prompt, inputs=inputs or {}, private=private or {}, answer="")
        functions, schemas = {}, []
        if tools := self._tools:
            try:
                functions = tools.functions(task)
            except KeyError as key:
                raise Unprepared(
                    f'the tools need {key} of the task. Use --batch, with "inputs" and "private" '
                    "as in recorded.jsonl"
                ) from None
            schemas = tools.schemas_for(task) if hasattr(tools, "schemas_for") else tools.SCHEMAS
        seed = episode_seed(self._settings["seed"], prompt)
        episode = _Episode(functions, seed, itertools.count(), schemas, Memory())
        answer = self._turn(episode, Task(prompt, task.inputs))
        for request in later_turns:
            episode.memory.next_turn()
            functions.get("_next_turn", lambda: None)()
            answer = self._turn(episode, Task(request, task.inputs))
        return answer

    def _turn(self, episode: _Episode, task: Task) -> str:
        def ask(message: dict[str, Any]) -> Any:
            with self._call_lock:
                self._calling = threading.get_ident()
                try:
                    return json.loads(json.dumps(self._ask(episode, message)))
                finally:
                    self._calling = None

        def is_from_harness(request: Any) -> bool:
            return is_model_call(request) and self._calling != threading.get_ident()

        with (
            self._task_lock,
            contextlib.chdir(self._folder / "harness"),
            routing(ask, is_from_harness),
        ):
            random.seed(episode.seed)
            run = importlib.import_module("harness").run
            answer = run(task, self._client, Tools(episode.schemas, ask))
            return asyncio.run(answer) if asyncio.iscoroutine(answer) else answer

    def _ask(self, episode: _Episode, message: dict[str, Any]) -> Any:
        """Serve one request of the harness: for examples, memory, a tool or the model."""
        if message["kind"] == "examples":
            return self._examples.nearest(message["query"], message["k"])
        if message["kind"] == "memory":
            return episode.memory.answer(message)
        if message["kind"] == "tool":
            name, arguments = message["name"], parsed(message["arguments"])
            problem = call_problem(episode.schemas, name, arguments)
            return {"error": problem} if problem else episode.functions[name](**arguments)
        body, limit = message["body"], self._settings["max_tokens"]
        request = {key: body[key] for key in self._settings["request_fields"] if key in body}
        asked = body.get("max_completion_tokens") or body.get("max_tokens")
        request["max_tokens"] = min(asked or limit, limit)
        model = self._hosted if self._settings["hosted"] else self._local
        try:
            return completion([model(request, episode) for _ in range(body.get("n") or 1)])
        except Exception as error:  # The harness sees it as a provider's error, and may recover.
            return {"error": {"message": str(error), "type": type(error).__name__}}

    def _hosted(self, request: dict[str, Any], episode: _Episode) -> dict[str, Any]:
        fields = {key: value for key, value in request.items() if key != "structured_outputs"}
        settings, api_key = self._settings, None
        if variable := settings.get("api_key_env"):
            # If it is not set, the provider's usual key must not go to this address instead.
            api_key = os.environ.get(variable, "").strip() or NO_KEY
        response = complete(settings["model"], settings["api_base"], api_key, fields)
        choice = response.choices[0]
        return {
            "text": choice.message.content or "",
            "tool_calls": [
                call.model_dump(exclude_none=True) for call in choice.message.tool_calls or []
            ],
            "finish_reason": choice.finish_reason or "stop",
            "prompt_tokens": response.usage.prompt_tokens,
            "completion_tokens": response.usage.completion_tokens,
        }

    def _local(self, request: dict[str, Any], episode: _Episode) -> dict[str, Any]:
        seed = call_seed(episode.seed, next(episode.calls), request.get("seed"))
        return self._local_model(request | {"seed": seed})

    def _model_folder(self, key: str) -> Path:
        """Return the model that is in the export, or else the one that the campaign used."""
        if (self._folder / key).is_dir():
            return self._folder / key
        name, revision = self._settings[key], self._settings[f"{key}_revision"]
        folder = Path(name) if Path(name).is_absolute() else snapshot(name, revision)
        # A commit fixes the weights. Without one, only their hash can show that they are the same.
        if key == "model" and not revision and folder_id(folder) != self._settings["model_id"]:
            raise OtherWeights(
                f"{name} no longer holds the weights that this agent was scored with. Restore "
                'them, or point "model" or "model_revision" in agent.json at them.'
            )
        return folder

    @cached_property
    def _client(self) -> openai.OpenAI:
        return openai.OpenAI(max_retries=0)

    @cached_property
    def _local_model(self) -> Any:
        from model_ops.local.serving.standalone import LocalModel

        adapter = self._folder / "adapter"
        return LocalModel(self._weights, adapter if adapter.exists() else None, self.precision)
