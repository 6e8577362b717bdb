"""Shows the model the whole trace, and asks for the agent and the step."""

from typing import Any

from .trace_text import ask, longest_step

INSTRUCTION = ""
MAX_TOKENS = 256
TRACE_CHARACTERS = 400_000
QUESTION = "Which agent made the decisive mistake, and at which step?\nAgent Name:\nStep Number:"


def run(task: Any, client: Any, tools: Any) -> str:
    steps = task.inputs["steps"]
    longest = longest_step(steps, TRACE_CHARACTERS)
    return ask(client, task, INSTRUCTION, steps, longest, QUESTION, MAX_TOKENS)
