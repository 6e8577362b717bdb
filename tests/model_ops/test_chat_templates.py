"""Every family's chat template shows the whole conversation, wherever it is applied."""

import json
from types import SimpleNamespace

import pytest
from transformers import AutoTokenizer

from coevo.exporting.standalone.models import CheckpointModel
from model_ops.jobs import ChatRequest, RequestRefused, Tokenise, check_local_fields
from model_ops.local.serving.chat import tokenise
from model_ops.local.serving.dialect import chat_text, split_tool_calls
from model_ops.local.serving.scheduler import Scheduler
from model_ops.local.training import rehearsal
from model_ops.templates.written_calls import split_conventional_calls
from tests.model_ops.families import FAMILIES, with_template
from tests.model_ops.serving import ask, serve

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
WEATHER = {"name": "weather", "description": "Gives a forecast.", "parameters": SCHEMA}
TOOLS = [{"type": "function", "function": WEATHER}]
EXPORTED = {"precision": "fp32"}  # from agent.json


def said(role, content, **more):
    return {"role": role, "content": content, **more}


def call(city):
    function = {"name": "weather", "arguments": json.dumps({"city": city})}
    return {"id": f"call_for_{city}", "type": "function", "function": function}


HISTORY = [
    said("system", "Be brief."),
    said("developer", "Use Celsius."),
    said("assistant", "Welcome!", tool_calls=None),
    said("user", "I travel soon."),
    said("user", [{"type": "text", "text": "What should I pack?"}]),
    said("assistant", "Let me look.", tool_calls=[call("Oslo"), call("Lima")]),
    said("tool", "Snow", tool_call_id="call_for_Oslo"),
    said("tool", "Fog", tool_call_id="call_for_Lima"),
    said("system", "Answer now."),
]


@pytest.fixture(scope="module")
def shared_tokenizer(tiny):
    return AutoTokenizer.from_pretrained(tiny.model)


@pytest.fixture
def tokenizer(shared_tokenizer, family, monkeypatch):
    monkeypatch.setattr(shared_tokenizer, "chat_template", FAMILIES[family])
    monkeypatch.setattr("model_ops.local.serving.chat._tokenizer", lambda _: shared_tokenizer)
    return shared_tokenizer


def prompt(tokenizer, messages=None, mode="thinking_off", **fields):
    request = ChatRequest(messages=messages or [said("user", "Hi")], **fields)
    return chat_text(tokenizer, request.in_mode(mode).model_dump(), ask=True)


@pytest.mark.parametrize("family", FAMILIES)
def test_no_message_tool_call_or_result_is_lost(tokenizer):
    text = prompt(tokenizer, HISTORY, tools=TOOLS)
    expected = ["Be brief.", "Use Celsius.", "Welcome!", "I travel soon.", "What should I pack?"]
    expected += ["Gives a forecast.", "Oslo", "Lima", "Snow", "Fog", "Answer now."]
    assert [part for part in expected if text.count(part) != 1] == []
    assert text.index("Oslo") < text.index("Snow") < text.index("Fog") < text.index("Answer now.")


@pytest.mark.parametrize("family", ["qwen3"])
def test_a_template_that_shows_everything_gets_the_conversation_unchanged(tokenizer):
    fitted = prompt(tokenizer, HISTORY, "thinking_on", tools=TOOLS)
    assert fitted == prompt(tokenizer, HISTORY, "template_default", tools=TOOLS)


@pytest.mark.parametrize(
    ("family", "off", "on"),
    [
        ("smollm3", "<think></think>", "|"),
        ("qwen3_5", "<think></think>", "<think>"),
        ("gemma4", " thought", "|"),
        ("deepseek_v3", "</think>", "<think>"),
    ],
)
def test_thinking_is_off_unless_it_is_switched_on(tokenizer, off, on):
    assert prompt(tokenizer).endswith(off) and prompt(tokenizer, mode="thinking_on").endswith(on)


@pytest.mark.parametrize(("family", "date"), [("smollm3", "15 January"), ("llama3", "15 Jan")])
def test_the_date_is_fixed(tokenizer, date):
    assert prompt(tokenizer).startswith(f"Date: {date} 2026.")


def test_the_engine_an_export_and_training_build_the_same_prompt(tiny, tmp_path, in_fp32):
    weights = with_template(tiny, FAMILIES["smollm3"], tmp_path / "model")
    engine, prompts = Scheduler(), []
    for mode in ("thinking_off", "thinking_on"):
        job = ask(weights.changed(template_mode=mode), "Hi")
        (reply,) = serve(engine, job)
        request = ask(weights, "Hi").request
        row = tokenise(Tokenise(model=weights.model, request=request, text="A", template_mode=mode))
        assert row.prompt_ids == reply.sampled.prompt_ids
        export = CheckpointModel(tmp_path, EXPORTED | {"template_mode": mode})
        assert export.complete("", request).text == reply.text
        prompts.append(row.prompt_ids)
    own, clashing = (
        ask(weights, "Hi", extra_body={"chat_template_kwargs": {name: True}})
        for name in ("enable_thinking", "tokenize")
    )
    check_local_fields(own.request)
    reply, refusal = serve(engine, own, clashing)
    assert reply.sampled.prompt_ids == prompts[1] != prompts[0]
    assert isinstance(refusal, RequestRefused)


@pytest.mark.parametrize("family", [name for name in FAMILIES if name != "deepseek_v3"])
def test_a_reference_call_is_written_in_a_form_that_is_read_back(tokenizer, family):
    request = ChatRequest(messages=HISTORY, tools=TOOLS)
    row = tokenise(Tokenise(model=".", request=request, text="", tool_calls=[call("Rome")]))
    assert row.completion_ids[-1] == tokenizer.eos_token_id
    text, config = tokenizer.decode(row.completion_ids[:-1]), SimpleNamespace(model_type=family)
    opening = tokenizer.encode("<|turn>model\n<|im_start|>assistant\n")
    _, (read,) = split_tool_calls(tokenizer, config, text, opening, request.model_dump())
    assert read["function"] == call("Rome")["function"]


@pytest.mark.parametrize("family", ["deepseek_r1"])
def test_a_model_that_always_thinks_is_not_trained_to_answer_inside_its_thinking(tokenizer):
    job = Tokenise(model=".", request=ChatRequest(messages=[said("user", "Hi")]), text="Hello")
    assert tokenizer.decode(tokenise(job).completion_ids) == "\n</think>\n\nHello<|im_end|>"
    assert "think" not in tokenizer.decode(tokenise(job.changed(verbatim=True)).completion_ids)
    assert "</think>" in tokenizer.decode(rehearsal._row(tokenizer, "Hi", "Hello").prompt_ids)


ROME = '{"name": "weather", "arguments": {"city": "Rome"}}'


@pytest.mark.parametrize("family", ["mistral"])
@pytest.mark.parametrize(
    ("text", "count"),
    [
        (f"[TOOL_CALLS] [{ROME}, {ROME}]", 2),
        ('[TOOL_CALLS]weather[ARGS]{"city": "Rome"}' * 2, 2),
        (f"<|tool_call|>[{ROME}]", 1),
        (f"<think>Maybe <tool_call>{ROME}</tool_call></think>{ROME}", 1),
        (f"<think>Maybe <tool_call>{ROME}</tool_call>", 0),
        ("[TOOL_CALLS] [1]", 0),
    ],
)
def test_the_usual_forms_of_a_call_are_read_but_not_inside_thinking(tokenizer, text, count):
    config = SimpleNamespace(model_type="mistral")
    _, calls = split_tool_calls(tokenizer, config, text, [1], {"tools": TOOLS})
    assert [one["function"] for one in calls] == [call("Rome")["function"]] * count


@pytest.mark.parametrize(
    ("written", "arguments"),
    [
        ('{"name": "f"}', ["{}"]),
        ('{"name": "f", "arguments": "{\\"a\\": 1}"}', ['{"a": 1}']),
        ("[" * 100_000, []),
        ('"f"', []),
    ],
    ids=["none", "a string", "too deep", "no object"],
)
def test_a_calls_arguments_are_always_json_for_an_object(written, arguments):
    request = {"tools": [{"function": {"name": "f"}}]}
    _, calls = split_conventional_calls(f"<tool_call>{written}</tool_call>", 1, request)
    assert [call["function"]["arguments"] for call in calls] == arguments
