"""Sends one episode's model calls to the policy, or to the pinned model that each names."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, Protocol

from archive.episodes import Blocked, Denied, ModelCall, PinnedCall, Step
from archive.records import ReasoningState
from evaluators.episodes.limits import Limits
from evaluators.episodes.requests import (
    UnknownField,
    UnsupportedValue,
    read_embedding_request,
    read_request,
)
from evaluators.episodes.script import Script, prompt_id
from evaluators.runtime.proxies import completion
from evaluators.runtime.seeds import call_seed
from model_ops.gateway.reasoning import with_reasoning
from model_ops.jobs import ChatRequest, FieldRefused, RequestRefused

_DENIALS: dict[type[RequestRefused], Denied] = {
    UnknownField: "field",
    UnsupportedValue: "feature",
    FieldRefused: "unhonoured_field",
}


class Model(Protocol):
    """Answers model calls. A campaign uses a gateway, and an export its own client."""

    def complete(self, checkpoint: str, request: ChatRequest) -> ModelCall: ...


class PinnedModel(NamedTuple):
    """Holds both ways to call a model in [models], since the campaign does not say which it is."""

    chat: Model
    embeddings: Model


class Answered(NamedTuple):
    steps: list[Step]  # for the transcript
    reply: Any  # for the harness


def _denied(what: Denied, target: str, message: str) -> Answered:
    return Answered([Blocked(what=what, target=target[:200])], {"error": {"message": message}})


def _refused(error: RequestRefused, steps: list[Step]) -> Answered:
    """Record a block too, unless the refusal is one that the agent would also meet outside."""
    if isinstance(error, UnknownField | UnsupportedValue | FieldRefused):
        steps = [*steps, Blocked(what=_DENIALS[type(error)], target=error.field[:200])]
    return Answered(steps, {"error": {"message": str(error)}})


def choices_in(body: dict[str, Any]) -> int:
    """Return how many replies the request asks for. Each is a call of its own."""
    count = body.get("n")
    return count if isinstance(count, int) and count > 0 else 1


def _name_in(body: dict[str, Any]) -> str | None:
    return str(body["model"])[:200] if body.get("model") else None


@dataclass
class ModelCalls:
    """Only the policy's calls get the engine's temperature, its random seeds and a script."""

    policy: Model
    checkpoint: str
    pinned: Mapping[str, PinnedModel]
    limits: Limits
    seed: int
    is_local: bool  # A hosted model gets a random seed only if the harness gives one.
    temperature: float | None = None
    script: Script | None = None
    _policy_calls: int = field(default=0, init=False)
    _repeats: dict[str, Iterator[int]] = field(default_factory=dict, init=False)  # by prompt
    # These are by the pinned model's name, and the policy's are under None.
    _states: dict[str | None, list[ReasoningState]] = field(default_factory=dict, init=False)

    def chat(self, body: dict[str, Any]) -> Callable[[], Answered]:
        """Number the request's calls in the order of asking, and return the work of making them."""
        name = _name_in(body)
        if name in self.pinned:
            return partial(self._complete, body, [None] * choices_in(body))
        if not self.limits.may_be_the_policy(name):
            return partial(_denied, "model", str(name), f"The campaign has no model {name}.")
        first = self._policy_calls
        self._policy_calls += choices_in(body)
        return partial(self._complete, body, [*range(first, self._policy_calls)])

    def embeddings(self, body: dict[str, Any]) -> Answered:
        name = str(_name_in(body))
        if name not in self.pinned:
            return _denied("embedder", name, f"The campaign has no embedding model {name}.")
        try:
            request = read_embedding_request(self._kept(body), self.limits.allow_fields)
            call = self.pinned[name].embeddings.complete(name, request)
        except RequestRefused as error:
            failed = ModelCall(request={"messages": []}, error=str(error))
            return _refused(error, [PinnedCall(model=name, call=failed, embeds=True)])
        step = PinnedCall(model=name, call=call.changed(vectors=None), embeds=True)
        return Answered([step], {"vectors": call.vectors, "tokens": call.prompt_tokens})

    def _kept(self, body: dict[str, Any]) -> dict[str, Any]:
        """Leave out the fields that the user has said the agent can do without."""
        return {key: value for key, value in body.items() if key not in self.limits.ignore_blocked}

    def _complete(self, body: dict[str, Any], numbers: list[int | None]) -> Answered:
        """Make a call for each number, which is None for a pinned model."""
        name, calls, request = _name_in(body), [], None
        is_hosted = numbers[0] is None or not self.is_local

        def as_step(call: ModelCall) -> Step:
            if numbers[0] is None:
                return PinnedCall(model=str(name), call=call)
            return call.changed(asked_for=name)

        try:
            asked = read_request(self._kept(body), self.limits.allow_fields)
            request = asked.changed(
                max_tokens=self.limits.reply_tokens(asked.max_tokens, is_hosted)
            )
            for number in numbers:
                if number is None:
                    calls.append(self._ask(str(name), request))
                else:
                    calls.append(self._ask_the_policy(request, number))
        except RequestRefused as error:
            sent = {"messages": request.messages if request else []}
            calls.append(ModelCall(request=sent, error=str(error)))
            return _refused(error, [*map(as_step, calls)])
        steps = [*map(as_step, calls)]
        if is_hosted and self.limits.own_token_limits and asked.max_tokens != request.max_tokens:
            cut = (call for call in calls if call.finish_reason == "length")
            if any(call.completion_tokens >= (request.max_tokens or 0) for call in cut):
                steps.append(Blocked(what="reply_length", target=str(request.max_tokens)))
        return Answered(steps, completion([dict(call) for call in calls]))

    def _ask_the_policy(self, request: ChatRequest, number: int) -> ModelCall:
        if self.temperature is not None:
            request = request.changed(temperature=self.temperature)
        prompt = prompt_id(request.messages)
        repeat = next(self._repeats.setdefault(prompt, itertools.count()))
        if self.is_local:
            request = request.changed(seed=call_seed(self.seed, prompt, repeat, request.seed))
        if self.script and (reply := self.script.reply(number, prompt, repeat)):
            return reply.to(request)
        return self._ask(None, request)

    def _ask(self, pinned: str | None, request: ChatRequest) -> ModelCall:
        """Call a pinned model or the policy, with the reasoning state of its earlier replies.

        The record has the messages as the harness sent them, and none of that state.
        """
        model = self.policy if pinned is None else self.pinned[pinned].chat
        states = self._states.setdefault(pinned, [])
        call = model.complete(pinned or self.checkpoint, with_reasoning(request, states.copy()))
        if call.reasoning_state:
            states.append(call.reasoning_state)
        recorded = call.request | {"messages": request.messages}
        return call.changed(request=recorded, reasoning_state=None)
