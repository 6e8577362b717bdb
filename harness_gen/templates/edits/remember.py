"""Stores what the user said in earlier turns, and shows the model what is relevant to this one."""

import re
from typing import Any

from .wording import words
from .wrapping import Request, Run, place_of, rewriting

SHOWN = 1
REPLACES = 0.5  # a statement replaces an entry if it repeats this share of the entry's words
_FORGET = re.compile(r"\b(forget|erase|(not|n't|never) (keep|store|remember))\b", re.IGNORECASE)
_FILLER = words("a an the my i is are was that it to of in on at and please remember note")


def shared(entry: Any, text: str) -> float:
    """Return the share of the memory entry's words that are also in the text."""
    own = words(entry.value) - _FILLER
    return len(own & words(text)) / max(len(own), 1)


def revise(memory: Any, said: str, known: list[Any]) -> None:
    """Update the memory from what the user said.

    A statement is stored, and a request to forget removes an entry. A question or an order about
    something does not replace what is known about it.
    """
    if _FORGET.search(said):
        for entry in known[:1]:
            memory.forget(entry.key)
    elif re.search(r"\b(is|are)\b", said) and "?" not in said:
        replaced = [entry for entry in known[:1] if shared(entry, said) >= REPLACES]
        key = (
            replaced[0].key
            if replaced
            else f"note {max(map(number, memory.read()), default=0) + 1}"
        )
        memory.write(key, said, source="user")


def number(entry: Any) -> int:
    return int(entry.key[5:]) if re.fullmatch(r"note \d+", entry.key) else 0


def remember(run: Run) -> Run:
    def edited(task: Any, client: Any, tools: Any) -> str:
        entries = [entry for entry in reversed(tools.memory.read()) if shared(entry, task.prompt)]
        known = sorted(entries, key=lambda entry: -shared(entry, task.prompt))
        notes = "".join(f"Earlier: {entry.value}\n" for entry in known[:SHOWN])

        def add_notes(request: Request) -> Request:
            messages = list(request["messages"])
            if (at := place_of(task.prompt, messages)) is not None:
                text = messages[at]["content"]
                messages[at] = messages[at] | {
                    "content": notes + text if isinstance(text, str) else text
                }
            return request | {"messages": messages}

        with rewriting(add_notes):
            answer = run(task, client, tools)
        revise(tools.memory, task.prompt, known)
        return answer

    return edited
