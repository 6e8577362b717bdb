import shutil

import pytest
import torch
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer

from archive.episodes import Sampled
from archive.records import MergeRecipe
from model_ops.jobs import CrossEntropy, Merge, Probe, SftSettings, Tokenise, Train
from model_ops.local.loading import load_model
from model_ops.local.onednn import speed_up_frozen_layers
from model_ops.local.packing import pack_rows, use_packed_attention
from model_ops.local.serving.chat import tokenise
from model_ops.local.serving.scheduler import Scheduler
from model_ops.local.serving.served import ServedModel
from model_ops.local.serving.standalone import with_adapter
from model_ops.local.training import rehearsal
from model_ops.local.training.labels import IGNORED, collate, labelled
from model_ops.local.training.merge import merge
from model_ops.local.training.sft import train
from tests.model_ops.serving import ask, folded, serve


@pytest.fixture(scope="module")
def replies(tiny):
    jobs = [ask(tiny, f"Say {w}", structured_outputs={"choice": [w]}, max_tokens=30) for w in WORDS]
    return serve(Scheduler(), *jobs)


@pytest.fixture(scope="module")
def rows(replies):
    return [reply.sampled for reply in replies]


@pytest.fixture(scope="module")
def adapters(train_adapter, rows):
    return train_adapter(rows[:2]), train_adapter(rows[2:])


WORDS = ["red", "green and blue", "a cat", "42"]


def test_labels_cover_exactly_the_sampled_completion_and_its_stop_token(tiny, rows):
    tokenizer = AutoTokenizer.from_pretrained(tiny.model)
    for word, row in zip(WORDS, rows, strict=True):
        example = labelled(row)
        pairs = list(zip(example["input_ids"], example["labels"], strict=True))
        assert all(label in (IGNORED, token) for token, label in pairs)
        trained_on = [token for token, label in pairs if label != IGNORED]
        masked = [token for token, label in pairs if label == IGNORED]
        assert trained_on == row.completion_ids
        assert tokenizer.decode(trained_on) == f"{word}<|im_end|>"
        assert tokenizer.decode(masked).endswith(f"Say {word}<|im_end|>\n<|im_start|>assistant\n")
    packed = collate([labelled(row) for row in rows])["labels"][0].tolist()
    assert [t for t in packed if t != IGNORED] == [t for row in rows for t in row.completion_ids]


def test_a_packed_batch_has_the_loss_and_gradient_of_its_rows_run_apart(tiny, rows):
    def summed_loss(batches, prepare):
        model = AutoModelForCausalLM.from_pretrained(tiny.model).requires_grad_(False)
        watched = model.model.layers[0].self_attn.k_proj.weight.requires_grad_(True)
        prepare(model)
        loss = sum(model(**b, use_cache=False, num_items_in_batch=1).loss for b in batches)
        loss.backward()
        return loss.item(), watched.grad

    examples = [labelled(row) for row in [*rows, rows[0]]]
    apart = [{key: torch.tensor([value]) for key, value in row.items()} for row in examples]
    packed = collate(examples)
    expected = summed_loss(apart, lambda model: None)
    actual = summed_loss([packed], lambda m: (use_packed_attention(m), speed_up_frozen_layers(m)))
    assert packed["input_ids"].numel() < 0.7 * sum(len(row["input_ids"]) for row in examples)
    assert actual[0] == pytest.approx(expected[0], rel=1e-5)
    assert torch.allclose(actual[1], expected[1], atol=1e-3)


def test_each_adapter_is_served_as_it_was_trained_whatever_came_before(tiny, rows, adapters):
    (first, one), (second, two) = adapters
    order = [(tiny, 0), (first, 0), (second, 2), (first, 0), (tiny, 0)]
    base, *served, base_again = serve(
        Scheduler(), *(Probe(weights=w, row=rows[r]) for w, r in order)
    )
    for probed, trained in zip(served, (one, two, one), strict=True):
        assert probed.logprobs == pytest.approx(trained.logprobs, abs=1e-4)
    assert base == base_again
    assert sum(served[0].logprobs) > sum(base.logprobs) + 1


def test_in_bf16_an_export_applies_an_adapter_as_the_engine_does(tiny, rows, adapters, monkeypatch):
    # oneDNN adds up the base weights' products in another order. test_precision.py covers those.
    monkeypatch.setattr("model_ops.local.onednn.supports", lambda weight: False)
    weights = adapters[0][0]
    served, model = ServedModel(tiny.model, "bf16"), load_model(tiny.model, "bf16")
    served.switch(weights)
    use_packed_attention(model)  # so that only the adapter's arithmetic can differ
    inputs = pack_rows([rows[0].prompt_ids], 0, model.device)
    with torch.no_grad():
        exported, expected = (
            each(**inputs, logits_to_keep=1, use_cache=False).logits
            for each in (with_adapter(model, weights.adapter), served.model)
        )
    assert torch.equal(exported, expected)


def test_no_cached_prefix_or_reply_crosses_from_one_checkpoint_to_another(tiny, adapters):
    adapter = adapters[0][0]
    before, after = serve(Scheduler(), ask(tiny, "Say red"), ask(adapter, "Say red"))
    (alone,) = serve(Scheduler(), ask(adapter, "Say red"))
    assert after.text == alone.text != before.text
    assert after.sampled.logprob == pytest.approx(alone.sampled.logprob, abs=1e-4)
    assert (before.served_by, after.served_by) == (tiny.id, adapter.id)


def test_an_adapter_is_trained_further_and_the_same_job_gives_the_same_files(
    train_adapter, rows, adapters
):
    first, result = adapters[0]
    assert train_adapter(rows[:2])[0].id == first.id
    assert train_adapter(rows[:2], first)[1].losses[0] < result.losses[0]


def test_files_that_changed_on_disk_are_not_served(adapters, tmp_path):
    swapped = shutil.copytree(adapters[1][0].adapter, tmp_path / "adapter")
    job = Probe(
        weights=adapters[0][0].changed(adapter=swapped),
        row=Sampled(prompt_ids=[5], completion_ids=[6]),
    )
    assert "have changed on disk" in str(serve(Scheduler(), job)[0])


@pytest.mark.parametrize("with_base", [False, True])
def test_a_linear_merge_is_the_weighted_sum_of_its_parents(tiny, adapters, tmp_path, with_base):
    parents = [adapters[0][0], tiny if with_base else adapters[1][0]]
    recipe = MergeRecipe(method="linear", weights=[0.7, 0.3])
    merge(Merge(parents=parents, base=tiny, recipe=recipe, out=tmp_path / "out"))
    merged = AutoModelForCausalLM.from_pretrained(tmp_path / "out").state_dict()
    first, second = (folded(parent).state_dict() for parent in parents)
    assert merged.keys() == first.keys()
    assert any(not torch.allclose(first[name], second[name], atol=1e-3) for name in first)
    for name, tensor in merged.items():
        assert torch.allclose(tensor, 0.7 * first[name] + 0.3 * second[name], atol=1e-6), name


@pytest.mark.parametrize("method", ["slerp", "ties", "dare_ties"])
def test_other_merges_are_new_weights_and_repeatable(tiny, adapters, tmp_path, method):
    parents = [weights for weights, _ in adapters]
    recipe, name = (
        MergeRecipe(method=method, weights=[0.5, 0.5], density=0.6),
        "model.layers.1.mlp.up_proj.weight",
    )
    results = []
    for out in (tmp_path / "a" / "out", tmp_path / "b" / "out"):
        merge(Merge(parents=parents, base=tiny, recipe=recipe, out=out))
        results.append(load_file(next(out.glob("*.safetensors")))[name])
    assert torch.equal(*results)
    for weights in (*parents, tiny):
        assert not torch.allclose(results[0], folded(weights).state_dict()[name], atol=1e-4)


def test_rehearsal_keeps_the_model_nearer_to_its_old_general_replies(tiny, train_adapter, rows):
    request = ask(tiny, "Name a lake in Canada.").request
    general = tokenise(Tokenise(model=tiny.model, request=request, text="Lake Huron is in Canada."))

    def drift(rehearsal):
        weights, _ = train_adapter(rows * 20, rehearsal=rehearsal)
        ids = torch.tensor([general.prompt_ids + general.completion_ids])
        with torch.no_grad():
            old, new = (folded(w)(ids).logits[0, -8:].log_softmax(-1) for w in (tiny, weights))
        return (old.exp() * (old - new)).sum(-1).mean()

    assert drift(0.2) < 0.8 * drift(0)


def test_the_penalty_is_the_size_of_the_adapters_output_on_general_text(tiny, monkeypatch):
    exchange = ("Name a lake.", "Lake Huron.")
    monkeypatch.setattr(rehearsal, "_PENALTY_EXCHANGES", [exchange])
    tokenizer = AutoTokenizer.from_pretrained(tiny.model)
    lora = LoraConfig(
        r=2, target_modules=["up_proj"], layers_to_transform=[0], init_lora_weights=False
    )
    model = get_peft_model(AutoModelForCausalLM.from_pretrained(tiny.model), lora)
    layer, shares = model.get_decoder().layers[0].mlp.up_proj, []
    penalty = rehearsal.AdapterPenalty(model, tokenizer)
    steps = [penalty.loss().item() for _ in range(rehearsal._PENALTY_PARTS)]

    def record(_, inputs, output):
        base = layer.base_layer(inputs[0])
        shares.append(((output - base).norm(dim=-1) / base.norm(dim=-1)).square()[0])

    layer.register_forward_hook(record)
    row = rehearsal._row(tokenizer, *exchange)
    model(torch.tensor([row.prompt_ids + row.completion_ids]))
    expected = [shares[0][turn :: len(steps)].mean().item() for turn in range(len(steps))]
    assert steps == pytest.approx([rehearsal._PENALTY_WEIGHT * x for x in expected], rel=1e-3)


def test_a_deadline_leaves_out_the_last_rows_and_says_how_many_were_used(tiny, rows, tmp_path):
    settings = SftSettings(batch_size=2, epochs=3)
    job = Train(
        parent=tiny, rows=rows, loss=CrossEntropy(), settings=settings, seed=0, max_seconds=0,
        out=tmp_path / "out",
    )  # fmt: skip
    trained = train(job)
    assert trained.rows == 2
    assert trained.tokens == sum(len(labelled(row)["labels"]) for row in rows[:2])


def test_a_given_reply_has_the_tokens_that_the_model_would_have_written(tiny, rows):
    for word, row in zip(WORDS, rows, strict=True):
        given = tokenise(
            Tokenise(model=tiny.model, request=ask(tiny, f"Say {word}").request, text=word)
        )
        tokenizer = AutoTokenizer.from_pretrained(tiny.model)
        assert given.prompt_ids == row.prompt_ids
        assert tokenizer.decode(given.completion_ids) == f"{word}<|im_end|>"
