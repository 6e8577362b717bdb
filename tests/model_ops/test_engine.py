import json
import re
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoModelForCausalLM, AutoTokenizer, MistralConfig

from model_ops.checkpoints.hub import fetch_model
from model_ops.checkpoints.model_files import folder_id
from model_ops.jobs import RequestRefused, Weights
from model_ops.local.packing import is_packed, pack_rows, use_packed_attention
from model_ops.local.serving.batch import Batch
from model_ops.local.serving.chat import ChatFormat
from model_ops.local.serving.dialect import split_tool_calls
from model_ops.local.serving.prefix_cache import PrefixCache
from model_ops.local.serving.scheduler import Scheduler
from model_ops.local.serving.sequence import Sequence
from model_ops.local.serving.served import ServedModel
from model_ops.local.serving.standalone import LocalModel
from tests.model_ops.serving import ask, greedy, serve
from tests.rig import SMALL_MODEL
from tests.tiny_models import tiny_model


def test_the_real_model_batched_gives_the_tokens_of_plain_generate(in_fp32):
    folder = fetch_model(SMALL_MODEL)
    weights = Weights(id=folder_id(folder), model=folder)
    questions = ["What is the capital of France?", "What is two and two?", "Hi"]
    replies = serve(Scheduler(), *(ask(weights, question) for question in questions))
    reference = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    for reply in replies:
        assert reply.sampled.completion_ids == greedy(reference, reply.sampled.prompt_ids, 8)
    assert "Paris" in replies[0].text


def test_an_export_samples_the_replies_that_the_engine_did(tiny, in_fp32):
    letters = {"structured_outputs": {"regex": "[a-z ]+"}}
    jobs = [ask(tiny, "Hi", temperature=1.0, top_p=0.9, seed=seed, **letters) for seed in range(3)]
    served = [reply.text for reply in serve(Scheduler(), *jobs)]
    alone = LocalModel(tiny.model, None)
    assert [alone(job.request.model_dump())["text"] for job in jobs] == served
    assert len(set(served)) == 3


def test_thinking_that_the_template_opened_is_marked_when_it_is_cut_off(tmp_path, in_fp32):
    tiny_model(tmp_path)
    tokenizer = AutoTokenizer.from_pretrained(tmp_path)
    tokenizer.chat_template += "<think>\n"
    tokenizer.save_pretrained(tmp_path)
    job = ask(Weights(id=folder_id(tmp_path), model=tmp_path), "Hi", temperature=0)
    (reply,) = serve(Scheduler(), job)
    assert reply.finish_reason == "length" and reply.text.startswith("<think>")
    assert LocalModel(tmp_path, None)(job.request.model_dump())["text"] == reply.text


def test_a_shared_prefix_is_computed_once_and_eviction_changes_no_token(tiny, in_fp32):
    model = ServedModel(tiny.model).model
    chat, batch = ChatFormat(tiny.model, model), Batch(model, slots=150)
    jobs = [
        ask(tiny, f"item {n} " * (n % 4 + 1), "rule " * 50, max_tokens=n % 5 + 2) for n in range(20)
    ]
    sequences = [Sequence(job.request, chat, 256) for job in jobs]
    waiting, widest = list(sequences), 0
    while waiting or len(batch):
        while waiting and batch.admit(waiting[0]):
            waiting.pop(0)
        widest = max(widest, len(batch))
        batch.step()
    reference = AutoModelForCausalLM.from_pretrained(tiny.model)
    for sequence in sequences:
        assert sequence.completion == greedy(reference, sequence.prompt, sequence.max_tokens)
    assert widest > 2
    assert 150 < batch.computed_tokens < sum(len(s.prompt) for s in sequences) - 19 * 50 + 100


@pytest.mark.parametrize("block", [2, 4, 128])
@pytest.mark.parametrize("window", [3, None])
def test_packed_attention_is_the_models_own_however_a_row_is_cut(window, block, monkeypatch):
    monkeypatch.setattr("model_ops.local.packing._CPU_QUERIES", block)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "vocab_size": 64}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    config = MistralConfig(sliding_window=window, **heads, **sizes)
    model, row = AutoModelForCausalLM.from_config(config).eval(), list(range(1, 12))
    expected = model(torch.tensor([row])).logits
    use_packed_attention(model)
    assert is_packed(model)
    actual = model(**pack_rows([row], 5, model.device), use_cache=False).logits
    assert torch.allclose(actual, expected, atol=1e-5)


@given(st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=6), max_size=30))
def test_a_slot_that_the_cache_calls_known_holds_that_very_prefix(prompts):
    cache, contents, held = PrefixCache(12), {}, []
    for prompt in prompts:
        while cache.slots_needed(prompt) > cache.available:
            cache.release(held.pop(0)[1])
        path = []
        known = cache.extend(path, prompt)
        for depth in range(known, len(prompt)):
            contents[path[depth].slot] = prompt[: depth + 1]
        held.append((prompt, path))
        for tokens, nodes in held:
            assert [contents[node.slot] for node in nodes] == [
                tokens[: depth + 1] for depth in range(len(tokens))
            ]


def test_sampling_depends_on_the_seed_and_not_on_the_batch(tiny, in_fp32):
    one, other = (ask(tiny, "Go", temperature=1, top_p=0.9, seed=seed) for seed in (1, 2))
    together = serve(Scheduler(), other, ask(tiny, "Something else"), one)
    assert serve(Scheduler(), one)[0].text == together[2].text != together[0].text


def test_constraints_hold_even_for_a_random_model(tiny):
    schema = {"type": "object", "properties": {"a": {"enum": [1, 2]}}, "required": ["a"]}
    as_json = {
        "type": "json_schema",
        "json_schema": {
            "schema": schema
            | {"additionalProperties": False, "x-guidance": {"whitespace_flexible": False}}
        },
    }
    choice, pattern, structured = serve(
        Scheduler(),
        ask(tiny, "Pick", structured_outputs={"choice": ['say "hi"', "café"]}, max_tokens=20),
        ask(tiny, "Shape", structured_outputs={"regex": r"\{[ab]{3}\}"}),
        ask(tiny, "JSON", response_format=as_json, max_tokens=20),
    )
    assert choice.text in ('say "hi"', "café") and choice.finish_reason == "stop"
    assert re.fullmatch(r"\{[ab]{3}\}", pattern.text)
    assert json.loads(structured.text)["a"] in (1, 2)


def test_a_stop_string_ends_the_reply_and_is_left_out(tiny):
    (reply,) = serve(
        Scheduler(), ask(tiny, "Go", structured_outputs={"regex": "one two"}, stop=[" t"])
    )
    assert (reply.text, reply.finish_reason) == ("one", "stop")


def test_a_bad_request_fails_alone(tiny):
    long, broken, fine = serve(
        Scheduler(),
        ask(tiny, "word " * 300),
        ask(tiny, "Go", structured_outputs={"regex": "("}),
        ask(tiny, "Go"),
    )
    assert isinstance(long, RequestRefused) and "context holds 256" in str(long)
    assert isinstance(broken, RequestRefused)
    assert fine.finish_reason == "length"


def test_fixed_choices_take_one_pass_and_give_the_tokens_of_a_pass_for_each(tiny, monkeypatch):
    model = ServedModel(tiny.model).model
    chat = ChatFormat(tiny.model, model)

    def passes_and_tokens(**constraint):
        batch, passes = Batch(model), 1
        request = ask(tiny, "Pick", structured_outputs=constraint, max_tokens=30).request
        batch.admit(sequence := Sequence(request, chat, 256))
        while not batch.step():
            passes += 1
        return passes, sequence.completion

    constraints = [
        {"choice": ["card arrival is late", "lost or stolen phone"]},
        {"regex": "[ab] then a long way to [cd]{3}"},
    ]
    ours = [passes_and_tokens(**constraint) for constraint in constraints]
    monkeypatch.setattr(
        "model_ops.local.serving.sampling.Sampler._with_forced",
        lambda sampler, token: [token] * sampler._matcher.consume_token(token),
    )
    plain = [passes_and_tokens(**constraint) for constraint in constraints]
    assert [tokens for _, tokens in ours] == [tokens for _, tokens in plain]
    assert ours[0][0] <= 2 < plain[0][0] and ours[1][0] < plain[1][0] - 3


@pytest.mark.parametrize(
    ("model_type", "good", "bad"),
    [
        (
            "qwen3",
            '<tool_call>{"name": "f", "arguments": {"x": 1}}</tool_call>',
            "<tool_call>f(1)</tool_call>",
        ),
        (
            "smollm",
            '<tool_call>{"name": "f", "arguments": {"x": 1}}</tool_call>',
            "<tool_call>f(1)</tool_call>",
        ),
        (
            "qwen3_5",
            "<tool_call>\n<function=f>\n<parameter=x>\n1\n</parameter>\n</function>\n</tool_call>",
            "<function=f>",
        ),
        ("gemma4", "<|tool_call>call:f{x:1}<tool_call|>", "<|tool_call>call:f{x:<tool_call|>"),
        ("llama", '{"name": "f", "parameters": {"x": 1}}', '{"name": "Ann", "parameters": {}}'),
    ],
)
def test_tool_calls_are_read_in_the_models_own_form_if_well_formed(tiny, model_type, good, bad):
    tokenizer, config = (
        AutoTokenizer.from_pretrained(tiny.model),
        SimpleNamespace(model_type=model_type),
    )
    schema = {"type": "object", "properties": {"x": {"type": "integer"}}}
    tools = [{"type": "function", "function": {"name": "f", "parameters": schema}}]
    prompt = tokenizer.encode(
        "<|turn>model\n" if model_type == "gemma4" else "<|im_start|>assistant\n"
    )
    text, (call,) = split_tool_calls(tokenizer, config, good, prompt, {"tools": tools})
    assert (text, call["function"]) == ("", {"name": "f", "arguments": '{"x": 1}'})
    assert split_tool_calls(tokenizer, config, bad, prompt, {"tools": tools}) == (bad, [])
    forbidden = {"tools": tools, "tool_choice": "none"}
    assert split_tool_calls(tokenizer, config, good, prompt, forbidden) == (good, [])


def test_penalties_bias_and_log_probabilities_follow_their_definitions(tiny, in_fp32):
    fields = {"frequency_penalty": -1.5, "presence_penalty": 0.5, "logit_bias": {"40": 3}}
    job = ask(tiny, "Hi", logprobs=True, top_logprobs=2, **fields)
    reply, plain = serve(Scheduler(), job, ask(tiny, "Hi"))
    model, written = AutoModelForCausalLM.from_pretrained(tiny.model), []
    for entry in reply.logprobs:
        logits = model(torch.tensor([reply.sampled.prompt_ids + written])).logits[0, -1].detach()
        logits[40] += 3
        for token in set(written):
            logits[token] -= -1.5 * written.count(token) + 0.5
        written.append(int(logits.argmax()))
        expected = logits.log_softmax(0).topk(2).values.tolist()
        found = [one["logprob"] for one in (entry, *entry["top_logprobs"])]
        assert found == pytest.approx([expected[0], *expected], abs=1e-3)
    assert written == reply.sampled.completion_ids != plain.sampled.completion_ids
    assert plain.logprobs is None
    exported = LocalModel(tiny.model, None)(job.request.model_dump())
    assert [one["token"] for one in exported["logprobs"]] == [e["token"] for e in reply.logprobs]


@pytest.mark.parametrize("extra", [{"top_k": 1}, {"min_p": 1.0}])
def test_the_narrowest_sampling_is_greedy(tiny, in_fp32, extra):
    jobs = ask(tiny, "Hi", temperature=2, extra_body=extra), ask(tiny, "Hi", temperature=2)
    narrow, wide, likeliest = serve(Scheduler(), *jobs, ask(tiny, "Hi"))
    assert narrow.text == likeliest.text != wide.text


def test_a_required_tool_is_called_and_a_bad_field_fails_only_its_own_request(tiny):
    parameters = {
        "properties": {"team": {"$ref": "#/$defs/Team"}},
        "$defs": {"Team": {"enum": ["a", "b"]}},
    } | {"type": "object", "required": ["team"], "additionalProperties": False}
    tools = [
        {"type": "function", "function": {"name": name, "parameters": parameters}} for name in "fg"
    ]
    named = {"type": "function", "function": {"name": "g"}}
    jobs = [ask(tiny, "Hi", tools=tools, tool_choice=c, max_tokens=90) for c in ("required", named)]
    any_tool, that_tool, bad = serve(Scheduler(), *jobs, ask(tiny, "Hi", logit_bias={"999999": 1}))
    assert json.loads(any_tool.tool_calls[0]["function"]["arguments"])["team"] in "ab"
    assert that_tool.tool_calls[0]["function"]["name"] == "g"
    assert isinstance(bad, RequestRefused)
