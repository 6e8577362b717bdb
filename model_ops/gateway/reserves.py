"""Reserves budget for each of a model's calls, and bills them."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from archive.call_cache import Key
from archive.concurrency import POLL_S, Check
from archive.episodes import ModelCall
from archive.ledger import Ledger
from archive.records import Spend
from model_ops.gateway.providers import Provider
from model_ops.jobs import ChatRequest

_HEADROOM = 2  # times the largest overrun so far, since the next may be larger
_LONGEST_THINKING = 128_000  # tokens, which is the most that today's reasoning models write


def _prompt_bound(request: ChatRequest) -> int:
    """Return an upper bound on the prompt's tokens, each of which is at least a byte."""
    sent = [request.messages, request.tools, request.response_format]
    return len(json.dumps(sent).encode()) + 64


class Reserves:
    """Reserves the worst-case cost of each call, and settles it with the real cost.

    Some providers charge for more than `max_tokens`, as when reasoning does not count against it.
    The largest such overrun is stored with the run, and added to every later reserve.
    """

    def __init__(
        self, ledger: Ledger, check: Check, provider: Provider, name: str, *, local: bool
    ) -> None:
        self._ledger, self._provider, self._name, self._local = ledger, provider, name, local
        self._check = check
        self._overrun = ledger.call_cache.overrun(name)
        self._changed = threading.Condition()
        self._replies = self._in_flight = 0

    def _at_most(self, prompt_tokens: int, completion_tokens: int) -> Spend:
        price = self._provider.price
        usd = price.at_most(prompt_tokens, completion_tokens) if price else 0.0
        return Spend(tokens=prompt_tokens + completion_tokens, usd=usd)

    def _worst_case(self, request: ChatRequest) -> Spend:
        prompt, asked, extra = _prompt_bound(request), request.max_tokens or 0, self._overrun
        by_tokens = self._at_most(prompt, asked + _HEADROOM * extra.tokens)
        by_dollars = self._at_most(prompt, asked).usd + _HEADROOM * extra.usd
        return by_tokens.changed(usd=max(by_tokens.usd, by_dollars))

    @contextmanager
    def slot(self, request: ChatRequest) -> Iterator[None]:
        """Wait until the call may start.

        Only replies show that a provider overruns. So the first call goes alone, and each reply
        lets one more go at once, unless the budget could pay for all of them to overrun.
        """
        with self._changed:
            while self._in_flight > self._replies and not self._could_absorb(request):
                self._changed.wait(POLL_S)
                self._check()
            self._in_flight += 1
        try:
            yield
        finally:
            with self._changed:
                self._in_flight -= 1
                self._changed.notify_all()

    def _could_absorb(self, request: ChatRequest) -> bool:
        worst = self._at_most(_prompt_bound(request), _LONGEST_THINKING) * (self._in_flight + 1)
        left = self._ledger.left()
        capped = left.keys() & {"tokens", "usd"}
        return self._local or all(getattr(worst, unit) <= left[unit] for unit in capped)

    def count_reply(self) -> None:
        with self._changed:
            self._replies += 1
            self._changed.notify_all()

    def hold(self, request: ChatRequest) -> str:
        """Reserve the call's worst case, and return the ledger's name for the hold."""
        while True:
            worst = self._worst_case(request)
            # Nobody charges for a local call that is lost.
            hold = self._ledger.reserve(worst, Spend() if self._local else worst, self._check)
            if worst == self._worst_case(request):
                return hold
            self._ledger.settle(hold, Spend())  # a reply overran while this was waiting for room

    def settle(
        self, hold: str, request: ChatRequest, call: ModelCall, key: Key | None
    ) -> ModelCall:
        """Bill the reply and return it with its cost. If there is a `key`, cache it under that."""
        price, call_cache = self._provider.price, self._ledger.call_cache
        if price and not call.usd:
            call = call.changed(usd=price.of(call.prompt_tokens, call.completion_tokens))
        if not self._local:
            self._note_overrun(request, call)  # before the room that it frees is given out again
        cost = Spend(tokens=call.prompt_tokens + call.completion_tokens, usd=call.usd)
        self._ledger.settle(hold, cost, lambda: call_cache.keep(key, call) if key else None)
        return call

    def _note_overrun(self, request: ChatRequest, call: ModelCall) -> None:
        expected = self._at_most(
            min(call.prompt_tokens, _prompt_bound(request)),
            min(call.completion_tokens, request.max_tokens or call.completion_tokens),
        )
        tokens = call.prompt_tokens + call.completion_tokens - expected.tokens
        usd = round(call.usd - expected.usd, 12)  # equal sums can differ in their last digits
        with self._changed:
            known = self._overrun
            if tokens > known.tokens or usd > known.usd:
                self._overrun = Spend(tokens=max(tokens, known.tokens), usd=max(usd, known.usd))
                self._ledger.call_cache.keep_overrun(self._name, self._overrun)
