"""The one way to a model: it reserves, retries and bills every call."""

import itertools
import json
import math
import random
import time
from collections.abc import Callable
from dataclasses import dataclass

from archive.episodes import ModelCall
from archive.errors import CoevoError, Stopped
from archive.ledger import Ledger
from archive.receipts import Key, next_key
from archive.records import Spend
from archive.waiting import POLL_S, in_background, wait_for
from model_ops.faults import Fault, fault_of
from model_ops.jobs import ChatRequest
from model_ops.providers import LocalProvider, Provider
from model_ops.traffic import Traffic
from model_ops.worker import RequestRefused, WorkerError

_FIRST_BACKOFF_S, _LONGEST_BACKOFF_S = 0.5, 30.0
_STRIKES = 7  # failures of one request while others are answered
_PROBE_AFTER = 3  # failures
_GRACE_S = 2.0
_PROBE = ChatRequest(messages=[{"role": "user", "content": "Say OK."}], max_tokens=16)
_PROBE_TIMEOUT_S, _PROBE_FOR_S = 40.0, 12.0


class Outage(Exception):
    """This request keeps failing, though the model is up. It says nothing about the harness."""


class _Failed(Exception):
    def __init__(self, fault: Fault) -> None:
        self.fault = fault


@dataclass(frozen=True)
class Patience:
    timeout_s: float = math.inf  # for one try
    outage_s: float = 600.0


class Gateway:
    def __init__(
        self,
        provider: Provider,
        ledger: Ledger,
        patience: Patience | None = None,
        say: Callable[[str], None] = lambda text: None,
        sleep: Callable[[float], None] = time.sleep,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._provider, self._ledger, self._patience = provider, ledger, patience or Patience()
        self._say, self._sleep, self._clock = say, sleep, clock
        self.traffic = Traffic(clock)
        self._complained_at = -1  # replies

    @property
    def priced(self) -> bool:
        return self._provider.price is not None

    def complete(self, checkpoint: str, request: ChatRequest) -> ModelCall:
        """Raises RequestRefused if the request is at fault, and otherwise Outage or Stopped."""
        key = next_key(checkpoint, request.model_dump())
        if key and (paid_for := self._ledger.receipts.get(key)):
            return paid_for
        try:
            return self._persist(checkpoint, request, key)
        except WorkerError:
            try:
                return self._persist(checkpoint, request, key)  # the worker is started anew
            except WorkerError as error:
                raise Outage(str(error)) from error

    def probe(self, name: str) -> None:
        """Raises Stopped, and soon, unless the model answers."""
        deadline = self._clock() + _PROBE_FOR_S
        for tries in itertools.count():
            if (fault := self._probe(name)) is None:
                return
            if fault.kind in ("account", "forbidden"):
                raise _refusal(fault)
            if fault.kind == "busy":
                return  # so the address and the key are good
            if self._clock() > deadline:
                raise Stopped(f'The model "{name}" cannot be reached: {fault.message}', "outage")
            self._wait(min(_FIRST_BACKOFF_S * 2**tries, 4))

    def _probe(self, checkpoint: str) -> Fault | None:
        try:
            self._try(checkpoint, _PROBE, None, _PROBE_TIMEOUT_S)
        except _Failed as failure:
            return None if failure.fault.kind == "request" else failure.fault
        return None

    def _persist(self, checkpoint: str, request: ChatRequest, key: Key | None) -> ModelCall:
        traffic, outage_s, began = self.traffic, self._patience.outage_s, self._clock()
        failures = strikes = timeouts = 0
        replies = traffic.replies
        while True:
            try:
                return self._try(checkpoint, request, key, traffic.usual_timeout_s * 2**timeouts)
            except _Failed as failure:
                fault = failure.fault
            self._raise_unless_passing(checkpoint, fault)
            failures, timeouts = failures + 1, min(timeouts + (fault.kind == "timeout"), 10)
            pause_s, up = traffic.paused_s, traffic.replies > replies
            overdue = traffic.down_s + pause_s > outage_s
            # With nothing else under way, only a probe tells a bad request from an outage.
            if not up and not pause_s and (failures >= _PROBE_AFTER or overdue):
                up = self._probe(checkpoint) is None
            if overdue and (pause_s or not up):
                wait = _asks_for(pause_s) if pause_s else "is down"
                raise Stopped(f"The provider {wait}: {fault.message}", "outage")
            strikes += up and fault.kind != "busy"
            if strikes >= _STRIKES or (strikes >= 2 and self._clock() - began > outage_s):
                raise Outage(fault.message)
            if fault.kind == "busy" and up and self._clock() - began > 2 * outage_s:
                raise Outage(fault.message)
            if not up and failures >= _PROBE_AFTER and self._complained_at < traffic.replies:
                self._complained_at = traffic.replies
                self._say(f"Waiting up to {outage_s / 60:g} minutes for a model: {fault.message}")
            replies = traffic.replies
            longest = min(_FIRST_BACKOFF_S * 2 ** min(failures - 1, 10), _LONGEST_BACKOFF_S)
            self._wait(min(longest, outage_s / 10) * random.uniform(0.5, 1))

    def _raise_unless_passing(self, checkpoint: str, fault: Fault) -> None:
        if fault.kind == "request" or (fault.kind == "forbidden" and not self._probe(checkpoint)):
            raise RequestRefused(fault.message)
        if fault.kind in ("account", "forbidden"):
            raise _refusal(fault)

    def _wait(self, seconds: float) -> None:
        until = self._clock() + seconds
        while (left := until - self._clock()) > 0:
            self._ledger.check()
            self._sleep(min(left, POLL_S))

    def _cost(self, prompt_tokens: int, completion_tokens: int) -> Spend:
        price = self._provider.price
        usd = price.of(prompt_tokens, completion_tokens) if price else 0.0
        return Spend(tokens=prompt_tokens + completion_tokens, usd=usd)

    def _reserve(self, request: ChatRequest) -> str:
        # A token is at least a byte, so this is an upper bound whatever the tokenizer.
        sent = [request.messages, request.tools, request.response_format]
        worst = self._cost(len(json.dumps(sent).encode()) + 64, request.max_tokens or 0)
        local = isinstance(self._provider, LocalProvider)  # so nobody charges for a lost call
        return self._ledger.reserve(worst, if_lost=Spend() if local else worst)

    def _try(
        self, checkpoint: str, request: ChatRequest, key: Key | None, timeout_s: float
    ) -> ModelCall:
        limit_s = self._patience.timeout_s
        timeout_s = min(timeout_s, limit_s) if limit_s < math.inf else limit_s
        with self.traffic.turn(self._ledger.check):
            if (pause_s := self.traffic.paused_s) > self._patience.outage_s:
                raise Stopped(f"The provider {_asks_for(pause_s)}.", "outage")
            self._wait(pause_s)
            hold, began = self._reserve(request), self._clock()
            # On a thread of its own, so that it can be walked away from and still be billed.
            reply = in_background(lambda: self._call(hold, checkpoint, request, key, timeout_s))
            try:
                call = wait_for(reply, self._ledger.check, timeout_s + _GRACE_S)
            except (RequestRefused, CoevoError):
                raise
            except Exception as error:
                fault = fault_of(error)
            else:
                self.traffic.answered(self._clock() - began)
                return call
            finally:
                self._ledger.abandon(hold)
        if fault.kind in ("busy", "timeout", "broken"):
            self.traffic.failed(fault)
        raise _Failed(fault)

    def _call(
        self, hold: str, checkpoint: str, request: ChatRequest, key: Key | None, timeout_s: float
    ) -> ModelCall:
        try:
            call = self._provider.complete(checkpoint, request, timeout_s)
        except Exception as error:
            if fault_of(error).kind != "timeout":  # or else it may yet be answered, and charged
                self._ledger.settle(hold, Spend())
            raise
        cost = self._cost(call.prompt_tokens, call.completion_tokens)
        paid, receipts = call.changed(usd=cost.usd), self._ledger.receipts
        self._ledger.settle(hold, cost, lambda: receipts.keep(key, paid) if key else None)
        return paid


def _asks_for(pause_s: float) -> str:
    return f"asks for a wait of {pause_s / 60:.0f} minutes"


def _refusal(fault: Fault) -> Stopped:
    return Stopped(
        f"The provider refused the call ({fault.message}). Check the key, the credit and the "
        "model's name.",
        "refused",
    )
