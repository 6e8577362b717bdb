from contextlib import ExitStack, closing
from types import SimpleNamespace

import pytest

from evaluators.sandbox.pool import Sandbox
from tests.browser import chromium
from tests.invented_run import MARKUP, invent_run
from tests.rig import ModelServer, copies_the_last_example, embed_words


@pytest.fixture
def server():
    with ModelServer(copies_the_last_example) as started:
        yield started


@pytest.fixture(scope="session")
def shared_sandboxes(tmp_path_factory):
    """Campaigns with the same packages and no allowances use one template, which stays running."""
    started, shared_log = {}, tmp_path_factory.mktemp("sandboxes") / "log"

    def sandbox(memory_mb, log, modules, hidden, allowed):
        if allowed.mounts.exists() or allowed.processes or allowed.variables:
            return Sandbox(memory_mb, log, modules, hidden, allowed)
        if (key := (memory_mb, *modules)) not in started:
            started[key] = stack.enter_context(closing(Sandbox(memory_mb, shared_log, modules)))
        return SimpleNamespace(log=shared_log, episode=started[key].episode, close=lambda: None)

    with ExitStack() as stack:
        yield sandbox


@pytest.fixture
def embedded(monkeypatch, shared_sandboxes):
    """Spares in-process campaigns the start of a model worker and of a sandbox."""
    texts = []
    monkeypatch.setattr("coevo.running.workers.Sandbox", shared_sandboxes)
    monkeypatch.setattr("coevo.running.workers.LocalWorker.start", lambda self: None)
    monkeypatch.setattr(
        "coevo.running.engine.WorkerEmbedder",
        lambda *_: lambda new: texts.extend(new) or embed_words(new),
    )
    return texts


@pytest.fixture(scope="module")
def invented(tmp_path_factory):
    return invent_run(tmp_path_factory.mktemp("invented") / "run", 60, MARKUP)


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started
