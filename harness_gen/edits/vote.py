"""Answers several times, and keeps the commonest answer."""

from collections import Counter
from typing import Any

from .wrapping import Run, rewriting

VOTES = 3
TEMPERATURE = 0.7


def vote(run: Run) -> Run:
    def edited(task: Any, client: Any, tools: Any) -> str:
        sampling = rewriting(client, lambda request: request | {"temperature": TEMPERATURE})
        # The first answer is the harness's usual one, and it wins a tie.
        answers = [run(task, sampling if number else client, tools) for number in range(VOTES)]
        return Counter(answer.strip() for answer in answers).most_common(1)[0][0]

    return edited
