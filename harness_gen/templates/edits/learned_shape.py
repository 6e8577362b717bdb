"""Constrains the model's reply to the format and vocabulary of the train answers."""

from typing import Any

from .wrapping import Run, held_to, rewriting

PATTERN = ""


def learned_shape(run: Run) -> Run:
    def edited(task: Any, client: Any, tools: Any) -> str:
        with rewriting(lambda request: held_to(request, regex=PATTERN)):
            return run(task, client, tools)

    return edited
