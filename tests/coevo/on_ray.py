"""Run by `test_ray.py`. The nodes cannot see the campaigns' folders."""

import time
from contextlib import ExitStack, closing

import pytest

import coevo
from archive.concurrency import CancelToken
from archive.database import Database
from archive.ledger import Ledger
from archive.records import Checkpoint, MergeRecipe, RowSource
from archive.store import Store
from benchmarks.faults.stage import Engine, Provider
from evaluators.sandbox import mounts
from evaluators.sandbox.pool import Allowances
from evaluators.sandbox.remote import RaySandbox
from harness_gen.files import read_seed
from model_ops.checkpoints.manager import Checkpoints
from model_ops.checkpoints.model_files import folder_id
from model_ops.cluster.connection import connected
from model_ops.cluster.workers import RayWorker
from model_ops.jobs import ChatRequest, CrossEntropy, Generate, Generated, SftSettings
from tests.cluster import ADDRESS, two_nodes
from tests.rig import Rig
from tests.tiny_models import tiny_model


@pytest.fixture(scope="module")
def nodes(tmp_path_factory):
    with two_nodes(tmp_path_factory.getbasetemp()) as both:
        yield both


def test_the_sandbox_holds_on_a_node(nodes, tmp_path):
    (secret := nodes[0].scratch / "secret").write_text("yes")
    with (
        connected(ADDRESS),
        closing(RaySandbox(tmp_path / "log", lambda: None, False, 2048, [], [])) as sandbox,
    ):
        rig = Rig(tmp_path, sandbox, timeout_s=2)
        for body, outcome, said in [
            (f"return open('{secret}').read()", "crashed", "PermissionError"),
            ("import _socket; _socket.socket()", "crashed", "PermissionError"),
            ("while True: pass", "timed_out", "over 2 s"),
            ("import os; os._exit(1)", "crashed", "without an answer"),
        ]:
            episode = rig.play(f"def run(task, client, tools):\n    {body}\n")
            assert episode.outcome == outcome and said in episode.feedback


def test_a_node_gets_the_mounted_files_and_the_allowances(nodes, tmp_path):
    (seed := tmp_path / "seed").mkdir()
    (seed / "index.bin").write_bytes(b"\xff" * 3)
    (seed / "harness.py").write_text(
        "import os, subprocess\ndef run(task, client, tools):\n"
        "    return subprocess.getoutput('wc -c index.bin') + os.environ['CRM_TOKEN']\n"
    )
    harness, folder = read_seed(seed, None), tmp_path / "mounts"
    target = folder / mounts.manifest_in(harness.files).folder
    assert mounts.store({"index.bin": seed / "index.bin"}, target)
    allowed = Allowances(mounts=folder, processes=True, variables={"CRM_TOKEN": "!"})
    with (
        connected(ADDRESS),
        closing(
            RaySandbox(tmp_path / "log", lambda: None, False, 2048, [], [], allowed)
        ) as sandbox,
    ):
        assert Rig(tmp_path, sandbox).play(harness).answer == "3 index.bin!"


def test_checkpoints_are_served_trained_and_merged_with_no_shared_disk(nodes, tmp_path):
    base, database = tiny_model(tmp_path / "base"), Database(tmp_path, writable=True)
    store = Store(database)
    store.checkpoints.put(base.id, Checkpoint(id=base.id, kind="base"))
    with connected(ADDRESS), ExitStack() as stack:
        server, builder = (
            stack.enter_context(closing(RayWorker(f"model_ops.local.{name}", lambda: None)))
            for name in ("serving.server", "training.builder")
        )
        checkpoints = Checkpoints(
            store, Ledger(database, {}), CancelToken(), tmp_path, base, server, builder
        )

        def generate(key):
            request = ChatRequest(messages=[{"role": "user", "content": "Hi"}], max_tokens=4)
            return server.call(
                Generate(weights=checkpoints.weights(key), request=request), Generated
            )

        rows = [(RowSource(episode="e", step=0), generate(base.id).sampled)]
        adapter = checkpoints.train(
            base.id, rows, CrossEntropy(), SftSettings(), seed=0, max_seconds=None
        ).id
        merged = checkpoints.merge(
            [adapter, base.id], MergeRecipe(method="linear", weights=[1, 1])
        ).id
        for key in (adapter, merged):
            assert generate(key).served_by == folder_id(tmp_path / "checkpoints" / key) == key
    assert not [left for node in nodes for left in node.scratch.glob("coevo-node-*")]


def test_a_node_is_lost_and_every_episode_still_scores_once_as_it_does_locally(nodes, tmp_path):
    scores = []
    for setting in ("", f'ray = "{ADDRESS}"\n'):
        with Provider(calls=2, latency_s=0.2) as provider:
            folder = tmp_path / str(len(scores))
            file = provider.write_campaign(folder, "episodes = 170", 30, parallel=1)
            file.write_text(setting + file.read_text())
            engine = Engine(file)
            if setting:
                while (
                    not list(nodes[1].scratch.glob("coevo-episodes-*/*"))
                    or len(engine.episodes()) < 20
                ):
                    assert engine.process.poll() is None, (file.parent / "output").read_text()
                    time.sleep(0.05)
                nodes[1].kill()
            assert engine.process.wait() == 0, (file.parent / "output").read_text()
            scores.append({key: (e["outcome"], e["score"]) for key, e in engine.episodes().items()})
            assert coevo.open(engine.run).report().spent.episodes == len(scores[-1]) > 100
            assert max(provider.answered.values()) <= 2  # only the two checks of the key are alike
            assert sum(count > 1 for count in provider.answered.values()) <= 1
    assert scores[0] == scores[1]
    assert "sandbox was lost" in (engine.run / "workers.log").read_text()
