"""What a checkpoint learned survives bf16, and a build that cannot fit is not begun."""

import shutil
from contextlib import closing
from types import SimpleNamespace

import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM

from archive.concurrency import CancelToken
from archive.database import Database
from archive.episodes import Sampled
from archive.errors import AttemptFailed, InputError
from archive.ledger import Ledger
from archive.records import Checkpoint, MergeRecipe, RowSource
from archive.store import Store
from coevo.exporting.weights import scored_precision
from coevo.running.preflight import _folding_warnings
from model_ops.checkpoints import footprint, manager
from model_ops.checkpoints.model_files import folder_id
from model_ops.jobs import (
    CrossEntropy,
    DeviceMemory,
    MeasureMemory,
    Merge,
    SftSettings,
    Train,
    Unload,
    Weights,
)
from model_ops.local.loading import load_model
from model_ops.local.lora import fold, read_adapter
from model_ops.local.serving.scheduler import Scheduler
from model_ops.local.training.builder import _build
from tests.model_ops.serving import folded, serve

LAYER = "model.layers.1.mlp.up_proj"
ROWS = [(RowSource(episode="e", step=0), Sampled(prompt_ids=[5, 6], completion_ids=[7, 2]))]
LINEAR = MergeRecipe(method="linear", weights=[0.5, 0.5])
TIES = MergeRecipe(method="ties", weights=[0.5, 0.5], density=0.6)


class InProcess:
    """Runs a worker's jobs here, on a device that claims to have the given memory."""

    def __init__(self, run):
        self._run, self.jobs = run, []
        self.memory = DeviceMemory(device="cuda", free=10**9, total=10**9, usual_precision="bf16")

    def call(self, job, *_):
        self.jobs.append(type(job))
        return self.memory if isinstance(job, MeasureMemory) else self._run(job)

    call_alone = call


@pytest.fixture
def run(tiny, tmp_path):
    """A run in bf16 with two adapters, each of which changes a layer by about half a percent."""
    folder = shutil.copytree(tiny.model, tmp_path / "base")
    AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16).save_pretrained(folder)
    base, engine = Weights(id=folder_id(folder), model=folder, precision="bf16"), Scheduler()
    server, builder = InProcess(lambda job: serve(engine, job)[0]), InProcess(_build)
    with closing(Database(tmp_path, writable=True)) as database:
        store, adapters = Store(database), []
        store.checkpoints.put(base.id, Checkpoint(id=base.id, kind="base"))
        for seed in (1, 2):
            torch.manual_seed(seed)
            lora = LoraConfig(r=4, lora_alpha=4, target_modules=[LAYER])
            model = get_peft_model(load_model(folder, "fp32"), lora)
            model.get_decoder().layers[1].mlp.up_proj.lora_B.default.weight.data.normal_(0, 0.005)
            model.save_pretrained(out := tmp_path / "checkpoints" / "new")
            adapters.append(key := out.rename(out.with_name(folder_id(out))).name)
            made = Checkpoint(id=key, kind="adapter", parents=[base.id], applies_to=base.id)
            store.checkpoints.put(key, made)
        parts = store, Ledger(database, {}), CancelToken(), tmp_path, base, server, builder
        checkpoints = manager.Checkpoints(*parts)
        yield SimpleNamespace(
            checkpoints=checkpoints, adapters=adapters, builder=builder, base=base
        )


def change_in(model, base):
    before = load_model(base.model, "fp32").get_submodule(LAYER).weight
    return (model.get_submodule(LAYER).weight.float().cpu() - before.cpu()).detach()


def error(change, exact):
    return float((change - exact).norm() / exact.norm())


def adapter_change(weights, dtype=torch.float32):
    down, up = read_adapter(weights.adapter)[LAYER]
    return up.to(dtype).float() @ down.to(dtype).float()


def train(run, parent, **settings):
    settings = SftSettings(rehearsal=0, epochs=3, learning_rate=0.01, **settings)
    made = run.checkpoints.train(parent, ROWS, CrossEntropy(), settings, seed=0, max_seconds=None)
    return run.checkpoints.weights(made)


def test_a_linear_merge_stays_an_adapter_and_keeps_its_change_in_bf16(run):
    merged = run.checkpoints.weights(run.checkpoints.merge(run.adapters, LINEAR))
    exact = sum(adapter_change(run.checkpoints.weights(key)) for key in run.adapters) / 2
    assert (merged.model, merged.precision) == (run.base.model, "bf16")
    assert error(adapter_change(merged, torch.bfloat16), exact) < 0.01
    assert train(run, merged.id).model == run.base.model


@pytest.mark.parametrize("recipe", [TIES, LINEAR])
def test_a_merge_into_full_weights_is_loaded_so_that_its_change_survives(run, recipe, monkeypatch):
    monkeypatch.setattr(manager, "_HIGHEST_RANK", 7)
    checkpoint = run.checkpoints.merge(run.adapters, recipe)
    merged = run.checkpoints.weights(checkpoint)
    exact = change_in(load_model(merged.model, "fp32"), run.base)
    assert merged.adapter is None
    assert error(change_in(load_model(merged.model, "bf16"), run.base), exact) > 0.2
    assert error(change_in(load_model(merged.model, merged.precision), run.base), exact) < 0.01
    exported = SimpleNamespace(full_weights=checkpoint, setup=SimpleNamespace(precision="bf16"))
    assert scored_precision(exported) == train(run, merged.id).precision == merged.precision


def test_a_full_fine_tune_is_served_in_fp32(run):
    assert train(run, run.adapters[0], full=True).precision == "fp32"


def test_a_fold_asks_to_be_loaded_in_fp32_and_a_command_that_may_not_is_warned_of(run, tmp_path):
    weights = run.checkpoints.weights(run.adapters[0])
    whole = weights.changed(
        model=fold(weights.model, weights.adapter, tmp_path / "f"), adapter=None
    )
    assert error(change_in(folded(whole), run.base), adapter_change(weights)) < 0.01

    def warnings(*command):
        engine = SimpleNamespace(campaign=SimpleNamespace(policy=SimpleNamespace(command=command)))
        return _folding_warnings(engine, SimpleNamespace(trains=True))

    assert warnings("serve") and not warnings("serve", "--dtype", "float32") and not warnings()


def test_a_build_that_does_not_fit_fails_before_it_begins(run, monkeypatch, tmp_path):
    judge = InProcess(lambda job: None)
    run.checkpoints.unloaded_for_builds.append(judge)
    roomy, run.builder.memory = run.builder.memory, run.builder.memory.changed(free=10**6)
    with pytest.raises(AttemptFailed, match=r"Training a LoRA needs at least .* is free"):
        train(run, run.base.id)
    run.builder.memory = roomy
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=10**6))
    with pytest.raises(AttemptFailed, match=r"A merge into full weights needs .* of disk"):
        run.checkpoints.merge(run.adapters, TIES)
    assert not {Train, Merge} & set(run.builder.jobs) and judge.jobs == [Unload, Unload]
    weights = run.checkpoints.weights(run.adapters[0])
    with pytest.raises(OSError, match="Folding the adapter into the model needs"):
        fold(weights.model, weights.adapter, tmp_path / "whole")


def test_what_can_never_fit_is_refused_at_the_start_or_not_tried(run):
    run.builder.memory = run.builder.memory.changed(total=5 * 10**6)  # enough for bf16 alone
    run.checkpoints.check_training_fits(SftSettings())
    with pytest.raises(InputError, match=r"Set sft\.full = false"):
        run.checkpoints.check_training_fits(SftSettings(full=True))
    assert run.checkpoints.adds_adapters(run.adapters)

    card = DeviceMemory(device="cuda", free=79 * 10**9, total=80 * 10**9, usual_precision="bf16")
    reason = footprint.to_train(8_190_000_000, "bf16", full=True).why_never(card)
    assert "at least 131.0 GB of memory on one GPU, and there is 80.0 GB" in reason
    assert footprint.to_serve(70 * 10**9, None).why_never(card)
