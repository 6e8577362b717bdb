"""A seed harness for word problems. The model writes one expression, and code works it out."""

import operator
import re

OPERATIONS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
INSTRUCTION = "Write the arithmetic expression that answers the problem."


def run(task, client, tools):
    numbers = re.findall(r"\d+(?:\.\d+)?", task.prompt) or ["0"]
    number = "(?:" + "|".join(re.escape(text) for text in numbers) + ")"
    reply = client.chat.completions.create(
        model="policy",
        messages=[
            {"role": "system", "content": INSTRUCTION},
            {"role": "user", "content": task.prompt},
        ],
        max_tokens=32,
        extra_body={"structured_outputs": {"regex": f"{number}(?: [-+*/] {number}){{1,2}}"}},
    )
    first, *rest = reply.choices[0].message.content.split()
    value = float(first)
    for sign, operand in zip(rest[::2], rest[1::2], strict=False):  # from left to right
        value = OPERATIONS[sign](value, float(operand))
    return f"{value:.10g}"
