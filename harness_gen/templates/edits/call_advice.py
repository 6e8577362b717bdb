"""Adds a line of advice on calling functions, after the request, where a small model heeds it."""

from typing import Any

from .wrapping import Run, rewriting, with_prompt

ADVICE = ""


def call_advice(run: Run) -> Run:
    def edited(task: Any, client: Any, tools: Any) -> str:
        if not task.prompt or not ADVICE:
            return run(task, client, tools)
        advised = f"{task.prompt}\n\n{ADVICE}"
        with rewriting(lambda request: with_prompt(request, task.prompt, advised)):
            return run(task, client, tools)

    return edited
