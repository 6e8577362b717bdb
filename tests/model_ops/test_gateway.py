from contextlib import closing

import pytest

from archive.database import Database
from archive.errors import BudgetSpent, InputError, Stopped
from archive.ledger import Ledger
from model_ops.gateway import Gateway, Outage
from model_ops.jobs import ChatRequest, Done, Unload
from model_ops.providers import HostedProvider, Price
from model_ops.worker import RequestRefused, Worker, WorkerError
from tests.rig import ModelServer, Scripted

REQUEST = ChatRequest(messages=[{"role": "user", "content": "Hello"}], max_tokens=10)


@pytest.fixture
def call(tmp_path):
    def through_litellm(replies, caps=None):
        call.ledger = Ledger(Database(tmp_path, writable=True), caps or {})
        with ModelServer(lambda _: replies.pop(0)) as server:
            provider = HostedProvider("openai/scripted", server.url, Price(0.01, 0.1))
            return Gateway(provider, call.ledger, sleep=lambda _: None).complete("c", REQUEST)

    call = through_litellm
    return call


def test_passing_errors_are_waited_out_and_only_the_answer_is_billed(call):
    assert call([429, 500, 503, "Hi"]).text == "Hi"
    assert (call.ledger.spent.tokens, call.ledger.spent.usd) == (10, pytest.approx(0.37))


def test_there_is_one_retry_loop(call):
    replies = [500] * 20
    with pytest.raises(Outage):
        call(replies)
    assert len(replies) == 20 - 7


def test_a_bad_request_is_the_harnesss_fault_and_is_not_retried(call):
    with pytest.raises(RequestRefused):
        call([400, "never asked for"])


def test_a_bad_key_stops_the_run_without_being_quoted(call, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "made-up-for-this-test")
    with pytest.raises(Stopped, match="<OPENAI_API_KEY>") as caught:
        call([401])
    assert "made-up-for-this-test" not in str(caught.value)


def test_spent_credit_is_not_taken_for_a_bad_request(tmp_path):
    def refuse(request):
        error = RuntimeError("Your credit balance is too low")
        error.status_code = 400
        raise error

    with pytest.raises(Stopped, match="credit"):
        Gateway(Scripted(refuse), Ledger(Database(tmp_path, writable=True), {})).complete(
            "c", REQUEST
        )


def test_a_call_that_might_pass_the_cap_is_not_made(call):
    replies = ["Hi"]
    with pytest.raises(BudgetSpent, match="usd"):
        call(replies, {"usd": 0.5})
    assert replies == ["Hi"]


def test_an_unknown_price_is_not_free_and_an_unknown_provider_is_named():
    assert HostedProvider("openai/scripted", None, None).price is None
    assert HostedProvider("openai/gpt-4o-mini", None, None).price.prompt > 0
    with pytest.raises(InputError, match="openai/no-such-model"):
        HostedProvider("no-such-model", None, None)


def test_a_worker_that_dies_fails_its_job_and_is_started_again(tmp_path):
    with closing(Worker("model_ops.local.builder", tmp_path / "log")) as worker:
        first = worker.start()
        job = first.submit(Unload())
        first.kill()
        with pytest.raises(WorkerError, match="died"):
            job.result(30)
        with pytest.raises(WorkerError, match="AssertionError"):  # a job that is not a builder's
            worker.call(Unload(), Done)
