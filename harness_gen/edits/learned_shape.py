"""Holds the model to the shape, and the vocabulary, of the train answers."""

from typing import Any

from .wrapping import Request, Run, rewriting

PATTERN = ""


def constrain(request: Request) -> Request:
    if request.get("tools") or request.get("response_format"):
        return request
    extra = (request.get("extra_body") or {}) | {"structured_outputs": {"regex": PATTERN}}
    return request | {"extra_body": extra}


def learned_shape(run: Run) -> Run:
    def edited(task: Any, client: Any, tools: Any) -> str:
        with rewriting(constrain):
            return run(task, client, tools)

    return edited
