"""A campaign with a mock policy and proposer, and the means to watch its processes and store."""

import contextlib
import csv
import itertools
import json
import os
import re
import subprocess
import sys
import threading
import time
import uuid
from collections import Counter
from pathlib import Path
from random import Random
from typing import Any

import psutil

from archive.database import Database
from archive.errors import InputError
from tests.rig import ModelServer

TOKENS_A_CALL = 10
IN_FLIGHT = 4  # attempts, where a fault is to meet several
_HANG_S = 6
_FAULTS = [(429, {"Retry-After": "0.2"}, "Slow down"), 500, 503, None, "hang"]
# Its requests name the edit and the task, and the test repeats only what samples, so no two of
# them should ever be the same.
_HARNESS = """EDIT = 0


def run(task, client, tools):
    for step in range({calls}):
        messages = [{{"role": "user", "content": f"{{EDIT}} {{step}} {{task.prompt}}"}}]
        reply = client.chat.completions.create(model="policy", messages=messages, temperature=0)
    return reply.choices[0].message.content
"""
_CAMPAIGN = """seed = {seed}

[suite]
name = "table"
data = "tasks.csv"
input = "text"
target = "label"
dev_size = {dev}
test_size = {dev}

[policy]
model = "openai/mock"
api_base = "{url}"
usd_per_million_tokens = [1000, 1000]
timeout_s = {timeout_s}

[proposer]
kind = "llm"
model = "openai/mock"
api_base = "{url}"
usd_per_million_tokens = [1000, 1000]
timeout_s = {timeout_s}
max_tokens = 200

[harness]
seeds = ["agent.py"]
max_tokens = 8

[search]
operators = ["mutate"]
{parallel}

[budget]
{budget}
"""


def _draw(*parts: object) -> float:
    return Random(repr(parts)).random()


def planted_answer(request: str) -> str | None:
    """Return the policy's answer, or None if the request is not a harness's."""
    asked = re.fullmatch(r"(\d+) \d+ question (\d+)", request)
    if asked is None:
        return None
    edit, task = map(int, asked.groups())
    noise = 0.1 * _draw(edit, task)
    return f"answer {task % 7}" if _draw(task) + noise < 0.3 + 0.5 * _draw(edit) else "no"


class Provider(ModelServer):
    """Its answers depend only on the request, its edits are numbered, and it counts both."""

    request_queue_size = 256

    def __init__(
        self, calls: int, latency_s: float = 0.0, failing: float = 0.0, proposal_s: float = 0.0
    ) -> None:
        super().__init__(self._reply)
        self._proposal_s = proposal_s
        self.answered, self.failures = Counter[int](), 0
        self.calls, self._latency_s, self._failing = calls, latency_s, failing
        self._random, self._lock, self._edits = Random(0), threading.Lock(), itertools.count(1)

    def _reply(self, messages: list[dict[str, str]]) -> Any:
        self.bodies.clear()
        self.request_headers.clear()
        text = messages[0]["content"]
        with self._lock:
            fault = self._random.choice(_FAULTS) if self._random.random() < self._failing else 0
            self.failures += fault != 0
            if fault == 0:
                self.answered[hash(text)] += 1
        time.sleep(_HANG_S if fault == "hang" else self._latency_s)
        if fault != 0:
            return None if fault == "hang" else fault
        if answer := planted_answer(text):
            return answer
        if "HYPOTHESIS" not in text:
            return "OK"
        time.sleep(max(self._proposal_s - self._latency_s, 0))
        source = _HARNESS.format(calls=self.calls).replace("= 0", f"= {next(self._edits)}")
        return f"HYPOTHESIS: Another edit may do better.\n\nharness.py\n```python\n{source}```"

    def write_campaign(
        self,
        folder: Path,
        budget: str,
        dev: int,
        seed: int = 0,
        timeout_s: float = 60,
        parallel: int | None = None,
    ) -> Path:
        folder.mkdir(parents=True)
        rows = [(f"question {n}", f"answer {n % 7}") for n in range(2 * dev + 100)]
        with (folder / "tasks.csv").open("w", newline="") as file:
            csv.writer(file).writerows([("text", "label"), *rows])
        (folder / "agent.py").write_text(_HARNESS.format(calls=self.calls))
        values = {"seed": seed, "dev": dev, "url": self.url, "timeout_s": timeout_s}
        values["parallel"] = f"parallel = {parallel}" if parallel else ""
        (folder / "campaign.toml").write_text(_CAMPAIGN.format(budget=budget, **values))
        return folder / "campaign.toml"


class Engine:
    """`coevo run`, as a process of its own."""

    def __init__(self, file: Path) -> None:
        self.run = file.parent / "run"
        # Every process that it starts inherits this, so one that has been orphaned is still found.
        self._mark = file.parent / f"tmp-{uuid.uuid4().hex[:8]}"
        self._mark.mkdir()
        with (file.parent / "output").open("ab") as output:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "coevo", "run", file, "--out", self.run],
                env=os.environ | {"TMPDIR": str(self._mark)},
                stdout=output,
                stderr=output,
            )

    def processes(self) -> list[psutil.Process]:
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                found += [process] * (process.environ().get("TMPDIR") == str(self._mark))
        return found

    def left_behind(self, within_s: float = 10) -> list[psutil.Process]:
        deadline = time.monotonic() + within_s
        while (left := self.processes()) and time.monotonic() < deadline:
            time.sleep(0.05)
        return left

    def rows(self, sql: str) -> list[Any]:
        try:
            with contextlib.closing(Database(self.run)) as database:
                return database.rows(sql)
        except InputError:  # it has not begun
            return []

    def total(self, sql: str) -> float:
        return next((row[0] for row in self.rows(sql)), 0)

    def episodes(self) -> dict[str, dict[str, Any]]:
        return {key: json.loads(text) for key, text in self.rows("SELECT id, record FROM episodes")}

    def state(self) -> dict[str, Any]:
        rows = self.rows("SELECT record FROM meta WHERE id = 'state'")
        return json.loads(rows[0][0]) if rows else {}
