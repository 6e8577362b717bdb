"""An export answers as the scored agent did, from the command line, from Python and over HTTP."""

import ast
import json
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import httpx2
import openai
import pytest

import coevo
from archive.layers import OUR_PACKAGES
from archive.records import Harness
from coevo.exporting.requirements import requirements
from coevo.exporting.standalone import command_line
from tests.coevo.campaigns import cli, run_exported, write_campaign
from tests.coevo.quick_cli import quick_cli
from tests.rig import ModelServer

# It keeps its history in a module, and calls the model without an SDK.
AGENT = """
import json, urllib.request

history = []

def run(task, client, tools):
    history.append({"role": "user", "content": task.prompt})
    body = json.dumps({"messages": history}).encode()
    while True:
        reply = urllib.request.urlopen("https://localhost:9/v1/chat/completions", body)
        if task.prompt != "loop":
            return json.load(reply)["choices"][0]["message"]["content"]
"""
HOST_PROGRAM = """
import os, socket, sys, httpx2, openai
sys.path.insert(0, sys.argv[1])

def state():
    patched = httpx2.HTTPTransport.handle_request, httpx2.Client.send, socket.getaddrinfo
    return os.getcwd(), dict(os.environ), list(sys.path), patched

before = state()
from runtime.agent import Agent, AgentFailed
with Agent() as agent:
    print(agent.answer("first"), agent.answer("second"), sep="|")
    try:
        agent.answer("loop")
    except AgentFailed as error:
        print(error)
    assert state() == before and "litellm" not in sys.modules
"""


def repeats(messages):
    return " + ".join(message["content"] for message in messages)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    with ModelServer(repeats) as server:
        file = write_campaign(folder, server.url, 20, "[search]\noperators = []")
        file.write_text(file.read_text().replace("[harness]", "[harness]\nmax_calls = 3"))
        (folder / "agent.py").write_text(AGENT)
        quick_cli("run", file, "--out", folder / "run", "--no-test")
        cli("export", folder / "run", "--to", folder / "agent")
        yield SimpleNamespace(folder=folder / "agent", server=server)


def test_no_request_sees_an_earlier_one(exported):
    assert run_exported(exported.folder, "--verify") == "12 of 12 answers are as recorded."


def test_it_holds_and_requires_only_what_it_uses(exported):
    names = [line.partition("==")[0] for line in (exported.folder / "requirements.txt").open()]
    assert "litellm" in names and not {"torch", "transformers", "peft"} & set(names)
    texts = [path.read_text() for path in exported.folder.glob("*.*")]
    assert not any("TRAIN 7" in text or "DEV 7" in text for text in texts)


def test_away_from_its_run_it_is_verified_only_with_the_run_or_its_own_dev_tasks(
    exported, tmp_path
):
    moved, run = (
        shutil.copytree(exported.folder, tmp_path / "moved"),
        exported.folder.parent / "run",
    )
    with pytest.raises(AssertionError, match="holds no dev tasks"):
        run_exported(moved, "--verify")
    assert run_exported(moved, "--verify", "--run", run).startswith("12 of 12")
    whole = coevo.open(run).export(tmp_path / "whole", with_dev=True)
    (tmp_path / "far").mkdir()
    assert run_exported(whole.rename(tmp_path / "far" / "away"), "--verify").startswith("12 of 12")


def test_the_runtime_imports_only_what_was_copied_with_it(exported):
    for file in (runtime := exported.folder / "runtime").glob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.ImportFrom) and node.level:
                modules = [node.module] if node.module else [alias.name for alias in node.names]
                assert all((runtime / f"{name}.py").exists() for name in modules), file
            elif isinstance(node, ast.ImportFrom):
                assert node.module.partition(".")[0] not in OUR_PACKAGES, file


def test_a_batch_goes_on_after_a_request_that_exceeds_the_campaigns_limits(exported, tmp_path):
    (tmp_path / "tasks.jsonl").write_text('{"prompt": "loop"}\n{"prompt": "next"}\n')
    command = [sys.executable, exported.folder / "run.py", "--batch", tmp_path / "tasks.jsonl"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    looped, following = map(json.loads, done.stdout.splitlines())
    assert "over 3 model calls" in looped["error"] and following["answer"] == "next"
    assert done.returncode == 1


def test_calling_it_from_python_changes_nothing_in_that_process(exported):
    command = [sys.executable, "-P", "-c", HOST_PROGRAM, exported.folder]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert done.stdout == "first|second\nThe harness tried to make over 3 model calls.\n"


def test_it_serves_requests_at_the_same_time(exported, monkeypatch):
    all_arrived = threading.Barrier(3, timeout=60)

    def waits_for_the_others(messages):
        all_arrived.wait()
        return repeats(messages)

    monkeypatch.setattr(exported.server, "reply", waits_for_the_others)
    command = [sys.executable, exported.folder / "run.py", "--serve", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().split()[-1]
            client = openai.OpenAI(base_url=url, api_key="none", max_retries=0)

            def ask(text):
                messages = [{"role": "user", "content": text}]
                reply = client.chat.completions.create(model="agent", messages=messages)
                return reply.choices[0].message.content

            with ThreadPoolExecutor(3) as pool:
                assert list(pool.map(ask, "abc")) == ["a", "b", "c"]
            with pytest.raises(openai.BadRequestError, match="no user message"):
                client.responses.create(model="agent", instructions="Hi")
            from_a_page = httpx2.post(f"{url}/chat/completions", headers={"origin": "null"})
            assert from_a_page.status_code == 403
        finally:
            process.terminate()


def test_a_harness_that_was_edited_into_a_syntax_error_is_named(exported, tmp_path):
    copy = shutil.copytree(exported.folder, tmp_path / "agent")
    (copy / "harness" / "harness.py").write_text("def run(")
    with pytest.raises(AssertionError, match="harness is not valid"):
        run_exported(copy, "Hello")


@pytest.mark.parametrize(
    ("precision", "tasks", "differing", "passes"),
    [("fp32", 40, 1, False), ("bf16", 40, 2, True), ("bf16", 40, 3, False), ("bf16", 6, 1, False)],
)
def test_only_bf16_may_change_a_few_recorded_answers(precision, tasks, differing, passes):
    service = SimpleNamespace(
        precision=precision,
        variables={},
        read_task=lambda *_: None,
        answer=lambda _: SimpleNamespace(text="now"),
    )
    answers = ["then"] * differing + ["now"] * (tasks - differing)
    rows = {str(n): {"prompt": "", "answer": answer} for n, answer in enumerate(answers)}
    assert command_line._verify(service, rows) == (not passes)


def test_it_requires_what_the_harness_runs_and_the_extras_that_it_loaded():
    source = "import pandas, subprocess, sys\nsubprocess.run([sys.executable, '-m', 'mypy'])"
    campaign = {"harness": {"allow_processes": True}, "policy": {"model": "bedrock/NAME"}}
    data = SimpleNamespace(
        harness=Harness(files={"harness.py": source}),
        checkpoint=SimpleNamespace(kind="hosted", applies_to=None),
        setup=SimpleNamespace(campaign=campaign, tool_files={}),
        dev_episodes=[(None, SimpleNamespace(modules=["pandas", "openpyxl", "torch"]))],
        examples=[],
    )
    names = {line.partition("==")[0] for line in requirements(data).splitlines()}
    assert "boto3" in names
    assert {"pandas", "openpyxl", "mypy"} <= names and not {"torch", "pyarrow"} & names
