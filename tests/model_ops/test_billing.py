"""Calls are billed from their usage details, and caps hold against a provider that overruns."""

import contextlib
import time

import pytest

from archive.concurrency import as_finished
from archive.database import Database
from archive.errors import BudgetSpent
from archive.ledger import Ledger
from coevo.settings.hosting import HostSettings
from model_ops.gateway.providers import load_litellm
from model_ops.jobs import ChatRequest
from tests.rig import Body, ModelServer, after_the_probe, connector

REQUEST = ChatRequest(messages=[{"role": "user", "content": "Hello"}], max_tokens=10)
PRICES = [1e3, 1e4]  # a tenth of a cent for a token read, and a cent for one written


def using(prompt, completion, total=None, *, reasoning=None, cached=None, **more):
    usage = {"prompt_tokens": prompt, "completion_tokens": completion, **more}
    usage["total_tokens"] = prompt + completion if total is None else total
    if reasoning:
        usage["completion_tokens_details"] = {"reasoning_tokens": reasoning}
    if cached:
        usage["prompt_tokens_details"] = {"cached_tokens": cached}
    return Body(choices=[{"finish_reason": "stop", "message": {"content": "Hi"}}], usage=usage)


@pytest.fixture
def start(tmp_path):
    """Each gateway that it returns is that of a restarted run."""
    with ModelServer(None) as server:

        def start(reply, model="scripted", prices=None, **caps):
            server.reply = after_the_probe(reply if callable(reply) else lambda _: reply)
            ledger = Ledger(Database(tmp_path, writable=True), caps)
            settings = HostSettings(api_base=server.url, usd_per_million_tokens=prices)
            return connector(ledger).hosted("policy", f"openai/{model}", settings, 60)[1], ledger

        yield start


@pytest.mark.parametrize(
    ("reply", "read", "written"),
    [
        (using(20, 4, 924, reasoning=900), 20, 904),
        (using(20, 50, 100, reasoning=30), 20, 80),
        (using(20, 4, 924), 20, 904),
        (using(20, 4, reasoning=900), 20, 904),
        (using(20, 904, reasoning=900), 20, 904),
        (using(20, 4, 524, cache_read_input_tokens=500), 520, 4),
    ],
    ids=["outside", "outside and short", "only in total", "not in total", "inside", "cache"],
)
def test_every_token_is_billed_once(start, reply, read, written):
    gateway, ledger = start(reply, prices=PRICES)
    call = gateway.complete("c", REQUEST)
    assert (call.prompt_tokens, call.completion_tokens) == (read, written)
    assert ledger.spent.tokens == read + written
    assert ledger.spent.usd == call.usd == pytest.approx(read / 1000 + written / 100)


@pytest.mark.parametrize(
    ("model", "reply", "tokens_by_rate"),
    [
        (
            "gpt-4o-mini",
            using(9000, 5, cached=8000),
            {
                "input_cost_per_token": 1000,
                "cache_read_input_token_cost": 8000,
                "output_cost_per_token": 5,
            },
        ),
        (
            "claude-sonnet-4-5",
            using(9000, 0, cache_creation_input_tokens=8000),
            {"input_cost_per_token": 1000, "cache_creation_input_token_cost": 8000},
        ),
        (
            "gemini/gemini-2.5-pro",
            using(250_000, 5, 250_905, reasoning=900),
            {
                "input_cost_per_token_above_200k_tokens": 250_000,
                "output_cost_per_token_above_200k_tokens": 905,
            },
        ),
        (
            "gpt-4o-mini",
            using(20, 4, 924, completion_tokens_details={"text_tokens": 4}),
            {"input_cost_per_token": 20, "output_cost_per_token": 904},
        ),
    ],
    ids=["cache read", "cache write", "long context", "not itemised"],
)
def test_a_listed_model_is_billed_at_the_rates_that_apply(start, model, reply, tokens_by_rate):
    rates = load_litellm().model_cost[model]
    expected = sum(rates[rate] * tokens for rate, tokens in tokens_by_rate.items())
    assert start(reply, model)[0].complete("c", REQUEST).usd == pytest.approx(expected)


@pytest.mark.parametrize(
    ("prices", "stated", "billed"), [(None, 0.5, 0.5), (PRICES, 0.5, 0.5), (PRICES, 0.01, 0.06)]
)
def test_no_less_is_billed_than_the_provider_says_it_charged(start, prices, stated, billed):
    gateway, _ = start(using(20, 4, cost=stated), "gpt-4o-mini", prices)
    assert gateway.complete("c", REQUEST).usd == pytest.approx(billed)


def test_a_long_prompt_is_reserved_at_the_long_context_rate(start):
    rate = load_litellm().model_cost["gemini/gemini-2.5-pro"]["input_cost_per_token"]
    gateway, _ = start(using(250_000, 5), "gemini/gemini-2.5-pro", usd=300_000 * rate)
    with pytest.raises(BudgetSpent):
        gateway.complete(
            "c", REQUEST.changed(messages=[{"role": "user", "content": "x" * 250_000}])
        )


def overruns(messages):
    time.sleep(0.05)  # so that calls which are sent together are in flight together
    return using(20, 900)


@pytest.mark.parametrize(("unit", "cap"), [("usd", 40), ("tokens", 4000)])
def test_a_cap_holds_from_the_first_wave_of_calls_and_after_a_restart(start, unit, cap):
    for _ in range(3):
        gateway, ledger = start(overruns, prices=PRICES, **{unit: cap})
        with contextlib.suppress(BudgetSpent):
            gateway.probe("c")
            list(as_finished(lambda _, g=gateway: g.complete("c", REQUEST), range(32), 16))
        assert cap / 3 < getattr(ledger.spent, unit) <= cap


def test_a_provider_that_keeps_to_max_tokens_may_use_nearly_all_of_a_cap(start):
    gateway, ledger = start(using(20, 10), tokens=1000)
    with pytest.raises(BudgetSpent):
        list(as_finished(lambda _: gateway.complete("c", REQUEST), range(40), 8))
    assert 850 < ledger.spent.tokens <= 1000
