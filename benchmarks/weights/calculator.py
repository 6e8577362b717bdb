"""A seed harness for word problems. The model chooses one expression, and code works it out."""

import re
from itertools import combinations

INSTRUCTION = "Write the arithmetic expression that answers the problem."


def expressions(problem):
    """Return the value of each operation on two of the problem's numbers, the larger one first."""
    numbers = sorted(map(float, re.findall(r"\d+(?:\.\d+)?", problem)), reverse=True)
    values = {}
    for a, b in combinations(numbers, 2):
        results = {"+": a + b, "-": a - b, "*": a * b} | ({"/": a / b} if b else {})
        values |= {f"{a:.10g} {sign} {b:.10g}": value for sign, value in results.items()}
    return values or {"0": 0}


def run(task, client, tools):
    values = expressions(task.prompt)
    reply = client.chat.completions.create(
        model="policy",
        messages=[
            {"role": "system", "content": INSTRUCTION},
            {"role": "user", "content": task.prompt},
        ],
        max_tokens=48,
        extra_body={"structured_outputs": {"choice": list(values)}},
    )
    return f"{values.get(reply.choices[0].message.content, 0):.10g}"
