"""Cuts the fixed start of the prompt down to one sentence.

A trained model needs neither worked examples nor a long instruction, and each costs time in every
row that it is trained on.
"""

from typing import Any

from .wrapping import Request, Run, place_of, rewriting

OPENING = ""  # how the first message starts; requests that start otherwise are left alone
FIXED_MESSAGES = 0  # the number of leading messages that are the same for every task


def shortened(request: Request, prompt: str) -> Request:
    messages = list(request["messages"])
    asked_at = place_of(prompt, messages)
    if asked_at is None or asked_at < FIXED_MESSAGES:
        return request
    first = messages[0]
    if not isinstance(first, dict) or not str(first.get("content")).startswith(OPENING):
        return request
    instruction = [first | {"content": OPENING}] if first["role"] != "user" else []
    return request | {"messages": instruction + messages[FIXED_MESSAGES:]}


def short_prompt(run: Run) -> Run:
    def edited(task: Any, client: Any, tools: Any) -> str:
        with rewriting(lambda request: shortened(request, task.prompt)):
            return run(task, client, tools)

    return edited
