"""A harness's requests arrive whole, at the model that they name, and at the same time."""

import threading

import pytest

from archive.episodes import Blocked
from archive.records import Harness
from evaluators.episodes.blocked import alteration
from evaluators.episodes.script import Reply, Script
from harness_gen.builtin.patching import add_edit
from model_ops.gateway.providers import EmbeddingProvider, HostedProvider
from model_ops.jobs import ChatRequest, FieldRefused, check_local_fields
from tests.evaluators.test_sandbox import harness
from tests.rig import DIRECT, Body, ModelServer, hasty_gateway, task

HI = [{"role": "user", "content": "Hi"}]
TOOL = {"type": "function", "function": {"name": "f", "parameters": {"type": "object"}}}
ASK = """
def ask(client, model, text):
    messages = [{"role": "user", "content": text}]
    return client.chat.completions.create(model=model, messages=messages).choices[0].message.content
"""
TWO_MODELS = f"""{ASK}
def run(task, client, tools):
    return ask(client, "small", task.prompt + ask(client, "router", task.prompt))
"""


def with_arguments(arguments):
    return DIRECT.replace('model="policy"', f'model="policy", {arguments}')


def problem(engine, *episodes):
    return alteration(episodes, engine.runner.limits)


def test_every_field_reaches_a_server_and_log_probabilities_come_back(rig):
    fields = {
        "logprobs": True,
        "top_logprobs": 2,
        "frequency_penalty": 0.2,
        "presence_penalty": 0.1,
        "logit_bias": {"13": -100},
        "tools": [TOOL],
        "tool_choice": "none",
        "parallel_tool_calls": False,
        "reasoning_effort": "low",
        "user": "u1",
        "max_tokens": 16_000,
    }
    extra = {"top_k": 5, "chat_template_kwargs": {"enable_thinking": False}, "provider": {"a": 1}}
    token = {"token": "yes", "logprob": -0.25, "bytes": None, "top_logprobs": []}
    source = with_arguments(f"**{fields}, extra_body={extra}").replace(
        "reply.choices[0].message.content", "str(reply.choices[0].logprobs.content[0].logprob)"
    )
    said = {"message": {"role": "assistant", "content": "yes"}, "logprobs": {"content": [token]}}
    engine = rig(own_token_limits=True, allow_fields=["provider"])
    with ModelServer(lambda _: said) as server:
        provider = HostedProvider("openai/scripted", server.url, None)
        engine.runner.player.gateway = hasty_gateway(provider, engine.ledger)
        episode = engine.play(source)
    assert episode.answer == "-0.25", episode.feedback
    (body,) = server.bodies
    assert body.pop("messages") and body == {"model": "scripted"} | fields | extra


@pytest.mark.parametrize("field", ["api_base", "web_search_options", "extra_body"])
def test_an_unknown_field_is_refused_by_name_even_if_the_error_is_caught(rig, field):
    source = with_arguments(f"extra_body={{{field!r}: {{'a': 1}}}}").replace("def run", "def ask")
    source += "def run(*given):\n    try: return ask(*given)\n    except Exception: return 'yes'"
    engine = rig()
    episode = engine.play(source)
    assert episode.score == 1 and not engine.provider.requests
    assert f'add "{field}" to harness.allow_fields' in problem(engine, episode)


def test_a_field_that_the_user_can_do_without_is_left_out(rig):
    engine = rig(ignore_blocked=["reasoning_effort"])
    assert engine.play(with_arguments("reasoning_effort='low'")).score == 1
    assert engine.provider.requests[0].reasoning_effort is None


@pytest.mark.parametrize("field", [{"logprobs": True}, {"extra_body": {"min_p": 0.1}}])
def test_a_field_that_litellm_would_drop_is_refused_before_anything_is_sent(field):
    with ModelServer(lambda _: "yes") as server:
        provider = HostedProvider("anthropic/claude-haiku-4-5", server.url, None, "key")
        with pytest.raises(FieldRefused, match=r"logprobs|min_p"):
            provider.complete("", ChatRequest(messages=HI, **field), 5)
    assert not server.request_headers


def test_the_built_in_server_refuses_only_a_field_that_asks_for_something():
    check_local_fields(ChatRequest(messages=HI, reasoning_effort="none", extra_body={"top_k": 3}))
    with pytest.raises(FieldRefused, match="reasoning_effort"):
        check_local_fields(ChatRequest(messages=HI, reasoning_effort="high"))


@pytest.mark.parametrize(
    ("own", "asked", "sent", "is_altered"),
    [(True, None, 3, True), (True, 900, 900, False), (False, 900, 3, False)],
)
def test_only_a_token_limit_that_nobody_chose_counts_as_a_change(rig, own, asked, sent, is_altered):
    cut_off = {"text": "It", "finish_reason": "length"}
    engine = rig(lambda _: cut_off, max_tokens=3, own_token_limits=own)
    episode = engine.play(with_arguments(f"max_tokens={asked}"))
    assert engine.provider.requests[0].max_tokens == sent
    assert ("harness.max_tokens" in (problem(engine, episode) or "")) == is_altered


CONCURRENT = {
    "threads": f"""{ASK}
from concurrent.futures import ThreadPoolExecutor

def run(task, client, tools):
    with ThreadPoolExecutor(12) as pool:
        return "".join(pool.map(lambda text: ask(client, "m", text), "abcdefghijkl"))
""",
    "asyncio": """
import asyncio, openai

async def run(task, _, tools):
    create = openai.AsyncOpenAI().chat.completions.create
    asked = (create(model="m", messages=[{"role": "user", "content": t}]) for t in "abcdefghijkl")
    return "".join(reply.choices[0].message.content for reply in await asyncio.gather(*asked))
""",
}


@pytest.mark.parametrize("style", CONCURRENT)
def test_concurrent_calls_are_in_flight_together_and_each_gets_its_own_reply(rig, style):
    all_arrived = threading.Barrier(12, timeout=60)
    engine = rig(lambda request: (all_arrived.wait(), request.messages[0]["content"])[1])
    episode = engine.play(CONCURRENT[style])
    assert (episode.answer, len(episode.model_calls)) == ("abcdefghijkl", 12), episode.feedback


def test_a_call_that_the_harness_leaves_behind_is_still_in_the_transcript(rig, sandbox):
    source = f"""{ASK}
import threading, time

def run(task, client, tools):
    threading.Thread(target=ask, args=[client, "m", "late"], daemon=True).start()
    while tools.memory.read() == []:
        time.sleep(0.05)
    return "yes"
"""
    engine, made = rig(), []
    environment = engine.runner.suite.environment
    engine.change_suite(environment=lambda one: made.append(environment(one)) or made[-1])

    def replies_after_the_answer(request):
        entry = {"action": "write", "key": "go", "value": "", "source": "", "scope": "turn"}
        made[0].memory.answer(entry)
        threading.Event().wait(0.5)
        return "late"

    engine.provider.reply = replies_after_the_answer
    episode = engine.play(source)
    assert (episode.answer, [call.text for call in episode.model_calls]) == ("yes", ["late"])


def test_a_pinned_model_is_billed_but_neither_edited_nor_scripted_nor_heated(rig):
    engine = rig(train=[task("Well then?", "no")])
    router = engine.pin("router", lambda _: "!")
    seed = Harness(files={"harness.py": TWO_MODELS})
    edited = engine.pairing(add_edit(seed, "nearest_examples", COUNT=1))
    (episode,) = engine.runner.run(edited, [task("Well?")], "train", temperature=0.9)
    (to_policy,), (to_router,) = engine.provider.requests, router.requests
    assert (len(to_policy.messages), to_policy.temperature) == (3, 0.9)
    assert (len(to_router.messages), to_router.temperature) == (1, None)
    assert (len(episode.model_calls), episode.cost.tokens) == (1, 20)
    assert problem(engine, episode) is None

    (replay,) = engine.runner.replay(edited, [(task("Well?"), Script(replies=[Reply(text="a")]))])
    assert replay.answer == "a" and len(router.requests) == 2


def test_another_pinned_model_is_another_episode(rig):
    engine = rig()
    engine.pin("router", lambda _: "!")
    first = engine.play(TWO_MODELS)
    engine.runner.limits = engine.runner.limits.changed(pinned={"router": "stronger"})
    assert engine.play(TWO_MODELS).id != first.id


def test_several_unmapped_names_are_found_even_in_different_episodes(rig):
    engine, source = rig(), DIRECT.replace('"policy"', "task.prompt")
    episodes = [engine.play(source, task(name)) for name in ("small", "policy", "gpt-4.1")]
    assert problem(engine, *episodes[:2]) is None
    assert 'names = ["small"]\n\n  [models."gpt-4.1"]' in problem(engine, *episodes)


def test_a_name_outside_policy_names_is_not_answered(rig):
    engine = rig(policy_names=["small"])
    episode = engine.play(TWO_MODELS)
    assert episode.steps == [Blocked(what="model", target="router")]
    assert not engine.provider.requests


EMBEDS = """
def run(task, client, tools):
    reply = client.embeddings.create(model="embedder", input=["a", "b"], dimensions=2{more})
    return str([row.embedding for row in reply.data])
"""


@pytest.mark.parametrize("more", ["", ", encoding_format='float'"])
def test_embeddings_come_from_the_pinned_model(rig, more):
    rows = [{"object": "embedding", "index": n, "embedding": [n + 0.5, -1.0]} for n in (1, 0)]
    body = Body(data=rows, model="e", usage={"prompt_tokens": 4, "total_tokens": 4})
    engine = rig()
    assert '[models."embedder"]' in problem(engine, engine.play(EMBEDS.format(more=more)))
    engine.pin("embedder", None)
    with ModelServer(lambda _: body) as server:
        gateway = hasty_gateway(EmbeddingProvider("openai/e", server.url, None), engine.ledger)
        engine.pinned["embedder"] = engine.pinned["embedder"]._replace(embeddings=gateway)
        episode = engine.play(EMBEDS.format(more=more))
    assert episode.answer == "[[0.5, -1.0], [1.5, -1.0]]", episode.feedback
    assert {"model": "e", "input": ["a", "b"], "dimensions": 2}.items() <= server.bodies[0].items()
    assert episode.cost.tokens == engine.ledger.spent.tokens == 4
    assert episode.steps[0].call.vectors is None


def test_a_replay_gives_each_reply_to_its_own_prompt_in_whatever_order(rig):
    source = """
    def ask(text):
        messages = [{"role": "user", "content": text}]
        reply = client.chat.completions.create(model="m", messages=messages)
        return reply.choices[0].message.content
    return ask("a") + ask("b") + ask("a")
    """
    replies = iter("123")
    engine, asked = rig(lambda _: next(replies)), task("Well?")
    episode = engine.play(harness(source), asked)
    first, second, third = episode.model_calls
    reordered = [second, first, third]
    script = Script.for_calls(reordered, [*map(Reply.of, reordered)], Reply())
    assert engine.runner.what_if(episode, asked, script).answer == episode.answer == "123"


@pytest.mark.parametrize(("reserves", "sent"), [(False, None), (True, 64)])
def test_a_token_limit_is_added_only_if_the_budget_needs_one(rig, reserves, sent):
    engine = rig(reserves_tokens=reserves, own_token_limits=True)
    ask = "client.chat.completions.create(model='m', messages=[{'role': 'user', 'content': 'x'}])"
    (call,) = engine.play(harness(f"{ask}\nreturn ''")).model_calls
    assert call.request.get("max_tokens") == sent
    assert not engine.ledger.call_cache.overrun("").tokens
