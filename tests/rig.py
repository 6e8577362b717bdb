"""Real stores, sandboxes and runners around a scripted model."""

import json
import re
import threading
import time
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np

from archive.concurrency import CancelToken
from archive.database import Database
from archive.episode_log import EpisodeLog
from archive.episodes import ModelCall, Task, TaskResult
from archive.index import DesignIndex
from archive.ledger import Ledger
from archive.records import Checkpoint, Harness, Pairing
from archive.store import Store
from coevo.reporting.breakdown import figures
from coevo.running.gateways import Connector
from evaluators.arena import Arena
from evaluators.data.examples import ExamplePool
from evaluators.episodes.limits import Limits
from evaluators.episodes.model_calls import PinnedModel
from evaluators.episodes.player import SandboxPlayer
from evaluators.episodes.runner import Runner
from evaluators.holdout.frozen import FrozenTest
from evaluators.suites.table.settings import TableSettings
from evaluators.suites.table.suite import Table
from harness_gen.builtin.proposer import BuiltinProposer
from meta_agent.search import Search
from meta_agent.training.settings import SamplingSettings
from model_ops.checkpoints.facts import ModelFacts
from model_ops.checkpoints.hub import PinnedModels
from model_ops.gateway.gateway import Gateway
from model_ops.jobs import SftSettings

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
DIRECT = """def run(task, client, tools):
    reply = client.chat.completions.create(
        model="policy", messages=[{"role": "user", "content": task.prompt}]
    )
    return reply.choices[0].message.content
"""


def embed_words(texts):
    """Stands in for the embedding model: texts are near if they share words."""
    vectors = np.full((len(texts), 256), 1e-6, dtype=np.float32)
    for row, text in enumerate(texts):
        for word in re.findall(r"[a-z]+", text.lower()):
            vectors[row, zlib.crc32(word.encode()) % 256] += 1
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def task(prompt, answer="yes", **fields):
    return Task(prompt=prompt, answer=answer, **{"group": prompt, **fields})


def table(folder, **settings):
    values = {"name": "table", "data": str(folder), "input": "text", "target": "label"}
    return Table(TableSettings.model_validate(values | settings, context=folder))


def percentages(suite, tasks, answers):
    """The score and the metrics, as a report would work them out."""
    grades = [suite.grade(t, answer) for t, answer in zip(tasks, answers, strict=True)]
    found = figures([TaskResult(score=grade.score, metrics=grade.metrics) for grade in grades])
    values = {"score": found.score} | found.metrics
    return {name: value and round(100 * value, 2) for name, value in values.items()}


class Scripted:
    """A provider whose replies come from a function of the request."""

    price = None

    def __init__(self, reply):
        self.reply, self.requests = reply, []

    def complete(self, checkpoint, request, timeout_s):
        self.requests.append(request)
        sent = request.model_dump(exclude_none=True)
        reply = self.reply(request)
        fields = reply if isinstance(reply, dict) else {"text": reply}
        return ModelCall(request=sent, prompt_tokens=7, completion_tokens=3, **fields)


def hasty_gateway(provider, ledger, **options):
    """Its waits take no time, and are added up in `slept`."""

    def sleep(seconds):
        gateway.slept += seconds

    gateway = Gateway(
        provider,
        ledger,
        CancelToken(ledger.check_time),
        sleep=sleep,
        clock=lambda: time.monotonic() + gateway.slept,
        **options,
    )
    gateway.slept = 0.0
    return gateway


def connector(ledger, say=print):
    return Connector(ledger, CancelToken(ledger.check_time), PinnedModels({}), say)


class Rig:
    def __init__(self, folder, sandbox, reply=None, *, suite=None, train=(), caps=None, **limits):
        self.database = Database(folder, writable=True)
        self.store, self.train = Store(self.database), list(train)
        self.store.checkpoints.put("hosted", Checkpoint(id="hosted", kind="hosted", source="x"))
        self.provider = Scripted(reply or (lambda request: "yes"))
        self.ledger = Ledger(self.database, caps or {})
        defaults = {"timeout_s": 30, "max_calls": 20, "max_tokens": 64, "memory_mb": 2048}
        self.cancel = CancelToken(self.ledger.check_time)
        self.gateway, suite = hasty_gateway(self.provider, self.ledger), suite or table(folder)
        self.pinned = {}
        self.runner = Runner(
            suite=suite,
            store=self.store,
            log=EpisodeLog(self.database),
            ledger=self.ledger,
            player=SandboxPlayer(
                suite, self.store, sandbox, self.gateway, self.cancel, self.pinned
            ),
            examples=ExamplePool(self.train, embed_words),
            limits=Limits(**defaults | limits),
            concurrency=4,
            seed=0,
        )

    def pin(self, name, reply):
        """Add a scripted model under [models], and return its provider."""
        gateway = hasty_gateway(provider := Scripted(reply), self.ledger)
        self.pinned[name], limits = PinnedModel(gateway, gateway), self.runner.limits
        self.runner.limits = limits.changed(pinned=limits.pinned | {name: "scripted"})
        return provider

    def change_suite(self, **attributes):
        self.runner.suite = self.runner.player.suite = self.runner.suite.changed(**attributes)

    def frozen_test(self, tasks):
        return FrozenTest(self.runner, self.gateway, self.runner.examples, tasks)

    def pairing(self, harness):
        if isinstance(harness, str):
            harness = Harness(files={"harness.py": harness})
        return Pairing(harness=self.store.add_harness(harness), checkpoint="hosted")

    def play(self, harness, one_task=None):
        return self.runner.run(self.pairing(harness), [one_task or task("Well?")], "train")[0]

    def search(self, dev, **fields):
        defaults = {
            "store": self.store,
            "ledger": self.ledger,
            "cancel": self.cancel,
            "arena": Arena(self.runner, self.train, dev),
            "index": DesignIndex(self.store, embed_words),
            "proposer": BuiltinProposer(),
            "checkpoints": None,
            "policy": ModelFacts("scripted", hosted=True),
            "operators": ["mutate", "crossover", "select", "merge", "sft"],
            "sampling": SamplingSettings(),
            "sft": SftSettings(),
            "seed": 0,
            "test_size": 0,
        }
        return Search(**defaults | fields)


class Body(dict):
    """The whole JSON body of a reply with status 200."""


class ModelServer(ThreadingHTTPServer):
    """An OpenAI-compatible server on loopback.

    `reply` returns text; an HTTP status, or one with headers and a message; a dict with the fields
    of a choice or an `error`; a `Body`; or None, to drop the connection.
    """

    daemon_threads = True
    request_queue_size = 64

    def __init__(self, reply):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.reply, self.bodies, self.request_headers = reply, [], []
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        pass  # a client that was killed mid-call


class Service(ModelServer):
    """A team's own HTTP service on loopback. It answers with its path and the key it was sent."""

    def __init__(self):
        super().__init__(None)
        self.RequestHandlerClass, self.paths = _ServiceHandler, []
        self.address = f"127.0.0.1:{self.server_port}"


class _ServiceHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        sent = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.paths.append(self.path)
        self.server.request_headers.append(self.headers)
        if self.path == "/drop":
            return
        if self.path == "/slow":
            time.sleep(1)
        body = f"{self.path} {sent.decode()} {self.headers.get('x-key', '')}".strip().encode()
        self.send_response(302 if self.path.startswith("/to/") else 200)
        self.send_header("location", self.path.replace("/to/", "http://"))
        self.send_header("set-cookie", "session=1")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_POST(self):
        self.do_GET()

    def log_message(self, *_):
        pass


def after_the_probe(reply):
    """For a script of replies that the check of the key should not use up."""
    return lambda messages: "OK" if messages[0]["content"] == "Say OK." else reply(messages)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.bodies.append(body)
        self.server.request_headers.append(self.headers)
        reply = self.server.reply(body.get("messages") or body["input"])
        if reply is None:
            return
        headers = {}
        status, fields = 200, reply if isinstance(reply, dict) else {}
        choice = {
            "index": 0,
            "finish_reason": "stop",
            "message": {"role": "assistant", "content": reply},
        }
        answer = {
            "id": "x",
            "choices": [choice | fields],
            "usage": {"prompt_tokens": 7, "completion_tokens": 3, "total_tokens": 10},
        }
        if isinstance(reply, int):
            status, answer = (
                reply,
                {"error": {"message": f"Refused {self.headers['authorization']}"}},
            )
        elif isinstance(reply, tuple):
            status, headers, message = reply
            answer = {"error": {"message": message}}
        elif isinstance(reply, Body):
            answer = reply
        elif "error" in fields:
            status, answer = 400, fields
        data = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(data)))
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


TOPICS = ["card", "loan", "fraud", "refund", "travel", "fees"]


def tickets(count, mark="ticket"):
    """Each has a number that appears nowhere else."""
    return [task(f"{mark} {7000 + n}x on {TOPICS[n % 6]}", f"team_{n % 6}") for n in range(count)]


def copies_the_last_example(messages):
    """A model that is only as good as the example before the request."""
    answers = [message["content"] for message in messages if message["role"] == "assistant"]
    return answers[-1] if answers else "I do not know."
