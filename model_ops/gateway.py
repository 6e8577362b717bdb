"""The one way to a model: it reserves, retries and bills every call."""

import json
import os
import re
import time
from collections.abc import Callable

from archive.episodes import ModelCall
from archive.errors import CoevoError, Stopped
from archive.ledger import Ledger
from archive.records import Spend
from model_ops.jobs import ChatRequest
from model_ops.providers import Provider
from model_ops.worker import RequestRefused, WorkerError

_BACKOFF_S = (1, 2, 4, 8, 15, 30)
_WORKER_TRIES = 2
_TIMEOUT = 408
_REQUEST_FAULTS = (400, 413, 422)
_ACCOUNT_FAULTS = (401, 402, 403, 404)
# Some providers report these with the status of a bad request, which would score zero.
_UNPAID = re.compile(r"credit balance|API.key.(not valid|invalid|expired)", re.IGNORECASE)


class Outage(Exception):
    """The model could not be reached, after retries. It says nothing about the harness."""


def without_keys(text: str) -> str:
    """Providers quote keys in their errors, and errors are stored."""
    for name, value in os.environ.items():
        if len(value) >= 8 and re.search("KEY|TOKEN|SECRET|PASSWORD", name):
            text = text.replace(value, f"<{name}>")
    return text


class Gateway:
    def __init__(
        self,
        provider: Provider,
        ledger: Ledger,
        sleep: Callable[[float], None] = time.sleep,
        most_timeouts: int | None = None,
    ) -> None:
        self._provider, self._ledger, self._sleep = provider, ledger, sleep
        self._most_timeouts = most_timeouts

    @property
    def priced(self) -> bool:
        return self._provider.price is not None

    def complete(self, checkpoint: str, request: ChatRequest) -> ModelCall:
        """Raises RequestRefused if the request is at fault, and otherwise Outage or Stopped."""
        # A token is at least a byte, so this is an upper bound whatever the tokenizer.
        prompt_bound = len(json.dumps([request.messages, request.tools]).encode()) + 64
        with self._ledger.reserve(self._cost(prompt_bound, request.max_tokens or 0)):
            call = self._with_retries(checkpoint, request)
            cost = self._cost(call.prompt_tokens, call.completion_tokens)
            self._ledger.charge(cost)
        return call.changed(usd=cost.usd)

    def _cost(self, prompt_tokens: int, completion_tokens: int) -> Spend:
        price = self._provider.price
        usd = price.of(prompt_tokens, completion_tokens) if price else 0.0
        return Spend(tokens=prompt_tokens + completion_tokens, usd=usd)

    def _with_retries(self, checkpoint: str, request: ChatRequest) -> ModelCall:
        tries = timeouts = 0
        while True:
            try:
                return self._provider.complete(checkpoint, request)
            except WorkerError as error:
                if tries + 1 >= _WORKER_TRIES:
                    raise Outage(str(error)) from error
            except (RequestRefused, CoevoError):
                raise
            except Exception as error:  # LiteLLM gives every provider's errors a status code
                status = getattr(error, "status_code", None)
                message = without_keys(str(error))[:500]
                if status in _ACCOUNT_FAULTS or _UNPAID.search(message):
                    raise Stopped(
                        f"The provider refused the call ({message}). Check the key, the credit and "
                        "the model's name."
                    ) from None
                if status in _REQUEST_FAULTS:
                    raise RequestRefused(message) from None
                timeouts += status == _TIMEOUT
                if tries >= len(_BACKOFF_S) or timeouts == self._most_timeouts:
                    raise Outage(message) from None
            self._sleep(_BACKOFF_S[tries])
            self._ledger.require(Spend())
            tries += 1
