"""Has a model write a variation of a train task."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from random import Random
from typing import Any

from archive.episodes import Action, Task
from archive.errors import AttemptFailed, InputError
from evaluators.data.task_fields import read_task
from harness_gen.replies.editing import last_object, visible_reply
from model_ops.gateway.gateway import Gateway
from model_ops.jobs import ChatRequest, RequestRefused

_WRITTEN = {"prompt", "later_turns", "inputs", "answer", "private", "solution"}
_REQUEST = """\
An agent is told: {instruction}
{scoring}

It failed the task below. Write a new task that needs the same skill, with another request and other
details. Reply with one JSON object. Give only the keys that change, and of `inputs` and `private`
only the entries that change. What you leave out stays as it is. Whatever the task is checked
against (its `answer`, or the goals in `private`) has to match the new request exactly, and a
`solution` has to carry it out.

{task}"""
_CALLS = '\nReply with the tool calls: {"solution": [{"name": ..., "arguments": {...}, "turn": 0}]}'


@dataclass(frozen=True)
class TaskWriter:
    model: str
    gateway: Gateway
    max_tokens: int
    instruction: str
    scoring: str

    def _ask(self, request: ChatRequest) -> str:
        try:
            call = self.gateway.complete(self.model, request.changed(max_tokens=self.max_tokens))
            return visible_reply(call.text, call.finish_reason)
        except (RequestRefused, AttemptFailed):
            return ""

    def write(self, like: Task, random: Random) -> Task | None:
        """Return a variation in the original's group, or None if the reply is not a task."""
        shown = like.model_dump(include=_WRITTEN, exclude_defaults=True)
        text = _REQUEST.format(
            instruction=self.instruction,
            scoring=self.scoring,
            task=json.dumps(shown, ensure_ascii=False),
        )
        messages = [{"role": "user", "content": text}]
        reply = self._ask(
            ChatRequest(messages=messages, temperature=1, seed=random.getrandbits(31))
        )
        try:
            written = {k: value for k, value in last_object(reply).items() if k in _WRITTEN}
            for key in written.keys() & {"inputs", "private"}:
                written[key] = shown.get(key, {}) | written[key]
            return read_task("", shown | written | {"group": like.group, "subset": like.subset})
        except (ValueError, TypeError, InputError):
            return None

    def _follow(self, example: tuple[str, str] | None, asked: str) -> str:
        turns = [self.instruction, *(example or ()), asked]
        roles = ["system", "user", "assistant", "user"] if example else ["system", "user"]
        messages = [{"role": r, "content": text} for r, text in zip(roles, turns, strict=True)]
        return self._ask(ChatRequest(messages=messages, temperature=0)).strip()

    def answer(self, task: Task, like: Task) -> str:
        """Answer the new task without seeing its reference. The original shows only the form."""

        def asked(one: Task) -> str:
            return "\n\n".join([*(f"{k}:\n{value}" for k, value in one.inputs.items()), one.text])

        return self._follow((asked(like), like.answer) if like.answer else None, asked(task))

    def act(self, task: Task, like: Task, world: Callable[[Task], Any]) -> Task:
        """Return the task with a solution written from its requests and its state alone."""

        def asked(one: Task) -> str:
            return json.dumps({"state": world(one), "requests": one.requests}) + _CALLS

        shown = like.model_dump_json(include={"solution"})
        reply = self._follow((asked(like), shown) if like.solution else None, asked(task))
        try:
            actions = [Action.model_validate(one) for one in last_object(reply)["solution"]]
        except (ValueError, TypeError, KeyError):
            actions = []
        return task.changed(solution=actions)
