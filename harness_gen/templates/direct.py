"""Answers with an instruction and one call to the model."""

from typing import Any

INSTRUCTION = ""
MAX_TOKENS = 256
SHOW_INPUTS = True


def run(task: Any, client: Any, tools: Any) -> str:
    context = "".join(f"{name}:\n{value}\n\n" for name, value in task.inputs.items() if SHOW_INPUTS)
    messages = [
        {"role": "system", "content": INSTRUCTION},
        {"role": "user", "content": context + task.prompt},
    ]
    reply = client.chat.completions.create(model="policy", messages=messages, max_tokens=MAX_TOKENS)
    return (reply.choices[0].message.content or "").strip()
