"""Answers several times, and returns the majority answer."""

from collections import Counter
from typing import Any

from .wrapping import Run, rewriting

VOTES = 3
TEMPERATURE = 0.7


def vote(run: Run) -> Run:
    def edited(task: Any, client: Any, tools: Any) -> str:
        answers = [run(task, client, tools)]  # the harness's usual answer, which wins a tie
        with rewriting(lambda request: request | {"temperature": TEMPERATURE}):
            answers += [run(task, client, tools) for _ in range(VOTES - 1)]
        return Counter(answer.strip() for answer in answers).most_common(1)[0][0]

    return edited
