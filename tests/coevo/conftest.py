import pytest

from tests.invented_run import MARKUP, invent_run
from tests.rig import ModelServer, copies_the_last_example, embed_words


@pytest.fixture
def server():
    with ModelServer(copies_the_last_example) as started:
        yield started


@pytest.fixture
def embedded(monkeypatch):
    """Spares in-process campaigns the start of a model worker."""
    texts = []
    monkeypatch.setattr("coevo.running.workers.LocalWorker.start", lambda self: None)
    monkeypatch.setattr(
        "coevo.running.engine.WorkerEmbedder",
        lambda *_: lambda new: texts.extend(new) or embed_words(new),
    )
    return texts


@pytest.fixture(scope="module")
def invented(tmp_path_factory):
    return invent_run(tmp_path_factory.mktemp("invented") / "run", 60, MARKUP)
