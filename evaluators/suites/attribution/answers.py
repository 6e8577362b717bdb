"""Reads the agent and the step that an answer blames, strictly and as the official scorers do."""

import re

_AGENT = re.compile(r"(?<![^\W_])agent(?:[ _]name)?[*\"' ]{0,6}:(.*)", re.IGNORECASE)
_STEP = re.compile(r"(?<![^\W_])step(?:[ _]number)?[*\"' ]{0,6}:(.*)", re.IGNORECASE)
_NEXT_FIELD = re.compile(r"(?<![^\W_])(?:step|agent|reason)[\w ]{0,14}[*\"' ]{0,6}:", re.IGNORECASE)
_WRAPPING = " \t\r*`\"'.,;{}[]"


def answer_text(agent: str, step: int) -> str:
    return f"Agent Name: {agent}\nStep Number: {step}"


def speaker(name: str) -> str:
    """`Orchestrator (thought)` is the Orchestrator."""
    return name.partition("(")[0].strip()


def _value(field: re.Pattern[str], answer: str) -> str | None:
    """None if the answer gives the field no value, or more than one."""
    values, at = {}, 0
    while found := field.search(answer, at):
        value = speaker(_NEXT_FIELD.split(found[1][:300], maxsplit=1)[0]).strip(_WRAPPING)
        values[value.casefold()], at = value, found.start(1)
        if len(values) > 2:
            break
    values.pop("", None)
    return next(iter(values.values())) if len(values) == 1 else None


def blamed(answer: str) -> tuple[str | None, int | None]:
    text = answer.rpartition("</think>")[2].partition("<think>")[0]
    text = re.sub(
        r"(?ims)^\W{0,6}reason for mistake\W{0,4}:.*?(?=^\W{0,6}(?:agent|step)\W?n|\Z)", "", text
    )
    step = re.fullmatch(r"(?:step\s*)?#?([0-9]{1,9})", _value(_STEP, text) or "", re.IGNORECASE)
    return _value(_AGENT, text), int(step[1]) if step else None


def official_hits(answer: str, agent: str, step: int) -> tuple[bool, bool]:
    """They take the first word after each label, and are content if it contains the right one."""
    name = re.search(r"agent name:\s*(\w+)", answer, re.IGNORECASE)
    number = re.search(r"step number:\s*(\d+)", answer, re.IGNORECASE)
    return (agent in name[1], str(step) in number[1]) if name and number else (False, False)
