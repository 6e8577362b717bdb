import pytest

from model_ops.checkpoints.model_files import folder_id
from model_ops.jobs import CrossEntropy, Weights
from tests.tiny_models import tiny_model


@pytest.fixture(scope="session", autouse=True)
def no_telemetry():
    """TRL reports each trainer to the hub. Workers turn that off, but these tests train here."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", True)
        yield


@pytest.fixture
def in_fp32(monkeypatch):
    """For comparing token by token, on any device. In bf16, rounding decides between near ties."""
    import torch

    monkeypatch.setattr("model_ops.local.loading.best_dtype", lambda: torch.float32)


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    return tiny_model(tmp_path_factory.mktemp("tiny+model@1"))


@pytest.fixture(scope="session")
def train_adapter(tiny, tmp_path_factory):
    from model_ops.jobs import SftSettings, Train
    from model_ops.local.training.sft import train

    def trained(rows, parent=tiny, **settings):
        out = tmp_path_factory.mktemp("adapter") / "out"
        settings = SftSettings(epochs=3, learning_rate=0.01, **settings)
        job = Train(
            parent=parent,
            rows=rows,
            loss=CrossEntropy(),
            settings=settings,
            seed=0,
            max_seconds=None,
            out=out,
        )
        result = train(job)
        files = {"model": out} if settings.full else {"model": parent.model, "adapter": out}
        return Weights(id=folder_id(out), **files), result

    return trained
