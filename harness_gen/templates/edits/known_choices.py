"""Limits the answer to those seen in the train tasks, or in the nearest train tasks."""

import difflib
import re
from typing import Any

from .wrapping import Run, held_to, rewriting

CHOICES: list[str] = []
NEIGHBOURS = 0  # if not zero, the choices are the answers of this many nearest train tasks


def closest(answer: str, choices: list[str]) -> str:
    """Return the choice that the answer names last, or else the most similar one.

    This is needed for providers that ignore the constraint on the reply.
    """
    text = answer.strip().casefold()
    if answer.strip() in choices:
        return answer.strip()
    named = [
        (match.end(), len(choice), choice)
        for choice in choices
        for match in re.finditer(rf"(?<!\w){re.escape(choice.casefold())}(?!\w)", text)
    ]
    if named:
        return max(named)[2]
    return max(choices, key=lambda c: difflib.SequenceMatcher(None, text, c.casefold()).ratio())


def known_choices(run: Run) -> Run:
    def edited(task: Any, client: Any, tools: Any) -> str:
        nearby = tools.examples(task.prompt, NEIGHBOURS) if NEIGHBOURS else []
        choices = list(dict.fromkeys(example.answer for example in nearby)) or CHOICES
        with rewriting(lambda request: held_to(request, choice=choices)):
            return closest(run(task, client, tools), choices)

    return edited
