import threading
import time
from contextlib import closing
from email.utils import formatdate

import pytest

from archive.concurrency import CancelToken, as_finished
from archive.database import Database
from archive.errors import BudgetSpent, InputError, Stopped
from archive.ledger import Ledger, unconfirmed
from model_ops.gateway.gateway import Gateway, Outage, Timeouts
from model_ops.gateway.prices import Price
from model_ops.gateway.providers import HostedProvider
from model_ops.jobs import ChatRequest, Done, RequestRefused, Unload
from model_ops.process.worker import LocalWorker, WorkerError
from tests.rig import ModelServer, Scripted, hasty_gateway

REQUEST = ChatRequest(messages=[{"role": "user", "content": "Hello"}], max_tokens=10)


@pytest.fixture
def call(tmp_path):
    """A probe gets the reply that the request last got, unless `probed` is given."""

    def through_litellm(replies, caps=None, probed=None, timeout_s=60):
        given = []

        def reply(messages):
            if messages != REQUEST.messages:
                return probed or given[-1]
            given.append(replies.pop(0))
            return time.sleep(3) if given[-1] == "hang" else given[-1]

        call.database = Database(tmp_path, writable=True)
        call.ledger = Ledger(call.database, caps or {})
        with ModelServer(reply) as server:
            provider = HostedProvider("openai/scripted", server.url, Price(0.01, 0.1))
            call.gateway = hasty_gateway(provider, call.ledger, timeouts=Timeouts(timeout_s, 120))
            return call.gateway.complete("c", REQUEST)

    call = through_litellm
    return call


def test_passing_errors_are_waited_out_and_only_the_answer_is_billed(call):
    assert call([429, 500, None, 503, "Hi"]).text == "Hi"
    assert (call.ledger.spent.tokens, call.ledger.spent.usd) == (10, pytest.approx(0.37))
    assert unconfirmed(call.database).tokens == 0


def test_a_call_that_hangs_is_made_again_and_may_have_been_charged_for(call):
    assert call(["hang", "Hi"], timeout_s=1).text == "Hi"
    assert call.ledger.spent.tokens == 10 and unconfirmed(call.database).tokens > 0


@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after_is_obeyed(call, as_date):
    wait = formatdate(time.time() + 90, usegmt=True) if as_date else "90"
    assert call([(429, {"Retry-After": wait}, "Slow down"), "Hi"]).text == "Hi"
    assert 75 < call.gateway.slept < 91


def test_a_long_outage_stops_the_run_and_a_shorter_one_does_not(call):
    assert call([503] * 12 + ["Hi"]).text == "Hi"
    with pytest.raises(Stopped, match="is down"):
        call([503] * 99)
    assert 100 < call.gateway.slept < 140
    with pytest.raises(Stopped, match="a wait of 60 minutes"):
        call([(429, {"Retry-After": "3600"}, "Later")])


def test_a_request_that_alone_keeps_failing_is_an_outage_after_one_retry_loop(call):
    replies = [500] * 20
    with pytest.raises(Outage):
        call(replies, probed="OK")
    assert len(replies) == 20 - 9


@pytest.mark.parametrize(
    ("reply", "probed", "error"),
    [
        ((429, {}, "You exceeded your current quota"), None, Stopped),
        ((429, {}, "Request too large for this model"), None, RequestRefused),
        ((500, {}, "The request exceeds the available context size"), None, RequestRefused),
        (403, None, Stopped),
        (403, "OK", RequestRefused),
    ],
)
def test_a_misleading_status_is_seen_through(call, reply, probed, error):
    with pytest.raises(error):
        call([reply, reply], probed=probed)


def test_fewer_calls_are_sent_at_once_to_a_provider_that_takes_few(tmp_path):
    room, refused = threading.Semaphore(2), []

    def reply(request):
        if not room.acquire(blocking=False):
            refused.append(error := RuntimeError("Too many at once"))
            error.status_code = 429
            raise error
        time.sleep(0.01)
        room.release()
        return "Hi"

    gateway = hasty_gateway(Scripted(reply), Ledger(Database(tmp_path, writable=True), {}))
    texts = list(as_finished(lambda _: gateway.complete("c", REQUEST).text, range(200), 16))
    assert texts == ["Hi"] * 200 and gateway.rate_limiter.width < 8 and refused


def test_the_end_of_the_minutes_does_not_wait_for_a_provider_that_hangs(tmp_path):
    released, ledger = threading.Event(), Ledger(Database(tmp_path, writable=True), {"seconds": 1})
    with pytest.raises(BudgetSpent, match="minutes"):
        Gateway(
            Scripted(lambda _: released.wait(60) and "Hi"), ledger, CancelToken(ledger.check_time)
        ).complete("c", REQUEST)
    released.set()
    ledger.wait_for_replies(30)
    assert ledger.spent.tokens == 10


def test_a_bad_request_is_the_harnesss_fault_and_is_tried_only_once_more(call):
    with pytest.raises(RequestRefused):
        call([400, 400, "never asked for"], probed="OK")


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
        Gateway(
            Scripted(refuse), Ledger(Database(tmp_path, writable=True), {}), CancelToken()
        ).complete("c", REQUEST)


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
    with closing(LocalWorker("model_ops.local.training.builder", tmp_path / "log")) as worker:
        first = worker.start()
        job = first.submit(Unload())
        first.kill()
        with pytest.raises(WorkerError, match="died"):
            job.result(30)
        with pytest.raises(WorkerError, match="AssertionError"):  # a job that is not a builder's
            worker.call(Unload(), Done)


def test_calls_that_time_out_count_in_full_against_the_cap(tmp_path):
    def time_out(request):
        if request.messages != REQUEST.messages:
            return "OK"
        raise TimeoutError

    provider, ledger = (
        Scripted(time_out),
        Ledger(Database(tmp_path, writable=True), {"tokens": 500}),
    )
    with pytest.raises(BudgetSpent):
        hasty_gateway(provider, ledger).complete("c", REQUEST)
    assert 1 < sum(one.messages == REQUEST.messages for one in provider.requests) <= 4


def test_a_wait_that_is_too_long_stops_the_other_calls_at_once(call):
    with pytest.raises(Stopped):
        call([(429, {"Retry-After": "3600"}, "Later")])
    with pytest.raises(Stopped, match="a wait of 60 minutes"):
        call.gateway.complete("c", REQUEST)
    assert call.gateway.slept < 1


def test_a_refusal_that_quotes_a_task_about_money_is_not_taken_for_spent_credit(call):
    with pytest.raises(RequestRefused):
        call([{"error": {"message": "Cannot read: I have insufficient funds"}}] * 2, probed="OK")
