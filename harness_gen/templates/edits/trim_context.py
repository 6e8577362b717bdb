"""Cuts long context down to the lines that share the most distinctive words with the request."""

import math
import re
from collections import Counter
from typing import Any

from .wrapping import Changed, Run

KEEP = 6


def words(text: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", text.casefold()))


def pieces(text: str) -> list[str]:
    """Split the text into lines, or into sentences if it has few lines."""
    lines = [line for line in text.splitlines() if line.strip()]
    return lines if len(lines) > KEEP else re.split(r"(?<=[.?!])\s+|\n+", text.strip())


def by_relevance(lines: list[str], request: str) -> list[int]:
    """Return the lines' indices, most relevant first. Rarer shared words count for more."""
    asked = words(request)
    shared = [words(line) & asked for line in lines]
    spread = Counter(word for line in shared for word in line)
    weights = [sum(math.log(1 + len(lines) / spread[word]) for word in line) for line in shared]
    return sorted(range(len(lines)), key=lambda at: -weights[at])


def relevant(lines: list[str], request: str) -> list[str]:
    return [lines[at] for at in sorted(by_relevance(lines, request)[:KEEP])]


def trim_context(run: Run) -> Run:
    def edited(task: Any, client: Any, tools: Any) -> str:
        prompt, inputs = task.prompt, dict(task.inputs)
        *passage, last = pieces(prompt)
        if len(passage) > KEEP + 1:  # A long prompt has its request at the start or the end.
            prompt = "\n".join([passage[0], *relevant(passage[1:], f"{passage[0]} {last}"), last])
        for name, value in inputs.items():
            if isinstance(value, str) and len(pieces(value)) > KEEP:
                inputs[name] = "\n".join(relevant(pieces(value), prompt))
        return run(Changed(task, prompt=prompt, inputs=inputs), client, tools)

    return edited
