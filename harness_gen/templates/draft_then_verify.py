"""Has the model draft an answer, look for a mistake in it, and rewrite it if there is one."""

from typing import Any

INSTRUCTION = ""
MAX_TOKENS = 256
SHOW_INPUTS = True
VERIFY = "Check that answer against the request. Reply CORRECT, or WRONG and what the mistake is."
REWRITE = "Give the corrected answer alone, in the form asked for."


def run(task: Any, client: Any, tools: Any) -> str:
    messages = [{"role": "system", "content": INSTRUCTION}]

    def ask(text: str) -> str:
        messages.append({"role": "user", "content": text})
        reply = client.chat.completions.create(
            model="policy", messages=messages, max_tokens=MAX_TOKENS
        )
        messages.append({"role": "assistant", "content": reply.choices[0].message.content or ""})
        return messages[-1]["content"].strip()

    context = [f"{name}:\n{value}" for name, value in task.inputs.items() if SHOW_INPUTS]
    draft = ask("\n\n".join([*context, task.prompt]))
    return ask(REWRITE) if "WRONG" in ask(VERIFY) else draft
