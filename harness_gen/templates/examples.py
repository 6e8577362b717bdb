"""Shows the model the solved tasks that are most like this one, the nearest last."""

from typing import Any

INSTRUCTION = ""
MAX_TOKENS = 256
SHOW_INPUTS = True
EXAMPLES = 4


def run(task: Any, client: Any, tools: Any) -> str:
    messages = [{"role": "system", "content": INSTRUCTION}]
    for example in reversed(tools.examples(task.prompt, EXAMPLES)):
        messages.append({"role": "user", "content": example.prompt})
        messages.append({"role": "assistant", "content": example.answer})
    shown = task.inputs if SHOW_INPUTS else {}
    request = "\n\n".join([*(f"{name}:\n{value}" for name, value in shown.items()), task.prompt])
    messages.append({"role": "user", "content": request})
    reply = client.chat.completions.create(model="policy", messages=messages, max_tokens=MAX_TOKENS)
    return (reply.choices[0].message.content or "").strip()
