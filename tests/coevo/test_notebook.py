"""Campaigns in a real Jupyter kernel, against a scripted model."""

import json
import shutil
import threading
from contextlib import contextmanager
from pathlib import Path

import nbformat
import pytest
from jupyter_client import KernelManager
from nbclient import NotebookClient

import coevo
from tests.rig import SMALL_MODEL, ModelServer, copies_the_last_example

ROOT = Path(__file__).parents[2]
WITHOUT_AN_EMBEDDER = f"""
import sys
sys.path.insert(0, {str(ROOT)!r})
from coevo.running import engine, workers
from tests.rig import embed_words
workers.LocalWorker.start = lambda self: None
engine.WorkerEmbedder = lambda *_: embed_words
"""
CELLS = [
    """
import re, threading, urllib.parse
from enum import Enum
import coevo, pandas as pd
from openai import OpenAI
from tests.rig import tickets
frame = pd.DataFrame([{"text": one.prompt, "team": one.answer} for one in tickets(60)])
client, STRICT, seen = OpenAI(base_url="http://127.0.0.1:9/v1", api_key="unused"), True, []
""",
    """
class Role(Enum):
    USER = "user"

def tidy(text):
    return re.sub(r"\\s+", " ", urllib.parse.unquote(text))  # one line
""",
    """
def answer(text):
    messages = [{"role": Role.USER.value, "content": tidy(text)}]
    return client.chat.completions.create(model="any", messages=messages).choices[0].message.content

def note(attempt):
    assert threading.current_thread() is threading.main_thread()
    with open("seen.txt", "a") as file:
        print(attempt.id, file=file)

campaign = {
    "suite": {"name": "table", "data": frame, "input": "text", "target": "team",
              "scorer": lambda task, answer: STRICT and tidy(answer) == task.answer},
    "policy": {"model": "openai/scripted", "api_base": URL},
    "harness": {"seeds": [answer]},
    "budget": {"episodes": 130},
}
""",
]
RUN = 'coevo.run(campaign, "run", on_attempt=note)'


@pytest.fixture(autouse=True)
def own_jupyter_folders(tmp_path, monkeypatch):
    for name in ("IPYTHONDIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR"):
        monkeypatch.setenv(name, str(tmp_path / name.lower()))


def test_the_example_goes_from_a_frame_to_an_exported_winner_in_under_20_lines(tmp_path, server):
    notebook = nbformat.read(ROOT / "examples" / "notebook.ipynb", as_version=4)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert sum(bool(line) for cell in code for line in cell.source.splitlines()) < 20
    assert not any(cell.outputs for cell in code)
    hosted = f'"model": "openai/scripted", "api_base": "{server.url}"'
    for cell in code:
        cell.source = cell.source.replace(f'"checkpoint": "{SMALL_MODEL}"', hosted)
        cell.source = cell.source.replace('"episodes": 500', '"episodes": 300')
    notebook.cells.insert(0, nbformat.v4.new_code_cell(WITHOUT_AN_EMBEDDER))
    shutil.copy(ROOT / "examples" / "tickets.csv", tmp_path)
    NotebookClient(notebook, timeout=300).execute(cwd=tmp_path)

    *progress, result = code[2].outputs
    printed = "".join(output.get("text", "") for output in progress)
    assert "seed" in printed and "mutate" in printed and "\x1b" not in printed
    assert {output.get("name") for output in progress} == {None, "stdout"}
    assert result.data["text/plain"].startswith("Verdict: gain")
    assert "<b>Verdict: gain</b>" in result.data["text/html"]
    exported = tmp_path / "runs" / "ticket_agent"
    winner = coevo.open(tmp_path / "runs" / "notebook").harness("best").files["harness.py"]
    assert (exported / "harness" / "harness.py").read_text() == winner
    assert "one of: account, billing, delivery, faults, returns." in winner


class Kernel:
    def __init__(self, manager, client):
        self.manager, self.client, self.messages = manager, client, []

    def execute(self, code):
        reply = self.client.execute_interactive(code, timeout=240, output_hook=self.messages.append)
        return reply["content"]


@contextmanager
def started_kernel(folder, url):
    manager = KernelManager(ip="127.0.0.1")
    manager.start_kernel(cwd=folder)
    client = manager.client()
    try:
        client.start_channels()
        client.wait_for_ready(120)
        kernel = Kernel(manager, client)
        for cell in (WITHOUT_AN_EMBEDDER, f"URL = {url!r}", *CELLS):
            assert kernel.execute(cell)["status"] == "ok"
        yield kernel
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def test_an_interrupted_run_is_resumed_by_the_same_cell_in_a_restarted_kernel(tmp_path):
    interrupted, stopped, seen = threading.Lock(), threading.Event(), tmp_path / "seen.txt"

    def reply(messages):
        if seen.exists() and not stopped.is_set():
            if interrupted.acquire(blocking=False):
                kernel.manager.interrupt_kernel()
            stopped.wait(60)
        return copies_the_last_example(messages)

    with ModelServer(reply) as server:
        with started_kernel(tmp_path, server.url) as kernel:
            error = kernel.execute(f"import asyncio; await asyncio.sleep(0); {RUN}")
            stopped.set()
            assert error["ename"] == "KeyboardInterrupt" and "same call resumes" in error["evalue"]
            assert coevo.open(tmp_path / "run").report().stop_reason == "interrupted"
            assert kernel.execute("STRICT = False")["status"] == "ok"
            assert "have changed since it started: the scorer" in kernel.execute(RUN)["evalue"]
        with started_kernel(tmp_path, server.url) as kernel:
            assert kernel.execute(RUN)["status"] == "ok"

    run = coevo.open(tmp_path / "run")
    finished = [attempt.id for attempt in run.attempts() if attempt.outcome != "unfinished"]
    assert sorted(seen.read_text().split()) == sorted(finished) and len(finished) > 1
    assert [attempt.hypothesis for attempt in run.attempts() if not attempt.parents] == [
        "<function answer>"
    ]
    assert run.report().verdict == "gain"
    source = run.harness("baseline").files["harness.py"]
    assert "# one line" in source and "client = OpenAI()" in source and "class Role" in source
    lines = [one["content"] for one in kernel.messages if "display_data" in one["msg_type"]]
    assert len({line["transient"]["display_id"] for line in lines}) == 1
    assert "[0m" in json.dumps(lines[0]) and lines[-1]["data"] == {"text/plain": ""}
