"""Reads the agent and the step that an answer blames, strictly and as the official scorers do."""

import re

from evaluators.thinking import after_thinking

_COLON = r"[*\"' ]{0,6}:"
_NEXT_FIELD = re.compile(
    rf"(?<![^\W_])(?:step|agent|reason)[\w ]{{0,14}}{_COLON}|[\"',]\s*\"\w+\"\s*:", re.IGNORECASE
)
_REMARK = re.compile(r"\s[-\u2013\u2014]\s+(?=[^\W\d])")
_HEDGE = re.compile(r"\((?:or|and|maybe|possibly)\b", re.IGNORECASE)
_WRAPPING = " \t\r*`\"'.,;|{}[]"


def answer_text(agent: str, step: int) -> str:
    return f"Agent Name: {agent}\nStep Number: {step}"


def speaker(name: str) -> str:
    """Return an agent's name without its remark: `Orchestrator (thought)` is `Orchestrator`."""
    return name.partition("(")[0].strip()


def _values(label: str, answer: str) -> set[str]:
    values = set()
    for match in re.finditer(rf"(?<![^\W_]){label}{_COLON}[\s*]{{0,9}}", answer, re.IGNORECASE):
        line = answer[match.end() : match.end() + 300].partition("\n")[0]
        value = _REMARK.split(_NEXT_FIELD.split(line, maxsplit=1)[0], maxsplit=1)[0]
        values.add((value if _HEDGE.search(value) else speaker(value)).strip(_WRAPPING))
    return values - {""}


def _value(answer: str, label: str, short_label: str) -> str | None:
    """Return the label's value, or None if the answer gives none or several.

    The short label is only a fallback, because it also occurs in prose.
    """
    values = _values(label, answer) or _values(short_label, answer)
    return min(values) if len({value.casefold() for value in values}) == 1 else None


def blamed(answer: str) -> tuple[str | None, int | None]:
    """Return the agent and the step that the answer blames, each None if it is unclear."""
    text = after_thinking(answer)
    step = _value(text, "step[ _]number", "step") or ""
    number = re.fullmatch(r"(?:step\s*)?#?([0-9]{1,9})", step, re.IGNORECASE)
    return _value(text, "agent[ _]name", "agent"), int(number[1]) if number else None


def official_hits(answer: str, agent: str, step: int) -> tuple[bool, bool]:
    """Return whether the official scorers would accept the agent, and the step.

    They take the first word after each label, and accept it if it contains the right one.
    """
    name = re.search(r"agent name:\s*(\w+)", answer, re.IGNORECASE)
    number = re.search(r"step number:\s*(\d+)", answer, re.IGNORECASE)
    return (agent in name[1], str(step) in number[1]) if name and number else (False, False)
