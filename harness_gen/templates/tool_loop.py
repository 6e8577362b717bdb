"""Lets the model call the suite's tools until it is ready to answer."""

import json
from typing import Any

INSTRUCTION = ""
MAX_TOKENS = 256
SHOW_INPUTS = True
TOOL_ROUNDS = 6


def run(task: Any, client: Any, tools: Any) -> str:
    shown = task.inputs if SHOW_INPUTS else {}
    request = "\n\n".join([*(f"{name}:\n{value}" for name, value in shown.items()), task.prompt])
    messages = [{"role": "system", "content": INSTRUCTION}, {"role": "user", "content": request}]
    for rounds_left in range(TOOL_ROUNDS, -1, -1):
        choice = "auto" if rounds_left else "none"  # In the last round the model has to answer.
        offer = {"tools": tools.schemas, "tool_choice": choice} if tools.schemas else {}
        reply = client.chat.completions.create(
            model="policy", messages=messages, max_tokens=MAX_TOKENS, **offer
        )
        message = reply.choices[0].message
        if not message.tool_calls:
            break
        messages.append(message.model_dump(exclude_none=True))
        for call in message.tool_calls:
            result = json.dumps(tools.call(call.function.name, call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    return (message.content or "").strip()
