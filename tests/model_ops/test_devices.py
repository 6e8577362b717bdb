"""Each worker gets the device that was asked for, and an absent one is refused."""

from contextlib import closing
from types import SimpleNamespace

import pytest
import torch
from pydantic import ValidationError

from archive.errors import InputError
from coevo.running.workers import check_device
from coevo.settings.sections import PolicySettings
from model_ops.local import loading, memory
from model_ops.process.placement import place
from model_ops.process.worker import LocalWorker


@pytest.mark.parametrize(
    ("device", "visible", "policy", "helpers"),
    [
        (None, "4", None, None),
        (None, "4,6,7", "4", "6"),
        ("cuda", "4,6", "4", "6"),
        ("cuda:1", "4,6", "6", "6"),
        ("cpu", "4,6", "", ""),
    ],
)
def test_helpers_get_a_second_gpu_unless_one_device_is_named(
    monkeypatch, device, visible, policy, helpers
):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    placement = place(device)
    found = [one.get("CUDA_VISIBLE_DEVICES") for one in (placement.policy, placement.helpers)]
    assert found == [policy, helpers]
    assert placement.is_shared == (policy == helpers)


def test_a_misspelt_or_absent_device_is_refused(monkeypatch, tmp_path):
    with pytest.raises(ValidationError, match='"gpu" is not a device'):
        PolicySettings(checkpoint=str(tmp_path), device="gpu")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(InputError, match="visible GPUs is 0"):
        place("cuda:1")
    variables = place("cuda").policy
    server = LocalWorker("model_ops.local.serving.server", tmp_path / "log", variables=variables)
    with closing(server), pytest.raises(InputError, match=r"policy.device .* It finds: cpu"):
        check_device("cuda", server)


def test_an_apple_gpu_can_be_declined_and_its_cache_is_released(monkeypatch):
    released = []
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch.mps, "empty_cache", lambda: released.append(True))
    monkeypatch.delenv("COEVO_DEVICE", raising=False)
    loading.release_memory()
    assert loading.best_device().type == "mps" and released
    monkeypatch.setenv("COEVO_DEVICE", "cpu")
    assert loading.best_device().type == "cpu"


def test_a_model_too_large_for_the_device_is_refused_by_its_size(tiny, monkeypatch):
    def overflow(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr("transformers.PreTrainedModel.to", overflow)
    with pytest.raises(MemoryError, match=r"weights take 0\.0 GB.*not spread"):
        loading.load_model(tiny.model)


def test_a_containers_memory_limit_counts(tmp_path, monkeypatch):
    machine = SimpleNamespace(available=900, total=1000)
    monkeypatch.setattr("psutil.virtual_memory", lambda: machine)
    monkeypatch.setattr(memory, "_CGROUP", tmp_path)
    (tmp_path / "memory.stat").write_text("anon 100\nfile 300\n")
    for limit, expected in (("max\n", (900, 1000)), ("400\n", (300, 400))):
        (tmp_path / "memory.max").write_text(limit)
        assert memory.free_and_total(torch.device("cpu")) == expected
