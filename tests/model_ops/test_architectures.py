"""Each architecture is served, trained and merged."""

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

from archive.records import MergeRecipe
from model_ops.checkpoints.adapters import PREFIX, TENSORS, write_for_servers
from model_ops.jobs import Inspect, Merge, Probe
from model_ops.local.lora import add_up, fold
from model_ops.local.serving.scheduler import Scheduler
from model_ops.local.training.merge import merge
from model_ops.local.training.support import inspect
from tests.model_ops.serving import ask, folded, greedy, serve
from tests.tiny_models import ARCHITECTURES, tiny_model

pytestmark = pytest.mark.usefixtures("in_fp32")


@pytest.fixture(scope="module", params=ARCHITECTURES)
def base(request, tmp_path_factory):
    return tiny_model(tmp_path_factory.mktemp(request.param), request.param)


def rows_of(base, *words):
    jobs = [ask(base, f"Say {w}", structured_outputs={"choice": [w]}) for w in words]
    return [reply.sampled for reply in serve(Scheduler(), *jobs)]


def assert_same(first, second):
    for name, tensor in first.items():
        assert torch.allclose(tensor, second[name], atol=1e-5), name


def test_it_is_served_as_transformers_generates(base):
    reference = AutoModelForCausalLM.from_pretrained(base.model)
    for reply in serve(Scheduler(), ask(base, "One"), ask(base, "Two or three")):
        assert reply.sampled.completion_ids == greedy(reference, reply.sampled.prompt_ids, 8)


def test_it_is_trained_and_merged_to_the_weighted_sum(base, train_adapter, tmp_path):
    rows, support = rows_of(base, "red", "a blue cat", "42"), inspect(Inspect(model=base.model))
    (first, trained), (second, _) = (
        train_adapter(rows[:2], base),
        train_adapter(rows[2:], base, top_layers=1, rank=4),
    )
    (served,) = serve(Scheduler(), Probe(weights=first, row=rows[0]))
    assert support.untrainable is None and trained.losses[-1] < trained.losses[0]
    assert served.logprobs == pytest.approx(trained.logprobs, abs=1e-3)

    one, other = folded(first).state_dict(), folded(second).state_dict()
    expected = {name: 0.7 * one[name] + 0.3 * other[name] for name in one}
    add_up([(first.adapter, 0.7), (second.adapter, 0.3)], tmp_path / "sum")
    assert_same(expected, folded(first.changed(adapter=tmp_path / "sum")).state_dict())
    whole = fold(base.model, tmp_path / "sum", tmp_path / "whole")
    assert_same(expected, AutoModelForCausalLM.from_pretrained(whole).state_dict())
    if support.known_to_mergekit:
        recipe = MergeRecipe(method="linear", weights=[0.7, 0.3])
        merge(Merge(parents=[first, second], base=base, recipe=recipe, out=tmp_path / "out"))
        assert_same(expected, AutoModelForCausalLM.from_pretrained(tmp_path / "out").state_dict())

    write_for_servers(second.adapter, base.model, tmp_path / "served")
    adapted = {key.partition(".lora_")[0] for key in load_file(tmp_path / "served" / TENSORS)}
    stored = load_file(base.model / "model.safetensors")
    assert adapted and all(f"{key.removeprefix(PREFIX)}.weight" in stored for key in adapted)


def test_full_fine_tuning_starts_from_an_adapter_and_changes_every_weight(tiny, train_adapter):
    rows = rows_of(tiny, "red", "green")
    adapter, before = train_adapter(rows, tiny)
    full, trained = train_adapter(rows, adapter, full=True)
    (served,) = serve(Scheduler(), Probe(weights=full, row=rows[0]))
    assert trained.losses[0] < before.losses[-1]
    assert served.logprobs == pytest.approx(trained.logprobs, abs=1e-3)
    start = folded(adapter).state_dict()
    assert not any(torch.equal(start[name], t) for name, t in folded(full).state_dict().items())
