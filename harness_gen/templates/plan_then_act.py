"""Has the model write a short plan, then carry it out, with the suite's tools if it has any."""

import json
from typing import Any

INSTRUCTION = ""
MAX_TOKENS = 256
SHOW_INPUTS = True
PLAN = "Do not answer yet. List the few steps that will lead to the answer."
ACT = "Now carry out those steps. Your final reply is the answer alone, in the form asked for."
PLAN_TOKENS = 200
TOOL_ROUNDS = 6


def run(task: Any, client: Any, tools: Any) -> str:
    def say(most_tokens: int, tool_choice: str) -> Any:
        offer = {"tools": tools.schemas, "tool_choice": tool_choice} if tools.schemas else {}
        reply = client.chat.completions.create(
            model="policy", messages=messages, max_tokens=most_tokens, **offer
        )
        messages.append(reply.choices[0].message.model_dump(exclude_none=True))
        return reply.choices[0].message

    context = [f"{name}:\n{value}" for name, value in task.inputs.items() if SHOW_INPUTS]
    messages = [
        {"role": "system", "content": INSTRUCTION},
        {"role": "user", "content": "\n\n".join([*context, task.prompt, PLAN])},
    ]
    say(max(PLAN_TOKENS, MAX_TOKENS), "none")
    messages.append({"role": "user", "content": ACT})
    for _ in range(TOOL_ROUNDS):
        message = say(MAX_TOKENS, "auto")
        if not message.tool_calls:
            return (message.content or "").strip()
        for call in message.tool_calls:
            result = tools.call(call.function.name, call.function.arguments)
            messages.append(
                {"role": "tool", "tool_call_id": call.id, "content": json.dumps(result)}
            )
    return (say(MAX_TOKENS, "none").content or "").strip()
