import pytest

from model_ops.jobs import Weights
from model_ops.weights import fetch_model, folder_id
from tests.rig import SMALL_MODEL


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
    """A random two-layer Llama with the real tokenizer."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

    real, folder = fetch_model(SMALL_MODEL), tmp_path_factory.mktemp("tiny+model@1")
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "head_dim": 8}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 256}
    config = AutoConfig.from_pretrained(real, initializer_range=0.2, **sizes, **heads)
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(config, dtype=torch.float32).save_pretrained(folder)
    AutoTokenizer.from_pretrained(real).save_pretrained(folder)
    return Weights(id=folder_id(folder), model=folder)


@pytest.fixture(scope="session")
def train_adapter(tiny, tmp_path_factory):
    from model_ops.jobs import SftSettings, Train
    from model_ops.local.sft import train

    def trained(rows, parent=tiny):
        out = tmp_path_factory.mktemp("adapter") / "out"
        settings = SftSettings(epochs=3, learning_rate=0.01)
        job = Train(parent=parent, rows=rows, settings=settings, seed=0, max_seconds=None, out=out)
        result = train(job)
        return Weights(id=folder_id(out), model=parent.model, adapter=out), result

    return trained
