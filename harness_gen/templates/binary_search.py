"""Asks the model which half of the trace holds the mistake, until one step is left."""

import re
from typing import Any

from .trace_text import ask, longest_step

ROLE = "A team of agents worked on a question and failed. You look for their decisive mistake."
MAX_TOKENS = 256
TRACE_CHARACTERS = 400_000
QUESTION = (
    "Is the decisive mistake in the first half (up to step {step}) or the second half (after it)? "
    "Reply First or Second."
)


def run(task: Any, client: Any, tools: Any) -> str:
    steps = task.inputs["steps"]
    while len(steps) > 1:
        middle = (len(steps) + 1) // 2
        question = QUESTION.format(step=steps[middle - 1]["step"])
        longest = longest_step(steps, TRACE_CHARACTERS)
        reply = ask(client, task, ROLE, steps, longest, question, MAX_TOKENS)
        said = re.findall(r"\b(first|second)\b", reply.rpartition("</think>")[2].lower())
        steps = steps[middle:] if said[:1] == ["second"] else steps[:middle]
    return f"Agent Name: {steps[0]['agent']}\nStep Number: {steps[0]['step']}"
