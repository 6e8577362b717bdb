"""Formats a trace of the agents' steps, and asks the model about it."""

from typing import Any

import openai


def _shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most * 2 // 3]} [...] {text[-(most // 3) :]}"


def longest_step(steps: list[dict[str, Any]], characters: int) -> int:
    """Return the length to which the longest steps must be cut for all the steps to fit."""
    for done, length in enumerate(sorted(len(step["text"]) for step in steps)):
        if length > (share := characters // (len(steps) - done)):
            return max(share, 3)
        characters -= length
    return characters + length


def ask(
    client: Any,
    task: Any,
    instruction: str,
    steps: list[Any],
    longest: int,
    ending: str,
    tokens: int,
) -> str:
    """Ask the model about the trace.

    If it refuses the trace as too long, retry with a shorter one.
    """
    heading = f"Question: {_shortened(task.prompt, 4000)}\n"
    if "right_answer" in task.inputs:
        heading += f"The right answer was: {task.inputs['right_answer']}\n"
    while True:
        lines = [f"Step {s['step']}, {s['agent']}: {_shortened(s['text'], longest)}" for s in steps]
        messages = [
            {"role": "system", "content": instruction},
            {"role": "user", "content": "\n".join([heading, *lines, "", ending])},
        ]
        try:
            reply = client.chat.completions.create(
                model="policy", messages=messages, max_tokens=tokens
            )
            return (reply.choices[0].message.content or "").strip()
        except openai.BadRequestError:
            if (longest := min(longest, max(len(s["text"]) for s in steps)) // 2) < 20:
                raise
