"""Gives the exported harness its model, tools and examples. There is no sandbox here."""

import argparse
import asyncio
import importlib
import json
import os
import sys
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import httpx2
import openai

from evaluators.sandbox.proxies import Task, Tools, completion, respond


class Agent:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._settings = json.loads((folder / "agent.json").read_text(encoding="utf-8"))
        self.needs: list[str] = self._settings["inputs"]
        has_tools = (folder / "runtime" / "tools.py").exists()
        self._tools = importlib.import_module(".tools", __package__) if has_tools else None
        sys.path.insert(0, str(folder / "harness"))
        os.chdir(folder / "harness")  # as in the campaign, so that it finds its own files

    def answer(self, prompt: str, inputs: dict[str, Any]) -> str:
        ask = partial(self._ask, inputs)
        transport = httpx2.MockTransport(partial(respond, ask))
        client = openai.OpenAI(
            api_key="unused", http_client=httpx2.Client(transport=transport), max_retries=0
        )
        tools = Tools(self._tools.SCHEMAS if self._tools else [], ask)
        answer = importlib.import_module("harness").run(Task(prompt, inputs), client, tools)
        return asyncio.run(answer) if asyncio.iscoroutine(answer) else answer

    def _ask(self, inputs: dict[str, Any], message: dict[str, Any]) -> Any:
        if message["kind"] == "examples":
            return self._nearest(message["query"], message["k"])
        if message["kind"] == "tool":
            functions = self._tools.functions(inputs) if self._tools else {}
            arguments = message["arguments"]
            try:
                arguments = json.loads(arguments) if isinstance(arguments, str) else arguments
                return functions[message["name"]](**arguments)
            except (KeyError, TypeError, ValueError) as error:
                return {"error": f"Bad tool call: {error!r}"}
        request, most = dict(message["body"]), self._settings["max_tokens"]
        asked = request.pop("max_completion_tokens", None) or request.get("max_tokens")
        request["max_tokens"] = min(asked or most, most)
        if self._settings["hosted"]:
            return self._hosted(request)
        return completion([self._local_model(request) for _ in range(request.get("n") or 1)])

    def _hosted(self, request: dict[str, Any]) -> dict[str, Any]:
        os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")
        import litellm

        model, api_base = self._settings["model"], self._settings["api_base"]
        request |= {"model": model, "api_base": api_base, "stream": False}
        if api_base and model.startswith("openai/") and not os.environ.get("OPENAI_API_KEY"):
            request["api_key"] = "none"
        request.pop("structured_outputs", None)
        return litellm.completion(**request, drop_params=True).model_dump(exclude_none=True)

    @cached_property
    def _local_model(self) -> Any:
        from model_ops.local.standalone import LocalModel

        weights, adapter = self._folder / "model", self._folder / "adapter"
        source = weights if weights.exists() else self._settings["model"]
        return LocalModel(source, adapter if adapter.exists() else None)

    @cached_property
    def _examples(self) -> list[dict[str, str]]:
        with (self._folder / "examples.jsonl").open(encoding="utf-8") as lines:
            return [json.loads(line) for line in lines]

    @cached_property
    def _search(self) -> tuple[Any, Any]:
        import numpy
        from huggingface_hub import snapshot_download

        from model_ops.local.encoder import Encoder

        source = self._settings["embedder"]
        if not Path(source).is_dir():
            source = snapshot_download(source, allow_patterns=["*.safetensors", "*.json", "*.txt"])
        return Encoder(Path(source)), numpy.load(self._folder / "examples.npy")

    def _nearest(self, query: str, k: int) -> list[dict[str, str]]:
        if not self._examples:
            return []
        encoder, vectors = self._search
        order = (-(vectors @ encoder([query])[0])).argsort(kind="stable")
        return [self._examples[row] for row in order[:k]]


def main(folder: Path) -> None:
    parser = argparse.ArgumentParser(description="Answer one request with the exported agent.")
    parser.add_argument("request")
    parser.add_argument("--inputs", type=Path, help="a JSON file that holds task.inputs")
    arguments = parser.parse_args()
    inputs = json.loads(arguments.inputs.read_text(encoding="utf-8")) if arguments.inputs else {}
    agent = Agent(folder)
    if missing := [name for name in agent.needs if name not in inputs]:
        parser.error(f"--inputs must give {', '.join(missing)}. See sample_inputs.json.")
    print(agent.answer(arguments.request, inputs))
