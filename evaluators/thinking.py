"""Removes a reasoning model's thinking from its answer."""

import re

_TAGS = "think|thinking|thought|reasoning|seed:think"
# Each family's opening and closing marks. A server that drops special tokens leaves the last pair.
_MARKS = (
    (rf"(?i:<(?:{_TAGS})>)", rf"(?i:</(?:{_TAGS})>)"),
    (r"\[THINK\]", r"\[/THINK\]"),  # Magistral
    ("◁think▷", "◁/think▷"),  # Kimi
    (r"<\|channel>thought", r"<channel\|>"),  # Gemma
    (r"<\|START_THINKING\|>", r"<\|END_THINKING\|>"),  # Command
    (r"<\|begin_of_thought\|>", r"<\|end_of_thought\|>"),  # OpenThinker
    (r"<\|channel\|>analysis", r"<\|channel\|>final<\|message\|>"),  # gpt-oss
    (r"\Aanalysis(?=[A-Z]\w* )", "assistantfinal"),
)
_OPENING, _CLOSING = (re.compile("|".join(marks)) for marks in zip(*_MARKS, strict=True))


def starts_with_thinking(reply: str) -> bool:
    return bool(_OPENING.match(reply))


def has_thinking(reply: str) -> bool:
    return bool(_OPENING.search(reply) or _CLOSING.search(reply))


def after_thinking(reply: str) -> str:
    """Return what a reply says outside its thinking.

    A block may lack its opening tag, which some chat templates write themselves. It may also lack
    its closing tag, if the reply was cut off.
    """
    *earlier, last = _CLOSING.split(reply)
    for part in [last, *reversed(earlier)]:
        said, *thoughts = _OPENING.split(part, maxsplit=1)
        is_unopened_thinking = part is not last and not thoughts
        if said.strip() and not is_unopened_thinking:
            return said.strip().removesuffix("<|return|>")
    return ""
