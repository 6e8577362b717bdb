"""The providers' own clients reach the policy from the sandbox, through each API."""

from contextlib import closing

import pytest

from archive.records import Harness
from evaluators.sandbox.pool import Sandbox
from harness_gen.builtin.patching import add_edit
from tests.rig import ModelServer, Rig, task

SCHEMA = {"type": "object", "properties": {"topic": {"type": "string"}}, "required": ["topic"]}
CALL = {"id": "c1", "type": "function", "function": {"name": "faq", "arguments": '{"topic": "a"}'}}
# Strict validation holds each reply and each streamed event against the client's own types.
RESPONSES = f"""
import openai

client = openai.OpenAI(_strict_response_validation=True)
TOOLS = [{{"type": "function", "name": "faq", "parameters": {SCHEMA}, "strict": False}}]

def ask(**request):
    request = {{"model": "gpt-x", "instructions": "Be brief.", "max_output_tokens": 30}} | request
    if not STREAM:
        return client.responses.create(**request)
    with client.responses.stream(**request) as stream:
        events = list(stream)
    text = "".join(one.delta for one in events if one.type == "response.output_text.delta")
    assert text == events[-1].response.output_text
    return events[-1].response

def run(task, _, tools):
    items = [{{"role": "user", "content": [{{"type": "input_text", "text": task.prompt}}]}}]
    reply = ask(input=items, tools=TOOLS)
    said, call = reply.output
    result = {{"type": "function_call_output", "call_id": call.call_id, "output": call.arguments}}
    if STREAM:
        return ask(input=[result], tools=TOOLS, previous_response_id=reply.id).output_text
    return ask(input=[*items, said, call, result], tools=TOOLS).output_text
"""
MESSAGES = f"""
import json, anthropic

client = anthropic.Anthropic(_strict_response_validation=True)
TOOLS = [{{"name": "faq", "input_schema": {SCHEMA}, "strict": False}}]

def ask(**request):
    system = [{{"type": "text", "text": "Be brief.", "cache_control": {{"type": "ephemeral"}}}}]
    request = {{"model": "claude-x", "system": system, "max_tokens": 30}} | request
    if not STREAM:
        return client.messages.create(**request)
    with client.messages.stream(**request) as stream:
        return stream.get_final_message()

def run(task, _, tools):
    messages = [{{"role": "user", "content": task.prompt}}]
    reply = ask(messages=messages, tools=TOOLS)
    assert reply.stop_reason == "tool_use" and reply.usage.output_tokens == 3
    call = reply.content[1]
    result = {{"type": "tool_result", "tool_use_id": call.id, "content": json.dumps(call.input)}}
    messages.append({{"role": "assistant", "content": reply.content}})
    messages.append({{"role": "user", "content": [result]}})
    return ask(messages=messages, tools=TOOLS).content[0].text
"""
AGENTS = {"responses": RESPONSES, "messages": MESSAGES}


@pytest.fixture(scope="module")
def sandbox(tmp_path_factory):
    log = tmp_path_factory.mktemp("sandbox") / "log"
    with closing(Sandbox(1024, log, ["aiohttp", "anthropic", "requests"])) as started:
        yield started


def looks_it_up(request):
    if request.messages[-1]["role"] == "tool":
        return "yes"
    return {"text": "Wait.", "tool_calls": [CALL], "finish_reason": "tool_calls"}


def calling(api, expression):
    """Return a harness that has the API's `ask`, and answers with the expression."""
    return f"STREAM = False\n{AGENTS[api]}\ndef run(task, _, tools):\n    return {expression}"


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", AGENTS)
def test_a_tool_loop_is_the_same_conversation_through_each_api(rig, api, stream):
    engine = rig(looks_it_up)
    episode = engine.play(f"STREAM = {stream}\n{AGENTS[api]}")
    assert episode.answer == "yes", episode.feedback
    function = {"name": "faq", "parameters": SCHEMA, "strict": False}
    assert episode.model_calls[-1].request == {
        "messages": [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": "Well?"},
            {"role": "assistant", "content": "Wait.", "tool_calls": [CALL]},
            {"role": "tool", "tool_call_id": "c1", "content": '{"topic": "a"}'},
        ],
        "tools": [{"type": "function", "function": function}],
        "max_tokens": 30,
    }


@pytest.mark.parametrize("api", AGENTS)
def test_builtin_edits_apply_under_each_api(rig, api):
    engine = rig(looks_it_up, train=[task("Well then?", "no")])
    seed = Harness(files={"harness.py": f"STREAM = False\n{AGENTS[api]}"})
    episode = engine.play(add_edit(seed, "nearest_examples", COUNT=1))
    assert episode.answer == "yes", episode.feedback
    shown = [message["content"] for message in episode.model_calls[0].request["messages"]]
    assert shown == ["Be brief.", "Well then?", "no", "Well?"]


ASKED = 'messages=[{"role": "user", "content": "Hi"}]'
NAMED = {"type": "function", "function": {"name": "faq"}}
FORMAT = {"type": "json_schema", "json_schema": {"name": "reply", "schema": SCHEMA}}


@pytest.mark.parametrize(
    ("api", "arguments", "expected"),
    [
        ("responses", 'tool_choice={"type": "function", "name": "faq"}', {"tool_choice": NAMED}),
        ("responses", 'reasoning={"effort": "low"}', {"reasoning_effort": "low"}),
        (
            "responses",
            f'text={{"format": {{"type": "json_schema", "name": "reply", "schema": {SCHEMA}}}}}',
            {"response_format": FORMAT},
        ),
        ("messages", 'tool_choice={"type": "tool", "name": "faq"}', {"tool_choice": NAMED}),
        ("messages", 'tool_choice={"type": "any"}', {"tool_choice": "required"}),
        ("messages", 'stop_sequences=["."]', {"stop": ["."]}),
        (
            "messages",
            f'output_config={{"format": {{"type": "json_schema", "schema": {SCHEMA}}}}}',
            {"response_format": FORMAT},
        ),
    ],
)
def test_options_are_translated(rig, api, arguments, expected):
    asked = 'input="Hi"' if api == "responses" else ASKED
    episode = rig().play(calling(api, f"ask({asked}, {arguments}).id"))
    assert expected.items() <= episode.model_calls[0].request.items(), episode.feedback


@pytest.mark.parametrize(
    ("api", "expression", "answer"),
    [
        ("responses", 'ask(input="Hi").incomplete_details.reason', "max_output_tokens"),
        ("messages", f"ask({ASKED}).stop_reason", "max_tokens"),
    ],
)
def test_a_reply_that_was_cut_off_says_so(rig, api, expression, answer):
    engine = rig(lambda request: {"text": "It", "finish_reason": "length"})
    assert engine.play(calling(api, expression)).answer == answer


URL = "http://127.0.0.1:9/x"
IMAGE = {"role": "user", "content": [{"type": "input_image", "image_url": URL}]}
DOCUMENT = {"role": "user", "content": [{"type": "document", "source": {"url": URL}}]}
SEARCH = {"type": "web_search_20250305", "name": "web_search"}


@pytest.mark.parametrize(
    ("api", "arguments", "named"),
    [
        ("responses", f"input=[{IMAGE}]", "no image"),
        ("responses", 'input="Hi", tools=[{"type": "web_search"}]', "a provider may not run"),
        ("responses", 'input="Hi", background=True', "background"),
        ("responses", 'input="Hi", previous_response_id="resp_x"', "previous_response_id"),
        ("responses", 'input=[{"type": "item_reference", "id": "x"}]', "item_reference"),
        ("messages", f"messages=[{DOCUMENT}]", "no image"),
        ("messages", f"{ASKED}, tools=[{SEARCH}]", "a provider may not run"),
        ("messages", f"{ASKED}, extra_body={{'mcp_servers': [{{'url': '{URL}'}}]}}", "mcp_servers"),
    ],
)
def test_what_the_provider_would_fetch_or_run_is_refused_by_name(rig, api, arguments, named):
    engine = rig()
    episode = engine.play(calling(api, f"ask({arguments}).id"))
    assert "BadRequestError" in episode.feedback and named in episode.feedback
    assert not engine.provider.requests


CLIENTS = {
    "urllib": "json.load(urllib.request.urlopen(url, json.dumps(body).encode()))",
    "requests": "requests.post(url, json=body, timeout=30).json()",
    "chunked": "requests.post(url, data=(c.encode() for c in json.dumps(body))).json()",
    "aiohttp": "asyncio.run(post(url, body))",
}
THROUGH_A_CLIENT = """
import asyncio, json, urllib.request, aiohttp, requests

async def post(url, body):
    async with aiohttp.ClientSession() as session, session.post(url, json=body) as response:
        return await response.json()

def run(task, client, tools):
    url, body = {url!r}, {{"messages": [{{"role": "user", "content": task.prompt}}]}}
    return {call}["choices"][0]["message"]["content"]
"""


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize("client", CLIENTS)
def test_any_http_client_reaches_the_policy(rig, client, scheme):
    url = f"{scheme}://localhost:9/v1/chat/completions?api-version=1"
    episode = rig().play(THROUGH_A_CLIENT.format(url=url, call=CLIENTS[client]))
    assert (episode.answer, len(episode.model_calls)) == ("yes", 1), episode.feedback


def test_another_service_is_a_connection_error_and_is_sent_nothing(rig):
    with ModelServer(lambda _: "yes") as service:
        source = THROUGH_A_CLIENT.format(url=f"{service.url}/notes", call=CLIENTS["requests"])
        assert "ConnectionError" in rig().play(source).feedback
    assert not service.bodies


def test_a_package_on_another_layer_imports_with_what_it_depends_on(tmp_path, monkeypatch):
    for name, source in {
        "framework": "from its_helper import X",
        "its_helper": "X = 'yes'",
    }.items():
        (tmp_path / "layer" / f"{name}-1.dist-info").mkdir(parents=True)
        (tmp_path / "layer" / f"{name}.py").write_text(source)
    (tmp_path / "project").mkdir()
    (tmp_path / "project" / "answers.py").write_text("X = 'yes'")
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path / 'project'}:{tmp_path / 'layer'}")
    source = "def run(*_):\n    from {} import X\n    return X"
    with closing(Sandbox(1024, tmp_path / "log", ["framework"])) as sandbox:
        engine = Rig(tmp_path, sandbox)
        assert engine.play(source.format("framework")).answer == "yes"
        assert "No module named 'answers'" in engine.play(source.format("answers")).feedback
