"""Calls a model, reserving budget for each call, retrying it and billing it."""

import contextlib
import itertools
import logging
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
from model_ops.gateway.parameters import sampled_against_request
from model_ops.gateway.providers import LocalProvider, Provider
from model_ops.gateway.rate_limiter import RateLimiter
from model_ops.gateway.reserves import Reserves
from model_ops.jobs import ChatRequest, RequestRefused
from model_ops.process.worker import WorkerError

logger = logging.getLogger(__name__)

_FIRST_BACKOFF_S, _LONGEST_BACKOFF_S = 0.5, 30.0
_STRIKES = 7  # failures allowed for one request while other requests are answered
_PROBE_AFTER = 3  # failures
_GRACE_S = 2.0
_PROBE = ChatRequest(messages=[{"role": "user", "content": "Say OK."}], max_tokens=16)
_LONG_PROBE = _PROBE.changed(max_tokens=1024)
_PROBE_TIMEOUT_S, _PROBE_FOR_S = 40.0, 12.0
_REFUSALS = ("account", "too_long", "refused")
_AMBIGUOUS = ("refused", "empty", "unusual")  # Either the request or the provider may be at fault.
_BAD_REPLIES = ("empty", "unusual", "failed")
# Bad replies are billed, so they are retried for less time than a provider that is down.
_BAD_REPLY_SHARE, _BAD_REPLY_LEAST_S = 1 / 20, 30.0

# A provider's own message may quote the prompt, so the log names a failed call's cause like this.
_CAUSES = {
    "refused": "the provider refused the request",
    "empty": "the reply was empty",
    "unusual": "the reply had an unknown finish reason",
    "failed": "the reply reported an error",
    "busy": "the provider is rate-limiting or overloaded",
    "timeout": "the call timed out",
    "broken": "the server or the connection failed",
}


class Outage(Exception):
    """Signals that one request keeps failing while the model is up. The harness is not at fault."""


@dataclass(frozen=True)
class Timeouts:
    """Holds how long to wait for one try, and for an outage to end."""

    timeout_s: float = math.inf  # for one try
    outage_s: float = 600.0

    def outage_for(self, fault: Fault) -> float:
        """Return how long to wait for a provider that fails in this way."""
        if fault.kind not in _BAD_REPLIES:
            return self.outage_s
        return min(self.outage_s, max(_BAD_REPLY_SHARE * self.outage_s, _BAD_REPLY_LEAST_S))


class Gateway:
    """Makes all the calls to one model, and keeps provider failures from being scored."""

    def __init__(
        self,
        provider: Provider,
        ledger: Ledger,
        cancel: CancelToken,
        timeouts: Timeouts | None = None,
        say: Callable[[str], None] = lambda text: None,
        sleep: Callable[[float], None] = time.sleep,
        clock: Callable[[], float] = active_time,
        *,
        name: str = "",
    ) -> None:
        """Set up the calls to one model, which `name` identifies in the run across restarts."""
        self._provider, self._ledger, self._timeouts = provider, ledger, timeouts or Timeouts()
        self._label = name or "the model"
        self._cancel, self._say, self._sleep, self._clock = cancel, say, sleep, clock
        self.rate_limiter = RateLimiter(clock)
        self._warned_at = -1  # the number of replies so far when the user was last warned
        self._health = Health(self._probe, self._wait)
        local = isinstance(provider, LocalProvider)
        self._reserves = Reserves(ledger, cancel.check, provider, name, local=local)
        self._probe_has_stopped = False  # whether a probe has ended with the finish reason "stop"
        self._own_endings: set[str] = set()  # finish reasons that this server uses to mean "stop"
        self._told: set[str] = set()  # the topics on which the user has been warned

    @property
    def priced(self) -> bool:
        return self._provider.price is not None

    def cost_of(self, prompt_tokens: int, completion_tokens: int) -> Spend:
        """Return what a call of this size costs. Its dollars are zero if the price is unknown."""
        price = self._provider.price
        usd = price.of(prompt_tokens, completion_tokens) if price else 0.0
        return Spend(tokens=prompt_tokens + completion_tokens, usd=usd)

    def complete(self, checkpoint: str, request: ChatRequest) -> ModelCall:
        """Return the model's reply, from the call cache if it was already paid for.

        Raise RequestRefused if the request is at fault, and otherwise Outage or Stopped.
        """
        key = next_key(checkpoint, request.model_dump())
        if key and (cached := self._ledger.call_cache.get(key)):
            return cached
        try:
            return self._complete_with_retries(checkpoint, request, key)
        except WorkerError:
            logger.info("Retrying a call to %s, because its worker failed.", self._label)
            try:
                # This restarts a worker that has died.
                return self._complete_with_retries(checkpoint, request, key)
            except WorkerError as error:
                raise self._give_up(str(error)) from error

    def probe(self, name: str) -> None:
        """Check that the model answers, and raise Stopped within seconds if it does not."""
        deadline = self._clock() + _PROBE_FOR_S
        for tries in itertools.count():
            fault = self._probe(name)
            if fault is None or fault.kind in ("busy", "empty"):
                return  # The address and the key are good.
            if fault.kind in _REFUSALS:
                raise _refusal(fault)
            if self._clock() > deadline:
                raise self._outage(
                    f'The model "{name}" cannot be reached: {fault.message}', fault.kind
                )
            self._wait(min(_FIRST_BACKOFF_S * 2**tries, 4))

    def _probe(self, checkpoint: str) -> Fault | None:
        """Send a trivial request, and return what went wrong, or None if it was answered."""
        fault = self._send_probe(checkpoint, _PROBE)
        # Some reasoning models refuse, or say nothing, if they have no room to think.
        if fault and fault.kind in ("refused", "empty"):
            with contextlib.suppress(BudgetSpent):
                fault = self._send_probe(checkpoint, _LONG_PROBE)
        if fault:
            logger.info("A probe of %s failed (%s): %s", self._label, fault.kind, fault.message)
        else:
            logger.debug("A probe of %s was answered.", self._label)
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

    def _complete_with_retries(
        self, checkpoint: str, request: ChatRequest, key: Key | None
    ) -> ModelCall:
        """Return the request's own result, as opposed to a failure of the provider.

        A refusal or an empty reply counts as the request's own only if it comes twice, and the
        model is seen to be up after each. Otherwise an outage that ended just before the probe, or
        began just after it, would be scored as the harness's failure.
        """
        failed_while_up = False
        for _ in range(_STRIKES):
            result = self._retry_transient_errors(checkpoint, request, key)
            if isinstance(result, ModelCall):
                return result
            was_up = self._wait_until_up(checkpoint)
            if failed_while_up and was_up:
                if result.kind == "refused" or result.reply is None:
                    raise RequestRefused(result.message)
                if key:
                    self._ledger.call_cache.keep(key, result.reply)
                return result.reply
            failed_while_up = was_up
            # A harness can cause this in every episode, so it is not logged at INFO.
            logger.debug("Retrying a call to %s, because %s.", self._label, _CAUSES[result.kind])
        raise self._give_up("The provider keeps failing and recovering.")

    def _wait_until_up(self, checkpoint: str) -> bool:
        """Return whether the model was up straight away. Raise Stopped if it does not come up."""
        began, failures = self._clock(), 0
        while fault := self._health.check(checkpoint):
            if fault.kind in _REFUSALS:
                raise _refusal(fault)
            outage_s, failures = self._timeouts.outage_for(fault), failures + 1
            if self._clock() - began > outage_s:
                raise self._outage(
                    f"The provider fails even on a trivial request: {fault.message}", fault.kind
                )
            self._back_off(failures, outage_s, fault, down=True)
        return failures == 0

    def _retry_transient_errors(
        self, checkpoint: str, request: ChatRequest, key: Key | None
    ) -> ModelCall | Fault:
        """Retry through transient errors. Return the reply, or a fault whose cause is ambiguous."""
        rate_limiter, began = self.rate_limiter, self._clock()
        failures = strikes = timed_out = 0
        replies = rate_limiter.replies
        while True:
            try:
                return self._try(
                    checkpoint, request, key, rate_limiter.usual_timeout_s * 2**timed_out
                )
            except CallFailed as failure:
                fault = failure.fault
            if fault.kind in _AMBIGUOUS:
                return fault
            if fault.tell_user:
                self._tell_once(fault.kind, fault.message)
            if fault.kind == "too_long":
                raise RequestRefused(fault.message)
            if fault.kind == "account":
                raise _refusal(fault)
            failures, timed_out = failures + 1, min(timed_out + (fault.kind == "timeout"), 10)
            pause_s, up = rate_limiter.paused_s, rate_limiter.replies > replies
            outage_s = self._timeouts.outage_s if pause_s else self._timeouts.outage_for(fault)
            overdue = rate_limiter.down_s + pause_s > outage_s
            # With no other call answered, only a probe can tell a bad request from an outage.
            if not up and not pause_s and (failures >= _PROBE_AFTER or overdue or fault.is_final):
                up = self._health.check(checkpoint) is None
            if overdue and (pause_s or not up):
                wait = _asks_for(pause_s) if pause_s else "is down"
                raise self._outage(f"The provider {wait}: {fault.message}", fault.kind)
            if up and fault.is_final and not pause_s:
                raise self._give_up(fault.message)
            strikes += up and fault.kind != "busy"
            if strikes >= _STRIKES or (strikes >= 2 and self._clock() - began > outage_s):
                raise self._give_up(fault.message)
            if fault.kind == "busy" and up and self._clock() - began > 2 * outage_s:
                raise self._give_up(fault.message)
            replies = rate_limiter.replies
            logger.log(
                logging.INFO if failures == 1 else logging.DEBUG,
                "Retrying a call to %s, because %s (failure %d).",
                self._label,
                _CAUSES[fault.kind],
                failures,
            )
            self._back_off(failures, outage_s, fault, down=not up)

    def _tell_once(self, topic: str, message: str) -> None:
        if topic not in self._told:
            self._told.add(topic)
            self._say(f"Warning for {self._label}: {message}")

    def _give_up(self, message: str) -> Outage:
        """Log that one call is abandoned, and return the error to raise."""
        logger.info("Gave up on a call to %s, which kept failing.", self._label)
        return Outage(message)

    def _outage(self, message: str, kind: str) -> Stopped:
        """Log that an outage has lasted too long, and return the error to raise."""
        logger.info("Stopped waiting for an outage of %s to end (%s).", self._label, kind)
        return Stopped(message, "outage")

    def _back_off(self, failures: int, outage_s: float, fault: Fault, *, down: bool) -> None:
        """Wait before the next try, and tell the user once in each outage."""
        if down and failures >= _PROBE_AFTER and self._warned_at < self.rate_limiter.replies:
            self._warned_at = self.rate_limiter.replies
            logger.info(
                "Outage of %s (%s): waiting up to %g minutes.",
                self._label,
                fault.kind,
                outage_s / 60,
            )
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
        with self._reserves.slot(request), self.rate_limiter.slot(self._cancel.check):
            if (pause_s := self.rate_limiter.paused_s) > self._timeouts.outage_s:
                raise self._outage(f"The provider {_asks_for(pause_s)}.", "busy")
            self._wait(pause_s)
            hold = self._reserves.hold(request)
            began, moment = self._clock(), self._health.now()
            # The call has its own thread, so that it can be abandoned and still be billed.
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
                if not probing:  # A probe does not show how long the model thinks on a task.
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
                # A call that timed out may still be answered and charged.
                if fault.kind != "timeout":
                    self._ledger.settle(hold, Spend())
                raise
            if fault.kind != "unusual" or fault.reply.finish_reason not in self._own_endings:
                billed = self._reserves.settle(hold, request, fault.reply, None)
                raise CallFailed(replace(fault, reply=billed)) from error
            call = fault.reply
        if sampled_against_request(request, call):
            self._tell_once("temperature", "It ignores temperature=0, so its replies are sampled.")
        return self._reserves.settle(hold, request, call, key)


def _asks_for(pause_s: float) -> str:
    return f"asks for a wait of {pause_s / 60:.0f} minutes"


def _refusal(fault: Fault) -> Stopped:
    return Stopped(
        f"The provider refused the call ({fault.message}). Check the key, the credit, any "
        "spending limit and the model's name.",
        "refused",
    )
