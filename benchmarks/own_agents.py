"""Takes each agent in a folder through init, check, a search and an export, against a mock model.

Each agent is a folder with `my_agent.py`, which defines `answer(text)`. It is also run outside
coevo, and the mock's records of the two runs are compared. Whatever `check` refuses is allowed with
the lines that a user would add. The frameworks have to be installed beside coevo, and so has
uv, which makes each export's new environment in seconds.
"""

import argparse
import csv
import json
import os
import re
import shutil
import sqlite3
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from http.server import ThreadingHTTPServer
from pathlib import Path
from typing import Any

import numpy as np

import coevo
from benchmarks.planted.running import print_row
from evaluators.runtime.proxies import completion
from evaluators.runtime.routing import Responder
from evaluators.runtime.sockets import Handler, text_response
from tests.coevo.campaigns import command

_LABELS = ["card_arrival", "request_refund", "top_up_failed", "exchange_rate"]
_SOLUTION = "def add(a, b):\n    return a + b\n"
_SERVICE_PORT, _WIDTH = 18431, 256
# The lines to add if the refusal has these words: first under [harness], and then as a section.
_REMEDIES = {
    "harness.allow_hosts": (f'allow_hosts = ["127.0.0.1:{_SERVICE_PORT}"]', None),
    "harness.allow_processes": ("allow_processes = true", None),
    "text-embedding-3-small": ("", "text-embedding-3-small"),
    "strong-answerer": ("", "strong-answerer"),
}
# These do not affect a reply. coevo names the policy's model, and asks for a reply in one piece.
_NOT_COMPARED = {"model", "stream", "stream_options", "include", "encoding_format"}
_OUTSIDE = """import asyncio, inspect, my_agent
answer = my_agent.answer({prompt!r})
if inspect.iscoroutine(answer):
    asyncio.run(answer)
"""
_OFFLINE = {
    "OPENAI_API_KEY": "none",
    "ANTHROPIC_API_KEY": "none",
    "OPENAI_AGENTS_DISABLE_TRACING": "true",
    "LANGSMITH_TRACING": "false",
    "LITELLM_MODE": "PRODUCTION",
    "LITELLM_OFFLINE_MODE": "True",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
}


def _text_for(body: dict[str, Any]) -> str:
    """Answer as a model that needs an example to be right, in the form that the prompt wants."""
    messages = body["messages"]
    whole = json.dumps(messages)
    if "solution.py" in whole:
        return _SOLUTION
    if "easy or hard" in whole:
        return "hard" if re.search(r"[02468]x", str(messages[-1]["content"])) else "easy"
    shown = [one["content"] for one in messages if one.get("content") in _LABELS]
    label = shown[-1] if shown else _LABELS[0]
    if "<category>" in whole:
        return f"<plan>Read it.</plan>\n<category>{label}</category>"
    return json.dumps({"category": label}) if body.get("response_format") else label


def _reply(message: dict[str, Any]) -> dict[str, Any]:
    body = message["body"]
    if message["kind"] == "embeddings":
        return {"vectors": [[1.0] * _WIDTH], "tokens": 5}
    reply: dict[str, Any] = {"text": _text_for(body), "tool_calls": [], "finish_reason": "stop"}
    tools = [] if body.get("tool_choice") == "none" else body.get("tools") or []
    has_results = any(one["role"] == "tool" for one in body["messages"])
    if tools and (not has_results or body.get("tool_choice") == "required"):
        function = tools[-1 if has_results else 0]["function"]
        arguments = {
            name: reply["text"] if schema["type"] == "string" else False
            for name, schema in function["parameters"]["properties"].items()
        }
        called = {"name": function["name"], "arguments": json.dumps(arguments)}
        calls = [{"id": f"call_{len(body['messages'])}", "type": "function", "function": called}]
        reply = {"text": "", "tool_calls": calls, "finish_reason": "tool_calls"}
    if body.get("logprobs"):
        reply["logprobs"] = [{"token": "a", "logprob": -0.01, "bytes": [97], "top_logprobs": []}]
    return completion([reply | {"prompt_tokens": 7, "completion_tokens": 3}])


@contextmanager
def _mock(port: int, requests: list[dict[str, Any]]) -> Iterator[str]:
    """Serve the model APIs and a team's service, and record model calls as Chat Completions."""

    def recording(message: dict[str, Any]) -> dict[str, Any]:
        requests.append(message["body"])
        return _reply(message)

    responder = Responder(recording)

    class Requests(Handler):
        def do_GET(self) -> None:
            self.send(text_response(200, '{"notes": "A premium customer."}'))

        def do_POST(self) -> None:
            response = responder(self.path.partition("?")[0], self.read_body())
            self.send(response or text_response(404, "{}"))

    with ThreadingHTTPServer(("127.0.0.1", port), Requests) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def _run(*words: Any, **options: Any) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [*map(str, words)], capture_output=True, text=True, check=False, **options
    )


def _succeeds(*words: Any, **options: Any) -> str:
    if (done := _run(*words, **options)).returncode:
        raise RuntimeError(f"{done.stdout[-1500:]}\n{done.stderr[-2500:]}")
    return done.stdout


def _prepare(agent: Path, folder: Path) -> Path:
    """Copy the agent with any files that it needs, and write tickets for it."""
    seed = shutil.copytree(agent, folder / "agent", ignore=shutil.ignore_patterns("harness.py"))
    if "index.npy" in (seed / "my_agent.py").read_text():
        index = np.random.default_rng(0).normal(size=(20_000, _WIDTH))
        np.save(seed / "index.npy", index.astype("float32"))
        with closing(sqlite3.connect(seed / "docs.sqlite")) as docs, docs:
            docs.execute("CREATE TABLE docs (id INTEGER PRIMARY KEY, body TEXT)")
            docs.executemany(
                "INSERT INTO docs VALUES (?, ?)", [(n, f"Doc {n}") for n in range(20_000)]
            )
    topics = ["card", "refund", "topup", "rate"]
    rows = [(f"Ticket {7000 + n}x on {topics[n % 4]}", _LABELS[n % 4]) for n in range(32)]
    with (folder / "tickets.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("text", "label"), *rows])
    return seed


def _allow_what_is_refused(file: Path, url: str) -> list[str]:
    """Run `check` until it passes, and return the settings that its refusals asked for."""
    added: list[str] = []
    while (checked := _run(*command("check", file))).returncode:
        words = next((w for w in _REMEDIES if w in checked.stderr and w not in added), None)
        if words is None:
            raise RuntimeError(checked.stderr[-2500:])
        line, name = _REMEDIES[words]
        text = file.read_text().replace("\n[harness]\n", f"\n[harness]\n{line}\n")
        section = f'[models.{name}]\nmodel = "openai/{name}"\napi_base = "{url}/v1"\n'
        file.write_text(f"{text}\n{section}" if name else text)
        added.append(words)
    return added


def _comparable(body: dict[str, Any]) -> dict[str, Any]:
    """Leave out what has no effect: null fields, and an empty text beside a tool call."""
    fields = {key: value for key, value in body.items() if key not in _NOT_COMPARED}
    if isinstance(fields.get("input"), str):
        fields["input"] = [fields["input"]]
    if "messages" in fields:
        fields["messages"] = [{k: v for k, v in one.items() if v} for one in fields["messages"]]
    return {key: value for key, value in fields.items() if value is not None}


def _differences(outside: list[dict[str, Any]], inside: list[dict[str, Any]]) -> str:
    if len(outside) != len(inside):
        return f"{len(outside)} calls outside, {len(inside)} inside"
    notes = set()
    for theirs, ours in zip(map(_comparable, outside), map(_comparable, inside), strict=True):
        notes |= {f"adds `{key}`" for key in ours.keys() - theirs.keys()}
        notes |= {f"CHANGES `{key}`" for key in theirs if theirs[key] != ours.get(key)}
    return ", ".join([f"{len(inside)} the same", *sorted(notes)])


def _verify_in_a_new_environment(export: Path, environment: Path) -> str:
    python, uv = environment / "bin" / "python", (sys.executable, "-m", "uv", "--quiet")
    alone = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    _succeeds(*uv, "venv", "--python", sys.executable, environment, env=alone)
    _succeeds(
        *uv, "pip", "install", "--python", python, "-r", export / "requirements.txt", env=alone
    )
    try:
        return _succeeds(python, export / "run.py", "--verify", env=alone).split(" answers")[0]
    finally:
        shutil.rmtree(environment)


def _measure(agent: Path, folder: Path, url: str, requests: list[dict[str, Any]]) -> list[str]:
    seed, file, run = _prepare(agent, folder), folder / "campaign.toml", folder / "run"
    options = "--agent", f"{seed}/my_agent.py:answer", "--model", "openai/policy"
    data = "--data", folder / "tickets.csv", "--api-base", f"{url}/v1"
    _succeeds(*command("init", folder, *options, *data))
    file.write_text(file.read_text().replace("episodes = 3000", "episodes = 60"))
    added = _allow_what_is_refused(file, url)
    requests.clear()
    _succeeds(*command("run", file, "--out", run, "--no-test"))
    opened = coevo.open(run)
    prompt = opened.task(episode := opened.episodes("baseline", "dev")[0]).prompt
    calls = sum(step.kind in ("model", "pinned") for step in episode.steps)
    inside = [body for body in requests if prompt in json.dumps(body)][:calls]
    requests.clear()
    addresses = dict.fromkeys(["OPENAI_BASE_URL", "OPENAI_API_BASE"], f"{url}/v1")
    environment = (
        os.environ | _OFFLINE | addresses | {"ANTHROPIC_BASE_URL": url, "HOME": str(folder)}
    )
    program = _OUTSIDE.format(prompt=prompt)
    _succeeds(sys.executable, "-B", "-c", program, cwd=seed, env=environment)
    compared = _differences(list(requests), inside)
    scores = (f"{opened.attempt(name).dev_score:.0%}" for name in ("baseline", "best"))
    verified = _verify_in_a_new_environment(opened.export(folder / "export"), folder / "venv")
    return [", ".join(f"`{words}`" for words in added), compared, " to ".join(scores), verified]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("agents", type=Path, nargs="+", help="the agents' folders")
    parser.add_argument("--out", type=Path, required=True, help="a new folder")
    arguments = parser.parse_args()
    print_row(["agent", "asked to allow", "requests", "dev", "verified"], heading=True)
    requests: list[dict[str, Any]] = []
    for agent in arguments.agents:
        has_a_service = str(_SERVICE_PORT) in (agent / "my_agent.py").read_text()
        with _mock(0, requests) as url, _mock(_SERVICE_PORT if has_a_service else 0, []):
            try:
                cells = _measure(agent, arguments.out.resolve() / agent.name, url, requests)
            except RuntimeError as error:
                cells = [f"FAILED: {error}"]
        print_row([f"`{agent.name}`", *cells])


if __name__ == "__main__":
    main()
