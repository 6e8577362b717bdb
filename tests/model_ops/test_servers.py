"""Checkpoints behind a model server: a stand-in for vLLM and SGLang, and `transformers serve`."""

import sys
from contextlib import ExitStack, closing
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from archive.database import Database
from archive.errors import AttemptFailed, InputError, Stopped
from archive.ledger import Ledger
from archive.records import MergeRecipe, RowSource
from archive.store import Store
from coevo.running.policy import local_policy
from coevo.running.workers import Workers
from coevo.settings.sections import PolicySettings
from model_ops.checkpoints.model_files import folder_id
from model_ops.jobs import (
    ChatRequest,
    CrossEntropy,
    Generate,
    Generated,
    PolicyGradient,
    SftSettings,
)
from model_ops.process.worker import LocalWorker
from model_ops.templates.chat_template import with_fixed_date
from tests.model_ops.families import FAMILIES, with_template
from tests.model_ops.like_vllm import LikeVllm
from tests.rig import connector
from tests.tiny_models import tiny_model

SERVE = [str(Path(sys.executable).with_name("transformers")), "serve", "{model}"]
SERVE += ["--port", "{port}", "--host", "127.0.0.1", "--dtype", "float32"]


@pytest.fixture(scope="module")
def workers(tmp_path_factory):
    log = tmp_path_factory.mktemp("workers") / "log"
    server, builder = (
        LocalWorker(f"model_ops.local.{n}", log) for n in ("serving.server", "training.builder")
    )
    with closing(server), closing(builder):
        yield Workers(server, builder, server, None)


@pytest.fixture
def policy_of(workers, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_DISABLE_UPDATE_CHECK", "1")
    with ExitStack() as stack:
        database = stack.enter_context(closing(Database(tmp_path, writable=True)))

        def build(model, **settings):
            store, settings = Store(database), PolicySettings(checkpoint=str(model), **settings)
            policy = local_policy(
                settings, connector(Ledger(database, {})), store, tmp_path, workers
            )
            store.checkpoints.put(policy.start.id, policy.start)
            stack.callback(policy.close)
            return policy

        build.store = Store(database)
        yield build


def say(policy, key, text="Say red", **fields):
    policy.checkpoints.prepare(key)
    request = ChatRequest(messages=[{"role": "user", "content": text}], max_tokens=6, **fields)
    return policy.gateway.complete(key, request)


def trained(policy, row, learning_rate=0.01):
    settings = SftSettings(epochs=6, batch_size=1, learning_rate=learning_rate, rehearsal=0)
    return policy.checkpoints.train(
        policy.start.id,
        [(RowSource(episode="e", step=0), row)],
        CrossEntropy(),
        settings,
        seed=0,
        max_seconds=None,
    ).id


@pytest.mark.parametrize("make", ["vllm", "sglang"])
def test_adapters_and_their_merges_are_loaded_into_a_running_server(tiny, policy_of, make):
    with closing(LikeVllm(tiny, make)) as server:
        policy = policy_of(tiny.model, api_base=server.url)
        base, red = policy.start.id, {"structured_outputs": {"choice": ["red"]}}
        before = say(policy, base, **red)
        adapter = trained(policy, before.sampled)
        merged = policy.checkpoints.merge(
            [adapter, base], MergeRecipe(method="linear", weights=[1, 1])
        )
        calls = [say(policy, key, **red) for key in (merged.id, adapter)]
        assert before.text == "red" and merged.applies_to == base
        assert before.sampled.logprob < calls[0].sampled.logprob < calls[1].sampled.logprob
        assert set(server.adapters) == {f"coevo-{adapter}", f"coevo-{merged.id}"}
        server.adapters.clear()  # as if it had been restarted
        assert say(policy, adapter, **red).sampled == calls[1].sampled
        policy.close()
        assert not server.adapters


@pytest.mark.parametrize("make", ["vllm", "sglang"])
def test_a_servers_own_token_ids_are_trained_on(tiny, policy_of, make):
    with closing(LikeVllm(tiny, make)) as server:
        policy = policy_of(tiny.model, api_base=server.url)
        policy.checkpoints.prepare(policy.start.id)
        server.changes_text = True
        row = say(policy, policy.start.id).sampled
        assert row and len(row.completion_ids) == 6


def test_an_adapter_that_sglang_has_no_room_for_names_the_flag(tiny, policy_of):
    with closing(LikeVllm(tiny, "sglang")) as server:
        server.target_modules = {"q_proj"}
        policy = policy_of(tiny.model, api_base=server.url)
        adapter = trained(policy, say(policy, policy.start.id).sampled)
        with pytest.raises(AttemptFailed, match="--lora-target-modules down_proj gate_proj"):
            policy.checkpoints.prepare(adapter)


@pytest.mark.parametrize("thinking", [False, True])
def test_a_server_is_told_whether_to_think(tiny, policy_of, tmp_path, thinking):
    weights = with_template(tiny, FAMILIES["qwen3_5"], tmp_path / "model")
    with closing(LikeVllm(weights)) as server:
        policy = policy_of(weights.model, api_base=server.url, thinking=thinking)
        cut_off = say(policy, policy.start.id)
        assert server.bodies[-1]["chat_template_kwargs"] == {"enable_thinking": thinking}
        assert cut_off.text.count("<think>") == thinking == policy.facts.thinks
        assert "extra_body" not in cut_off.request and not policy_of.store.state.warnings


def test_tools_reach_a_served_model_whose_template_ignores_them(tiny, policy_of):
    tools = [{"type": "function", "function": {"name": "ping"}}]
    with closing(LikeVllm(tiny)) as server:
        policy = policy_of(tiny.model, api_base=server.url)
        say(policy, policy.start.id)
        message = {"content": '<tool_call>{"name": "ping", "arguments": {}}</tool_call>'}
        server.failure = {"id": "x", "choices": [{"finish_reason": "stop", "message": message}]}
        (call,) = say(policy, policy.start.id, tools=tools, tool_choice="auto").tool_calls
        sent = server.bodies[-1]
        assert "tools" not in sent and "ping" in sent["messages"][0]["content"]
        assert call["function"] == {"name": "ping", "arguments": "{}"}


def test_a_server_with_todays_date_is_offered_a_template_without_it(tiny, policy_of, tmp_path):
    weights = with_template(tiny, FAMILIES["llama3"], tmp_path / "model")
    today = FAMILIES["llama3"].replace("strftime_now('%d %b %Y')", "'02 Mar 2031'")
    with closing(LikeVllm(with_template(tiny, today, tmp_path / "served"))) as server:
        policy = policy_of(weights.model, api_base=server.url)
        policy.checkpoints.prepare(policy.start.id)
    (warning,) = policy_of.store.state.warnings
    assert f"--chat-template {tmp_path / 'chat_template.jinja'}" in warning
    assert (tmp_path / "chat_template.jinja").read_text() == with_fixed_date(FAMILIES["llama3"])


def test_thinking_is_refused_for_a_template_without_a_switch(tiny, policy_of):
    with pytest.raises(InputError, match=r"policy\.thinking = true cannot be applied"):
        policy_of(tiny.model, thinking=True)


@pytest.mark.parametrize(
    ("stored", "mode"),
    [(None, "template_default"), ("false", "thinking_off"), ("true", "thinking_on")],
)
def test_a_run_with_scores_keeps_its_thinking(tiny, policy_of, tmp_path, monkeypatch, stored, mode):
    model = with_template(tiny, FAMILIES["qwen3"], tmp_path / "model").model
    identity = {"policy.thinking": stored} if stored else {}
    monkeypatch.setattr(Store, "setup", SimpleNamespace(identity=identity, precision=None))
    monkeypatch.setattr(Store, "has_scores", True)
    assert policy_of(model, thinking=stored == "true").template_mode == mode
    assert bool(policy_of.store.state.warnings) == (stored is None)
    with pytest.raises(InputError, match=r"policy\.thinking cannot change"):
        policy_of(model, thinking=stored != "true")


def test_a_server_that_takes_an_adapter_and_serves_the_base_is_found_out(tiny, policy_of):
    with closing(LikeVllm(tiny)) as server:
        server.ignores_adapters = True
        policy = policy_of(tiny.model, api_base=server.url)
        adapter = trained(policy, say(policy, policy.start.id).sampled, learning_rate=1e-4)
        with pytest.raises(AttemptFailed, match="does not seem to serve"):
            policy.checkpoints.prepare(adapter)


def test_weights_that_change_no_reply_are_not_taken_on_trust(tiny, policy_of, monkeypatch):
    monkeypatch.setattr("model_ops.servers.checkpoints._TOKENS", [1])  # so that none is a near tie
    with closing(LikeVllm(tiny, "another make")) as server:
        policy = policy_of(tiny.model, api_base=server.url)
        rows = [say(policy, policy.start.id, f"Say {number}").sampled for number in range(12)]
        adapter = trained(policy, next(filter(None, rows)), learning_rate=1e-6)
        with pytest.raises(AttemptFailed, match="differ too little to tell"):
            policy.checkpoints.prepare(adapter)


def test_a_server_with_another_model_is_refused(tiny, policy_of, tmp_path):
    with closing(LikeVllm(tiny_model(tmp_path / "other", seed=1))) as server:
        policy = policy_of(tiny.model, api_base=server.url)
        with pytest.raises(InputError, match=r"not those of policy\.checkpoint"):
            policy.checkpoints.prepare(policy.start.id)


def test_a_running_server_gets_only_the_key_that_is_named(tiny, policy_of, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "made-up-usual-key")
    monkeypatch.setenv("OUR_SERVER", "made-up-named-key")
    with closing(LikeVllm(tiny)) as server:
        policy = policy_of(tiny.model, api_base=server.url, api_key_env="OUR_SERVER")
        say(policy, policy.start.id)
        assert server.keys == {"Bearer made-up-named-key"}


NOTES_KEYS = """import http.server, sys
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        with open(sys.argv[3], "a") as notes:
            print(self.command, self.headers["authorization"], file=notes)
        self.send_response(200 if self.command == "GET" else 401)
        self.end_headers()
    do_POST = do_GET
http.server.HTTPServer(("127.0.0.1", int(sys.argv[2])), Handler).serve_forever()
"""


def test_a_launched_server_is_not_sent_openais_key(tiny, policy_of, monkeypatch, tmp_path):
    monkeypatch.setenv("OPENAI_API_KEY", "made-up-usual-key")
    notes = tmp_path / "notes"
    command = [sys.executable, "-c", NOTES_KEYS, "{model}", "{port}", str(notes)]
    policy = policy_of(tiny.model, command=command)
    with pytest.raises(Stopped):
        say(policy, policy.start.id)
    assert "POST" in notes.read_text() and "made-up" not in notes.read_text()


@pytest.mark.parametrize("finish_reason", ["abort", "stop"])
def test_a_server_that_aborts_or_empties_every_reply_stops_the_run(tiny, policy_of, finish_reason):
    with closing(LikeVllm(tiny, "sglang")) as server:
        policy = policy_of(tiny.model, api_base=server.url, outage_minutes=0.01)
        say(policy, policy.start.id)
        choice = {"finish_reason": finish_reason, "message": {"content": None}}
        server.failure = {"id": "x", "choices": [choice]}
        with pytest.raises(Stopped):
            say(policy, policy.start.id)


def test_a_checkpoint_that_writes_only_its_stop_token_is_not_an_outage(tiny, policy_of):
    with closing(LikeVllm(tiny)) as server:
        policy = policy_of(tiny.model, api_base=server.url, outage_minutes=0.01)
        say(policy, policy.start.id)
        choice = {"finish_reason": "stop", "message": {"content": ""}, "token_ids": [2]}
        server.failure = {"id": "x", "choices": [choice], "prompt_token_ids": [1, 5]}
        assert say(policy, policy.start.id).text == ""


def test_a_command_that_fails_is_quoted(tiny, policy_of):
    command = [sys.executable, "-c", "raise SystemExit('no such flag')", "{model}", "{port}"]
    policy = policy_of(tiny.model, command=command)
    with pytest.raises(AttemptFailed, match=r"ended with status 1\. no such flag"):
        policy.checkpoints.prepare(policy.start.id)


def test_a_real_server_is_started_on_a_trained_checkpoint_and_ended(
    tiny, policy_of, workers, tmp_path
):
    """Its template has a date and a switch for thinking, which the server must apply alike."""
    tiny = with_template(tiny, FAMILIES["smollm3"], tmp_path / "model")

    def built_in_reply(weights):
        request = ChatRequest(messages=[{"role": "user", "content": "Say red"}], max_tokens=6)
        return workers.server.call(Generate(weights=weights, request=request), Generated)

    policy, before = policy_of(tiny.model, command=SERVE), built_in_reply(tiny)
    adapter = trained(policy, before.sampled.changed(completion_ids=[100, 2]))
    after = built_in_reply(policy.checkpoints.weights(adapter))
    served = say(policy, adapter)
    assert served.text == after.text != before.text
    # Random text may be split into other tokens when it is read again, but one token cannot be.
    short = ChatRequest(messages=[{"role": "user", "content": "Say red"}], max_tokens=1)
    row = policy.gateway.complete(adapter, short).sampled
    first = after.sampled.completion_ids[:1]
    assert row == after.sampled.changed(completion_ids=first, logprob=0)  # It reports no logprob.
    policy.close()
    assert not [p for p in psutil.Process().children(recursive=True) if "serve" in p.cmdline()]


def test_a_merge_of_three_is_served_and_once_dropped_is_made_again_to_the_byte(
    tiny, policy_of, tmp_path
):
    policy = policy_of(tiny.model)
    base, checkpoints = policy.start.id, policy.checkpoints
    row = say(policy, base).sampled
    adapters = [trained(policy, row.changed(completion_ids=[token, 2])) for token in (100, 200)]
    recipe = MergeRecipe(method="dare_ties", weights=[0.4] * 3, density=0.7, base=adapters[0])
    merged = checkpoints.merge([*adapters, base], recipe).id
    assert say(policy, merged).served_by == merged
    checkpoints.keep_only([])
    assert not (tmp_path / "checkpoints" / merged).exists()
    assert all((tmp_path / "checkpoints" / key).exists() for key in adapters)
    assert folder_id(checkpoints.restored(merged).model) == merged


def test_rows_with_advantages_make_a_checkpoint_by_rl(tiny, policy_of):
    policy = policy_of(tiny.model)
    rows = [
        (
            RowSource(episode=text, step=0, advantage=gain),
            say(policy, policy.start.id, text).sampled,
        )
        for text, gain in (("Hi", 1.0), ("Ho", -1.0))
    ]
    loss = PolicyGradient(advantages=[source.advantage for source, _ in rows])
    made = policy.checkpoints.train(
        policy.start.id, rows, loss, SftSettings(), seed=0, max_seconds=None
    )
    assert (made.operator, made.training.rows) == ("rl", [source for source, _ in rows])
