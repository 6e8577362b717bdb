"""The one way to a model: it reserves, retries and bills every call."""

import contextlib
import itertools
import math
import random
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from archive.call_cache import Key, next_key
from archive.clock import active_time
from archive.concurrency import POLL_S, CancelToken, in_background, wait_for
from archive.episodes import ModelCall
from archive.errors import BudgetSpent, CoevoError, Stopped
from archive.ledger import Ledger
from archive.records import Spend
from model_ops.gateway.faults import CallFailed, Fault, fault_of
from model_ops.gateway.health import Health
from model_ops.gateway.providers import LocalProvider, Provider
from model_ops.gateway.rate_limiter import RateLimiter
from model_ops.gateway.reserves import Reserves
from model_ops.jobs import ChatRequest
from model_ops.process.worker import RequestRefused, WorkerError

_FIRST_BACKOFF_S, _LONGEST_BACKOFF_S = 0.5, 30.0
_STRIKES = 7  # failures of one request while others are answered
_PROBE_AFTER = 3  # failures
_GRACE_S = 2.0
_PROBE = ChatRequest(messages=[{"role": "user", "content": "Say OK."}], max_tokens=16)
_LONG_PROBE = _PROBE.changed(max_tokens=1024)
_PROBE_TIMEOUT_S, _PROBE_FOR_S = 40.0, 12.0
_REFUSALS = ("account", "too_long", "refused")
_DOUBTFUL = ("refused", "empty", "unusual")  # the request's own result, or the provider's fault
_BAD_REPLIES = ("empty", "unusual", "failed")
# Bad replies are billed, so they are waited out for less time than a provider that is down.
_BAD_REPLY_SHARE, _BAD_REPLY_LEAST_S = 1 / 20, 30.0


class Outage(Exception):
    """This request keeps failing, though the model is up. It says nothing about the harness."""


@dataclass(frozen=True)
class Timeouts:
    timeout_s: float = math.inf  # for one try
    outage_s: float = 600.0

    def outage_for(self, fault: Fault) -> float:
        """Return how long to wait for a provider that fails in this way."""
        if fault.kind not in _BAD_REPLIES:
            return self.outage_s
        return min(self.outage_s, max(_BAD_REPLY_SHARE * self.outage_s, _BAD_REPLY_LEAST_S))


class Gateway:
    def __init__(
        self,
        provider: Provider,
        ledger: Ledger,
        cancel: CancelToken,
        patience: Timeouts | None = None,
        say: Callable[[str], None] = lambda text: None,
        sleep: Callable[[float], None] = time.sleep,
        clock: Callable[[], float] = active_time,
        *,
        name: str = "",
    ) -> None:
        """Set up the calls to one model, which `name` identifies in the run across restarts."""
        self._provider, self._ledger, self._timeouts = provider, ledger, patience or Timeouts()
        self._cancel, self._say, self._sleep, self._clock = cancel, say, sleep, clock
        self.rate_limiter = RateLimiter(clock)
        self._complained_at = -1  # replies
        self._health = Health(self._probe, self._wait)
        local = isinstance(provider, LocalProvider)
        self._reserves = Reserves(ledger, cancel.check, provider, name, local=local)
        self._probe_has_stopped = False  # whether a probe has ended with the finish reason "stop"
        self._own_endings: set[str] = set()  # this server's own words for "stop"

    @property
    def priced(self) -> bool:
        return self._provider.price is not None

    def complete(self, checkpoint: str, request: ChatRequest) -> ModelCall:
        """Raises RequestRefused if the request is at fault, and otherwise Outage or Stopped."""
        key = next_key(checkpoint, request.model_dump())
        if key and (paid_for := self._ledger.call_cache.get(key)):
            return paid_for
        try:
            return self._persist(checkpoint, request, key)
        except WorkerError:
            try:
                return self._persist(checkpoint, request, key)  # the worker is started anew
            except WorkerError as error:
                raise Outage(str(error)) from error

    def probe(self, name: str) -> None:
        """Raise Stopped, and soon, unless the model answers."""
        deadline = self._clock() + _PROBE_FOR_S
        for tries in itertools.count():
            fault = self._probe(name)
            if fault is None or fault.kind in ("busy", "empty"):
                return  # so the address and the key are good
            if fault.kind in _REFUSALS:
                raise _refusal(fault)
            if self._clock() > deadline:
                raise Stopped(f'The model "{name}" cannot be reached: {fault.message}', "outage")
            self._wait(min(_FIRST_BACKOFF_S * 2**tries, 4))

    def _probe(self, checkpoint: str) -> Fault | None:
        """Send a trivial request, and return what went wrong, or None if it was answered."""
        fault = self._send_probe(checkpoint, _PROBE)
        # Some reasoning models refuse, or say nothing, if they have no room to think.
        if fault and fault.kind in ("refused", "empty"):
            with contextlib.suppress(BudgetSpent):
                return self._send_probe(checkpoint, _LONG_PROBE)
        return fault

    def _send_probe(self, checkpoint: str, request: ChatRequest) -> Fault | None:
        try:
            call = self._try(checkpoint, request, None, _PROBE_TIMEOUT_S)
        except CallFailed as failure:
            fault = failure.fault
            if fault.kind != "unusual" or not fault.reply or self._probe_has_stopped:
                return fault
            self._own_endings.add(fault.reply.finish_reason)
        else:
            self._probe_has_stopped |= call.finish_reason == "stop"
        return None

    def _persist(self, checkpoint: str, request: ChatRequest, key: Key | None) -> ModelCall:
        """Return the request's own result.

        A refusal or an empty reply is that only if it comes twice, and the model is seen to be
        up after each. Otherwise a spell that ended just before the probe, or began just after it,
        would be scored as the harness's failure.
        """
        doubted = False
        for _ in range(_STRIKES):
            result = self._outlast_errors(checkpoint, request, key)
            if isinstance(result, ModelCall):
                return result
            was_up = self._wait_until_up(checkpoint)
            if doubted and was_up:
                if result.kind == "refused" or result.reply is None:
                    raise RequestRefused(result.message)
                if key:
                    self._ledger.call_cache.keep(key, result.reply)
                return result.reply
            doubted = was_up
        raise Outage("The provider keeps failing and recovering.")

    def _wait_until_up(self, checkpoint: str) -> bool:
        """Return whether the model was up straight away. Raise Stopped if it does not come up."""
        began, failures = self._clock(), 0
        while fault := self._health.check(checkpoint):
            if fault.kind in _REFUSALS:
                raise _refusal(fault)
            outage_s, failures = self._timeouts.outage_for(fault), failures + 1
            if self._clock() - began > outage_s:
                raise Stopped(
                    f"The provider fails even on a trivial request: {fault.message}", "outage"
                )
            self._back_off(failures, outage_s, fault, down=True)
        return failures == 0

    def _outlast_errors(
        self, checkpoint: str, request: ChatRequest, key: Key | None
    ) -> ModelCall | Fault:
        """Retry through errors that pass. Return the reply, or a fault whose owner is in doubt."""
        rate_limiter, began = self.rate_limiter, self._clock()
        failures = strikes = timeouts = 0
        replies = rate_limiter.replies
        while True:
            try:
                return self._try(
                    checkpoint, request, key, rate_limiter.usual_timeout_s * 2**timeouts
                )
            except CallFailed as failure:
                fault = failure.fault
            if fault.kind in _DOUBTFUL:
                return fault
            if fault.kind == "too_long":
                raise RequestRefused(fault.message)
            if fault.kind == "account":
                raise _refusal(fault)
            failures, timeouts = failures + 1, min(timeouts + (fault.kind == "timeout"), 10)
            pause_s, up = rate_limiter.paused_s, rate_limiter.replies > replies
            outage_s = self._timeouts.outage_s if pause_s else self._timeouts.outage_for(fault)
            overdue = rate_limiter.down_s + pause_s > outage_s
            # With nothing else under way, only a probe tells a bad request from an outage.
            if not up and not pause_s and (failures >= _PROBE_AFTER or overdue):
                up = self._health.check(checkpoint) is None
            if overdue and (pause_s or not up):
                wait = _asks_for(pause_s) if pause_s else "is down"
                raise Stopped(f"The provider {wait}: {fault.message}", "outage")
            strikes += up and fault.kind != "busy"
            if strikes >= _STRIKES or (strikes >= 2 and self._clock() - began > outage_s):
                raise Outage(fault.message)
            if fault.kind == "busy" and up and self._clock() - began > 2 * outage_s:
                raise Outage(fault.message)
            replies = rate_limiter.replies
            self._back_off(failures, outage_s, fault, down=not up)

    def _back_off(self, failures: int, outage_s: float, fault: Fault, *, down: bool) -> None:
        """Wait before the next try, and tell the user once in each outage."""
        if down and failures >= _PROBE_AFTER and self._complained_at < self.rate_limiter.replies:
            self._complained_at = self.rate_limiter.replies
            self._say(f"Waiting up to {outage_s / 60:g} minutes for a model: {fault.message}")
        longest = min(_FIRST_BACKOFF_S * 2 ** min(failures - 1, 10), _LONGEST_BACKOFF_S)
        self._wait(min(longest, outage_s / 10) * random.uniform(0.5, 1))

    def _wait(self, seconds: float) -> None:
        until = self._clock() + seconds
        while (left := until - self._clock()) > 0:
            self._cancel.check()
            self._sleep(min(left, POLL_S))

    def _try(
        self, checkpoint: str, request: ChatRequest, key: Key | None, timeout_s: float
    ) -> ModelCall:
        limit_s = self._timeouts.timeout_s
        timeout_s = min(timeout_s, limit_s) if limit_s < math.inf else limit_s
        probing = request is _PROBE or request is _LONG_PROBE
        with self._reserves.turn(request), self.rate_limiter.turn(self._cancel.check):
            if (pause_s := self.rate_limiter.paused_s) > self._timeouts.outage_s:
                raise Stopped(f"The provider {_asks_for(pause_s)}.", "outage")
            self._wait(pause_s)
            hold = self._reserves.hold(request)
            began, moment = self._clock(), self._health.now()
            # On a thread of its own, so that it can be walked away from and still be billed.
            reply = in_background(lambda: self._call(hold, checkpoint, request, key, timeout_s))
            try:
                call = wait_for(reply, self._cancel.check, timeout_s + _GRACE_S)
            except (RequestRefused, CoevoError):
                raise
            except Exception as error:
                fault = fault_of(error)
            else:
                self.rate_limiter.answered(self._clock() - began)
                self._health.answered(checkpoint, moment)
                if not probing:  # which shows nothing of how long the model thinks on a task
                    self._reserves.count_reply()
                return call
            finally:
                self._ledger.abandon(hold)
        if fault.kind in ("busy", "timeout", "broken", "failed"):
            self.rate_limiter.failed(fault)
        raise CallFailed(fault)

    def _call(
        self, hold: str, checkpoint: str, request: ChatRequest, key: Key | None, timeout_s: float
    ) -> ModelCall:
        try:
            call = self._provider.complete(checkpoint, request, timeout_s)
        except Exception as error:
            fault = fault_of(error)
            if fault.reply is None:
                if fault.kind != "timeout":  # or else it may yet be answered, and charged
                    self._ledger.settle(hold, Spend())
                raise
            if fault.kind != "unusual" or fault.reply.finish_reason not in self._own_endings:
                billed = self._reserves.settle(hold, request, fault.reply, None)
                raise CallFailed(replace(fault, reply=billed)) from error
            call = fault.reply
        return self._reserves.settle(hold, request, call, key)


def _asks_for(pause_s: float) -> str:
    return f"asks for a wait of {pause_s / 60:.0f} minutes"


def _refusal(fault: Fault) -> Stopped:
    return Stopped(
        f"The provider refused the call ({fault.message}). Check the key, the credit, any "
        "spending limit and the model's name.",
        "refused",
    )
