"""A provider's failure is never handed to the harness as its own, and the reverse."""

import threading
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from archive.call_cache import caching_calls
from archive.concurrency import CancelToken, as_finished
from archive.database import Database
from archive.episodes import Sampled
from archive.errors import Stopped
from archive.ledger import Ledger
from coevo.exporting.standalone.models import HostedModel
from model_ops.gateway.gateway import Gateway, Outage
from model_ops.gateway.providers import EmbeddingProvider, HostedProvider
from model_ops.jobs import ChatRequest, RequestRefused, Weights
from model_ops.servers.endpoint import Endpoint
from model_ops.servers.provider import ServedProvider
from tests.rig import Body, ModelServer, hasty_gateway

REQUEST = ChatRequest(messages=[{"role": "user", "content": "Hello"}], max_tokens=10)
USAGE = {"prompt_tokens": 7, "completion_tokens": 3, "total_tokens": 10}
LIMIT = (400, {}, "No more this month.")


def ending(reason, content=None):
    return {"finish_reason": reason, "message": {"role": "assistant", "content": content}}


NULL = ending("stop")
BILLED_FAILURES = {
    "null": NULL,
    "blank": "\n",
    "error": ending("error", "Hal"),
    "abort": ending("abort", "Hal"),
    "no resources": ending("insufficient_system_resource"),
    "no choices": Body(choices=[], usage=USAGE),
    "error in the choice": Body(choices=[NULL | {"error": {"code": 502}}], usage=USAGE),
    "error in the body": Body(error={"message": "It broke."}, usage=USAGE),
}
FAILURES = BILLED_FAILURES | {"limit": LIMIT}


def in_turn(*replies):
    """The last reply is repeated."""
    left = list(replies)
    return lambda: left.pop(0) if left[1:] else left[0]


class Model(ModelServer):
    def __init__(self, folder):
        super().__init__(self._reply)
        self.asked = self.probes = 0
        self.database = Database(folder, writable=True)
        self.ledger = Ledger(self.database, {})
        self.use("openai/scripted")

    def use(self, model):
        self.provider = HostedProvider(model, self.url, None)
        self.gateway = hasty_gateway(self.provider, self.ledger)

    def _reply(self, messages):
        if messages == REQUEST.messages:
            self.asked += 1
            return self.to_request()
        self.probes += 1
        return self.to_probe()

    def complete(self, replies, probes=("OK",)):
        self.to_request, self.to_probe = in_turn(*replies), in_turn(*probes)
        with caching_calls("episode"):
            return self.gateway.complete("c", REQUEST)


@pytest.fixture
def model(tmp_path):
    with Model(tmp_path) as started:
        yield started


@pytest.mark.parametrize("route", ["openai", "openrouter"])
@pytest.mark.parametrize("name", FAILURES)
def test_a_provider_that_fails_everything_stops_the_run_and_nothing_is_cached(
    model, name, route, monkeypatch
):
    monkeypatch.setenv("OPENROUTER_API_KEY", "made-up")
    model.use(f"{route}/scripted")
    with pytest.raises(Stopped) as caught:
        model.complete([FAILURES[name]], [FAILURES[name]])
    assert caught.value.by_a_provider and model.gateway.slept < (1 if name == "limit" else 45)
    calls = model.asked + model.probes
    assert model.ledger.spent.tokens == (10 * calls if name in BILLED_FAILURES else 0)
    assert model.complete(["Hi"]).text == "Hi"


@pytest.mark.parametrize("name", FAILURES)
def test_a_spell_that_ends_before_the_probe_is_not_the_harnesss_result(model, name):
    assert model.complete([FAILURES[name], "Hi"]).text == "Hi"


@pytest.mark.parametrize("failure", [LIMIT, NULL])
def test_a_spell_that_starts_after_a_good_probe_is_not_the_harnesss_result(model, failure):
    with pytest.raises(Stopped):
        model.complete([failure], ["OK", failure])


@pytest.mark.parametrize("in_choice", [False, True])
@pytest.mark.parametrize(
    ("error", "raised", "asked"),
    [
        ({"code": 503}, None, 4),
        ({"code": "429"}, None, 4),
        ({"type": "overloaded_error"}, None, 4),
        ({"code": "never_heard_of"}, None, 4),
        ({"code": 402}, Stopped, 1),
        ({"code": "invalid_api_key", "type": "invalid_request_error"}, Stopped, 1),
        ({"code": "context_length_exceeded"}, RequestRefused, 1),
        ({"code": 400}, RequestRefused, 2),
    ],
)
def test_the_code_of_an_error_with_status_200_says_whether_it_will_pass(
    model, in_choice, error, raised, asked
):
    fields = {"error": error | {"message": "No."}}
    failure = Body(choices=[ending("error", "") | fields]) if in_choice else Body(fields)
    with pytest.raises(raised) if raised else nullcontext():
        assert model.complete([failure] * 3 + ["Hi"]).text == "Hi"
    assert model.asked == asked


PASSING_ERRORS = [
    BILLED_FAILURES[name] for name in BILLED_FAILURES if name not in ("null", "blank")
]


@pytest.mark.parametrize("failure", PASSING_ERRORS)
def test_a_served_checkpoint_is_asked_again_after_an_error_with_status_200(model, failure):
    server = SimpleNamespace(endpoint=lambda _: Endpoint(model.url, "tuned", "other", None))
    worker = SimpleNamespace(call=lambda *_: Sampled(prompt_ids=[], completion_ids=[]))
    provider = ServedProvider(server, worker, lambda name: Weights(id=name, model="."))
    model.gateway = hasty_gateway(provider, model.ledger)
    assert model.complete([failure, "Hi"]).text == "Hi"


@pytest.mark.parametrize("failure", PASSING_ERRORS)
def test_an_export_asks_again_after_an_error_with_status_200(model, failure, monkeypatch):
    monkeypatch.setattr("coevo.exporting.standalone.models._WAITS_S", (0, 0))
    model.gateway = HostedModel({"model": "openai/m", "api_base": model.url, "api_key_env": None})
    assert model.complete([failure, "Hi"]).text == "Hi"
    with pytest.raises(RequestRefused):
        model.complete([failure])


@pytest.mark.parametrize(
    "failure", [Body(error={"code": 502, "message": "Gone."}), Body(data=[], usage=USAGE)]
)
def test_an_embedder_is_asked_again_after_an_error_with_status_200(model, failure):
    replies = in_turn(failure, Body(data=[{"index": 0, "embedding": [0.5]}], usage=USAGE))
    model.reply = lambda _: replies()
    gateway = hasty_gateway(EmbeddingProvider("openai/m", model.url, None), model.ledger)
    assert gateway.complete("c", REQUEST).vectors == [[0.5]]


def test_an_empty_reply_during_a_spell_does_not_count_against_the_request(model):
    assert model.complete([NULL, NULL, "Hi"], [NULL] * 4 + ["OK"]).text == "Hi"


def test_a_request_that_alone_gets_nothing_keeps_that_reply(model):
    assert model.complete([NULL]).text == "" and model.asked == 2
    assert model.complete(["never asked for"]).text == ""


def test_a_request_that_alone_ends_in_errors_is_left_unscored(model):
    with pytest.raises(Outage):
        model.complete([ending("error", "Hal")])


def test_thinking_that_uses_up_the_tokens_is_the_harnesss_result_at_once(model):
    assert model.complete([ending("length")]).finish_reason == "length"
    assert (model.asked, model.probes) == (1, 0)


@pytest.mark.parametrize("without_room", [ending("length"), NULL, 400])
def test_a_model_that_needs_room_to_think_passes_the_probe(model, without_room):
    model.to_request = lambda: 400
    model.to_probe = lambda: without_room if model.bodies[-1]["max_tokens"] < 100 else "OK"
    model.gateway.probe("c")
    with pytest.raises(RequestRefused):
        model.gateway.complete("c", REQUEST)


def test_a_limit_that_is_already_reached_is_found_at_the_start(model):
    model.to_probe = lambda: LIMIT
    with pytest.raises(Stopped, match="No more this month"):
        model.gateway.probe("c")


def test_requests_that_are_refused_together_share_their_probes(model):
    together, gateway = threading.Barrier(16), Gateway(model.provider, model.ledger, CancelToken())

    def refuse():
        together.wait(60)
        return 400

    def ask(_):
        with pytest.raises(RequestRefused):
            gateway.complete("c", REQUEST)

    model.to_request, model.to_probe = refuse, lambda: "OK"
    list(as_finished(ask, range(16), 16))
    assert model.asked == 32 and model.probes <= 8


@pytest.mark.parametrize(
    ("sent", "recorded"),
    [
        ("recitation", "recitation"),
        ("MALFORMED_FUNCTION_CALL", "malformed_function_call"),
        ("SAFETY", "content_filter"),
        ("eos", "stop"),
        ("end_turn", "stop"),
        (None, "stop"),
    ],
)
def test_only_a_normal_ending_is_recorded_as_stop(model, sent, recorded):
    assert model.complete([ending(sent, "Hi")]).finish_reason == recorded


def test_a_routers_note_of_the_upstream_finish_reason_changes_nothing(model):
    call = model.complete([ending("stop", "Hi") | {"native_finish_reason": "all_done"}])
    assert (call.finish_reason, model.probes) == ("stop", 0)


def test_a_server_with_its_own_word_for_stop_is_asked_once(model):
    own = ending("all_done", "Hi")
    model.to_request = model.to_probe = lambda: own
    model.gateway.probe("c")
    assert model.gateway.complete("c", REQUEST).text == "Hi"
    assert (model.asked, model.probes) == (1, 1)


def test_a_new_finish_reason_on_every_reply_is_the_providers_failure(model):
    model.to_probe = lambda: "OK"
    model.gateway.probe("c")
    with pytest.raises(Stopped, match="worker_lost"):
        model.complete([ending("worker_lost", "H")], [ending("worker_lost", "O")])
