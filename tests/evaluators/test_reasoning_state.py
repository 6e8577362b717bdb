"""What a provider attaches to a tool call goes back to it, whatever the harness keeps of that."""

import json
from contextlib import closing

import pytest

from archive.call_cache import caching_calls
from archive.records import Harness
from coevo.exporting.standalone.models import HostedModel
from evaluators.episodes.model_calls import ModelCalls, PinnedModel
from evaluators.sandbox.pool import Sandbox
from model_ops.gateway.providers import HostedProvider
from model_ops.gateway.reasoning import reasoning_state, with_reasoning
from model_ops.jobs import ChatRequest
from tests.evaluators.test_model_apis import AGENTS, CALL, SCHEMA
from tests.rig import Body, ModelServer, hasty_gateway

TOOLS = [{"type": "function", "function": {"name": "faq", "parameters": SCHEMA}}]
ASKED = {"role": "user", "content": "Well?"}
CALLED = {"role": "assistant", "content": "Wait.", "tool_calls": [CALL]}
RESULT = {"role": "tool", "tool_call_id": "c1", "content": "Found."}
DETAILS = {"reasoning_details": [{"type": "reasoning.encrypted", "data": "sealed"}]}
CLAUDES_DETAILS = {"reasoning_details": [{"signature": "sealed", "format": "anthropic-claude-v1"}]}
SIGNED_CALL = CALL | {"extra_content": {"google": {"thought_signature": "sealed"}}}
THINKING = [
    {"type": "thinking", "thinking": "Look it up.", "signature": "sealed"},
    {"type": "redacted_thinking", "data": "hidden"},
]
USE = {"type": "tool_use", "id": "c1", "name": "faq", "input": {"topic": "a"}}
# Each is a model, and the message that it sends and has to get back.
PROVIDERS = {
    "details": ("openrouter/lab/m", CALLED | DETAILS),
    "Claude's details": ("openrouter/lab/m", CALLED | CLAUDES_DETAILS),
    "extra content": ("openai/m", CALLED | {"tool_calls": [SIGNED_CALL]}),
    "reasoning content": ("deepseek/deepseek-reasoner", CALLED | {"reasoning_content": "sealed"}),
    "reasoning": ("openai/m", CALLED | {"reasoning": "sealed"}),
    "thinking blocks": (
        "anthropic/claude-sonnet-4-5",
        {"role": "assistant", "content": [*THINKING, {"type": "text", "text": "Wait."}, USE]},
    ),
}


class Signing(ModelServer):
    """Calls a tool, and refuses a request that does not repeat its message exactly."""

    def __init__(self, name):
        super().__init__(self._reply)
        self.model, self.message = PROVIDERS[name]

    def _reply(self, messages):
        repeated = [message for message in messages if message["role"] == "assistant"]
        if repeated not in ([], [self.message]):
            return 400, {}, f"The signature is missing from {repeated}."
        is_first = "tools" in self.bodies[-1] and not repeated
        if not self.model.startswith("anthropic/"):
            return {"message": self.message, "finish_reason": "tool_calls"} if is_first else "yes"
        return Body(
            content=self.message["content"] if is_first else [{"type": "text", "text": "yes"}],
            stop_reason="tool_use" if is_first else "end_turn",
            usage={"input_tokens": 7, "output_tokens": 3},
            model="claude",
        )

    def gateway(self, ledger):
        return hasty_gateway(HostedProvider(self.model, self.url, None, "made-up"), ledger)


@pytest.fixture(scope="module")
def sandbox(tmp_path_factory):
    with closing(Sandbox(1024, tmp_path_factory.mktemp("sandbox") / "log", ["anthropic"])) as one:
        yield one


def episode_calls(engine, model, **pinned):
    return ModelCalls(model, "hosted", pinned, engine.runner.limits, seed=0, is_local=False)


def ask(calls, *messages, model="policy"):
    reply = calls.chat({"model": model, "messages": [*messages], "tools": TOOLS})().reply
    assert "error" not in reply, reply
    return reply["choices"][0]["message"]["content"]


@pytest.mark.parametrize("api", AGENTS)
@pytest.mark.parametrize("name", PROVIDERS)
def test_it_goes_back_through_an_api_that_has_no_place_for_it(rig, name, api):
    engine = rig()
    with Signing(name) as server:
        engine.runner.player.gateway = server.gateway(engine.ledger)
        episode = engine.play(Harness(files={"harness.py": f"STREAM = True\n{AGENTS[api]}"}))
    assert episode.answer == "yes", episode.feedback
    assert "sealed" not in json.dumps([[c.request, c.tool_calls] for c in episode.model_calls])


@pytest.mark.parametrize("name", PROVIDERS)
def test_a_resumed_episode_finds_it_in_the_call_cache(rig, name):
    engine = rig()
    with Signing(name) as server:
        for _ in range(2):  # It is stopped after the first call, and then after the second.
            calls = episode_calls(engine, server.gateway(engine.ledger))
            was_resumed = bool(server.bodies)
            with caching_calls("episode"):
                ask(calls, ASKED)
                assert not was_resumed or ask(calls, ASKED, CALLED, RESULT) == "yes"
    assert len(server.bodies) == 2


@pytest.mark.parametrize("name", PROVIDERS)
def test_an_export_hands_it_back(rig, name, monkeypatch):
    monkeypatch.setenv("ITS_KEY", "made-up")
    with Signing(name) as server:
        settings = {"model": server.model, "api_base": server.url, "api_key_env": "ITS_KEY"}
        calls = episode_calls(rig(), HostedModel(settings))
        ask(calls, ASKED)
        assert ask(calls, ASKED, CALLED, RESULT) == "yes"


def test_a_pinned_model_gets_it_back_and_no_other_model_does(rig):
    engine = rig()
    with Signing("details") as server:
        helper = server.gateway(engine.ledger)
        calls = episode_calls(engine, engine.gateway, helper=PinnedModel(helper, helper))
        ask(calls, ASKED, model="helper")
        assert ask(calls, ASKED, CALLED, RESULT, model="helper") == "yes"
    ask(calls, ASKED, CALLED, RESULT)
    assert engine.provider.requests[0].messages[1] == CALLED


def test_a_reasoning_item_goes_back_to_a_model_behind_the_responses_api(rig):
    thought = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"}
    call = {"type": "function_call", "id": "fc_1", "call_id": "c1", **CALL["function"]}
    usage = {"input_tokens": 7, "output_tokens": 3, "total_tokens": 10}
    reply = Body(id="resp_1", created_at=0, status="completed", output=[thought, call], usage=usage)
    engine = rig()
    with ModelServer(lambda _: reply) as server:
        provider = HostedProvider("openai/responses/m", server.url, None)
        calls = episode_calls(engine, hasty_gateway(provider, engine.ledger))
        ask(calls, ASKED)
        ask(calls, ASKED, calling(), RESULT)
    assert server.bodies[1]["input"][1]["encrypted_content"] == "sealed"


def request(*messages):
    return ChatRequest(messages=[*messages], tools=TOOLS)


def state(fields, *earlier, message=CALLED):
    return reasoning_state(request(*earlier), message | fields, message | fields)


def calling(call_id="c1", arguments='{"topic": "a"}'):
    call = CALL | {"id": call_id, "function": {"name": "faq", "arguments": arguments}}
    return {"role": "assistant", "tool_calls": [call]}


@pytest.mark.parametrize(
    ("messages", "matches"),
    [
        ([ASKED, calling("mine", '{"topic":"a"}')], True),
        ([ASKED, calling(arguments="{}")], True),
        ([ASKED | {"content": "In short?"}, calling()], True),
        ([ASKED, calling("mine", "{}")], False),
        ([ASKED | {"content": "An example."}, calling("mine")], False),
        ([ASKED, {"role": "assistant", "content": "Wait."}], False),
    ],
)
def test_a_rebuilt_message_is_told_from_one_that_the_harness_made_up(messages, matches):
    sent = with_reasoning(request(*messages), [state(DETAILS, ASKED)])
    assert sent.messages[1] == messages[1] | (DETAILS if matches else {})


@pytest.mark.parametrize("message", [CALLED, {"role": "assistant", "content": "Go on."}])
def test_replies_that_look_alike_each_get_their_own(message):
    history, states = [ASKED], []
    for thought in "abc":
        sent = with_reasoning(request(*history), states).messages
        states.append(state({"reasoning_content": thought}, *sent, message=message))
        history += [message, RESULT]
    sent = with_reasoning(request(*history), states).messages
    assert [one["reasoning_content"] for one in sent[1::2]] == ["a", "b", "c"]


@pytest.mark.parametrize("fields", [{"thinking_blocks": THINKING}, CLAUDES_DETAILS])
def test_claudes_thinking_is_left_out_from_the_first_message_that_was_changed(fields):
    first = state(fields, ASKED)
    second = state(fields, ASKED, CALLED | fields, RESULT, message=calling("c2"))
    shortened = request(ASKED, CALLED, RESULT | {"content": "..."}, calling("c2"))
    assert with_reasoning(shortened, [first, second]).messages[1::2] == [
        CALLED | fields,
        calling("c2"),
    ]


def test_thinking_outside_a_tool_loop_is_not_sent_again():
    message = {"content": "Hi", "reasoning_content": "Greet them."}
    assert reasoning_state(ChatRequest(messages=[ASKED]), message, message) is None
