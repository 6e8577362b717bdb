import pytest

from tests.rig import ModelServer, copies_the_last_example, embed_words


@pytest.fixture
def server():
    with ModelServer(copies_the_last_example) as started:
        yield started


@pytest.fixture
def embedded(monkeypatch):
    """Spares in-process campaigns the start of a model worker."""
    texts = []
    monkeypatch.setattr("coevo.engine.Worker.start", lambda self: None)
    monkeypatch.setattr(
        "coevo.engine.WorkerEmbedder", lambda *_: lambda new: texts.extend(new) or embed_words(new)
    )
    return texts
