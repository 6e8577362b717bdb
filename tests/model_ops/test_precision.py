import json
import shutil

import pytest
import torch

from archive.episodes import Sampled
from model_ops.jobs import Probe
from model_ops.local import onednn, precision
from model_ops.local.serving.scheduler import Scheduler
from model_ops.local.serving.served import ServedModel
from tests.model_ops.serving import serve

ROWS = [Sampled(prompt_ids=[5, 6, 7, n], completion_ids=[n + 1, n + 2, 2]) for n in (20, 30, 40)]
on_a_cpu = pytest.mark.skipif(precision.best_device().type != "cpu", reason="is about CPUs")


@on_a_cpu
@pytest.mark.parametrize(
    ("has_bf16", "published_in", "speed_up", "expected"),
    [
        (True, "bfloat16", 3.0, "bf16"),
        (True, "bfloat16", 1.1, "fp32"),
        (True, "float32", 3.0, "fp32"),
        (False, "bfloat16", 3.0, "fp32"),
    ],
)
def test_bf16_is_chosen_only_if_it_is_faster_and_rounds_no_weight(
    tiny, tmp_path, monkeypatch, has_bf16, published_in, speed_up, expected
):
    file = shutil.copyfile(tiny.model / "config.json", tmp_path / "config.json")
    changes = {"dtype": published_in, "hidden_size": 512}
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))
    monkeypatch.setattr(onednn, "has_bf16", lambda: has_bf16)
    seconds = {torch.float32: speed_up, torch.bfloat16: 1.0}
    monkeypatch.setattr(precision, "_product_seconds", lambda width, dtype: seconds[dtype])
    assert precision.fastest_precision(tmp_path) == expected


@pytest.mark.skipif(not onednn.supports(torch.ones(1)), reason="needs oneDNN")
def test_a_packed_product_in_bf16_is_the_exact_one_rounded():
    random = torch.Generator().manual_seed(0)
    x, weight, bias = (
        torch.randn(*size, generator=random).bfloat16() for size in ((7, 64), (32, 64), (32,))
    )
    exact = torch.nn.functional.linear(x.double(), weight.double(), bias.double())
    product = onednn.linear(x, onednn.pack(weight), bias)
    assert product.dtype == torch.bfloat16
    assert torch.allclose(product.double(), exact, rtol=2**-7, atol=1e-4)
    assert precision._product_seconds(64, torch.bfloat16) > 0


def test_an_adapter_trained_in_bf16_learns_as_in_fp32_and_is_served_as_it_was_trained(
    tiny, train_adapter
):
    _, in_fp32 = train_adapter(ROWS, tiny.changed(precision="fp32"))
    weights, in_bf16 = train_adapter(ROWS, tiny.changed(precision="bf16"))
    assert in_bf16.losses != in_fp32.losses
    assert in_bf16.losses == pytest.approx(in_fp32.losses, abs=0.02)
    served = {
        name: serve(Scheduler(), Probe(weights=weights.changed(precision=name), row=ROWS[0]))[0]
        for name in ("fp32", "bf16")
    }
    assert served["bf16"].logprobs != served["fp32"].logprobs
    assert served["bf16"].logprobs == pytest.approx(in_bf16.logprobs, abs=0.02)


@pytest.mark.skipif(not onednn.supports(torch.ones(1)), reason="needs oneDNN")
def test_a_model_that_fills_the_memory_is_served_without_a_second_copy(
    tiny, train_adapter, monkeypatch
):
    weights, hidden = train_adapter(ROWS)[0], torch.ones(3, 32)

    def output():
        served = ServedModel(tiny.model, "fp32")
        served.switch(weights)
        return served.model.model.layers[-1].mlp(hidden)

    with_a_copy = output()
    monkeypatch.setattr("model_ops.local.serving.served.free_and_total", lambda _: (1000, 1000))
    monkeypatch.setattr(onednn, "pack", lambda _: pytest.fail("A weight was copied."))
    assert torch.allclose(output(), with_a_copy, atol=1e-3)
