"""Shows the model one more step at a time, and blames the first step that it finds wrong."""

import re
from typing import Any

from .trace_text import ask, longest_step

ROLE = "A team of agents worked on a question and failed. You check their steps, one at a time."
MAX_TOKENS = 256
TRACE_CHARACTERS = 400_000
QUESTION = "Does step {step} hold a mistake that could make the team fail? Reply Yes or No."


def run(task: Any, client: Any, tools: Any) -> str:
    steps = task.inputs["steps"]
    longest = longest_step(steps, TRACE_CHARACTERS)
    for seen, step in enumerate(steps, start=1):
        question = QUESTION.format(step=step["step"])
        reply = ask(client, task, ROLE, steps[:seen], longest, question, MAX_TOKENS)
        if re.findall(r"\b(yes|no)\b", reply.rpartition("</think>")[2].lower())[:1] == ["yes"]:
            break
    return f"Agent Name: {step['agent']}\nStep Number: {step['step']}"
