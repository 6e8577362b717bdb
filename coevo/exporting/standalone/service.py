"""Answers requests with the exported harness, through the campaign's own sandbox and broker.

So each request gets a fresh process and the limits that the agent was scored under.
"""

import importlib
import json
import os
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any, NamedTuple

from archive.episodes import Task, ToolCall
from archive.records import Harness
from coevo.exporting.standalone.agent import AgentFailed
from coevo.exporting.standalone.models import (
    CheckpointModel,
    HostedEmbedder,
    HostedModel,
    model_folder,
)
from coevo.exporting.standalone.retrieval import Examples
from evaluators.episodes.broker import Broker
from evaluators.episodes.limits import Limits
from evaluators.episodes.model_calls import ModelCalls, PinnedModel
from evaluators.runtime.memory import Memory
from evaluators.runtime.seeds import episode_seed
from evaluators.runtime.tool_calls import call_problem
from evaluators.sandbox.mounts import MOUNTS_FOLDER
from evaluators.sandbox.packages import imported_by
from evaluators.sandbox.pool import Allowances, Sandbox, SandboxLost


class Answer(NamedTuple):
    text: str
    prompt_tokens: int
    completion_tokens: int


class _Tools:
    """Holds one request's tools and memory."""

    def __init__(self, suite: ModuleType | None, task: Task) -> None:
        self.memory = Memory()
        self.schemas: list[dict[str, Any]] = []
        self._functions: dict[str, Callable[..., Any]] = {}
        if suite is None:
            return
        given = SimpleNamespace(
            **task.model_dump(include={"prompt", "inputs", "private", "answer"})
        )
        try:
            self._functions = suite.functions(given)
        except KeyError as key:
            raise ValueError(
                f'the tools need {key} of the task. Give "inputs" and "private" as the '
                "campaign's tasks had them, for example with --batch"
            ) from None
        self.schemas = suite.schemas_for(given) if hasattr(suite, "schemas_for") else suite.SCHEMAS

    def next_turn(self) -> None:
        self.memory.next_turn()
        self._functions.get("_next_turn", lambda: None)()

    def call(self, name: str, arguments: Any) -> ToolCall:
        problem = call_problem(self.schemas, name, arguments)
        result = {"error": problem} if problem else self._functions[name](**arguments)
        return ToolCall(name=name, arguments=arguments, result=result)


def _read_harness(folder: Path) -> Harness:
    files = {}
    for path in sorted(filter(Path.is_file, folder.rglob("*"))):
        name = path.relative_to(folder)
        if not any(part.startswith(".") or part == "__pycache__" for part in name.parts):
            try:
                files[name.as_posix()] = path.read_bytes().decode()
            except UnicodeDecodeError:
                raise ValueError(f"{path} is not UTF-8 text. Convert or remove it.") from None
    return Harness(files=files)


def _allowances(folder: Path, settings: dict[str, Any]) -> Allowances:
    for source in settings["variables"].values():
        if source not in os.environ:
            raise ValueError(f"the agent needs the environment variable {source}. Set it")
    return Allowances(
        mounts=folder / MOUNTS_FOLDER,
        processes=settings["limits"]["allow_processes"],
        variables={name: os.environ[source] for name, source in settings["variables"].items()},
    )


class Service:
    """Holds the export's harness, model, tools and sandbox."""

    def __init__(self, folder: Path) -> None:
        settings = json.loads((folder / "agent.json").read_text(encoding="utf-8"))
        self.precision: str | None = settings["precision"]
        self.settings, self._limits = settings, Limits(**settings["limits"])
        self._harness = _read_harness(folder / "harness")
        tools = folder / "runtime" / "suite"
        has_tools = (tools / "tools.py").exists()
        self._suite = importlib.import_module(".suite.tools", __package__) if has_tools else None
        # In the campaign, each episode had a process of a user's own tools to itself.
        self.one_at_a_time = (tools / "own").exists()
        self._examples = Examples(folder, partial(model_folder, folder, settings, "embedder"))
        hosted = settings["hosted"]
        self._model = HostedModel(settings) if hosted else CheckpointModel(folder, settings)
        self._pinned = {
            name: PinnedModel(HostedModel(one), HostedEmbedder(one))
            for name, one in settings["models"].items()
        }
        allowed = _allowances(folder, settings)
        self.variables = allowed.variables
        try:
            modules = imported_by([self._harness])
        except SyntaxError as error:
            raise ValueError(f"A file in {folder / 'harness'} is not valid: {error}.") from None
        self._log = tempfile.NamedTemporaryFile(prefix="agent-log-")  # noqa: SIM115
        self._sandbox = Sandbox(self._limits.memory_mb, Path(self._log.name), modules, (), allowed)

    def close(self) -> None:
        self._sandbox.close()
        self._log.close()

    def read_task(self, place: str, fields: Any) -> Task:
        """Validate a request and fill in its defaults. Errors begin with `place`."""
        if not isinstance(fields, dict) or not isinstance(fields.get("prompt"), str):
            raise ValueError(f'{place}: not an object with a "prompt"')
        inputs, needs = fields.get("inputs") or {}, self.settings["inputs"]
        if not isinstance(inputs, dict) or any(name not in inputs for name in needs):
            raise ValueError(
                f"{place}: the inputs must give {', '.join(needs)}, as in sample_inputs.json"
            )
        turns, private = fields.get("later_turns") or [], fields.get("private") or {}
        if not isinstance(turns, list) or not all(isinstance(turn, str) for turn in turns):
            raise ValueError(f'{place}: "later_turns" must be a list of texts')
        if not isinstance(private, dict):
            raise ValueError(f'{place}: "private" must be an object')
        return Task(
            prompt=fields["prompt"],
            later_turns=turns,
            inputs=inputs,
            private=private,
            answer="",
            group="",
        )

    def answer(self, task: Task) -> Answer:
        """Answer the task's last turn. Raise ValueError if the tools cannot use the task."""
        models = ModelCalls(
            policy=self._model,
            checkpoint="",
            pinned=self._pinned,
            limits=self._limits,
            seed=episode_seed(self.settings["seed"], task.prompt),
            is_local=not self.settings["hosted"],
        )
        broker = Broker(models, task, _Tools(self._suite, task), self._examples, lambda: None)
        text = self._turn(broker)
        while broker.next_turn(text):
            text = self._turn(broker)
        steps = (step.call if step.kind == "pinned" else step for step in broker.steps)
        calls = [step for step in steps if step.kind == "model"]
        read = sum(call.prompt_tokens for call in calls)
        return Answer(text, read, sum(call.completion_tokens for call in calls))

    def _turn(self, broker: Broker) -> str:
        try:
            with self._sandbox.episode() as process:
                outcome, text = broker.serve(process, self._harness)
        except SandboxLost as error:
            log = self._sandbox.log.read_text(errors="replace")[-2000:]
            raise AgentFailed(f"The sandbox's process ended. {log}".strip()) from error
        except Exception as error:  # One request's failure must not end a server.
            raise AgentFailed(f"A tool or a model could not be run: {error!r}") from error
        if process.excess:
            raise AgentFailed(f"The harness was ended for {process.excess}.")
        if outcome != "answered":
            raise AgentFailed(text)
        return text
