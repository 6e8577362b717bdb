"""Removes a reasoning model's thinking from its answer."""

import re

_TAGS = "think|thinking|thought|reasoning|seed:think"
# After the usual tags come those of Magistral, Kimi, Gemma and gpt-oss.
_OPENING = re.compile(
    rf"<(?:{_TAGS})>|\[THINK\]|◁think▷|<\|channel>thought|<\|channel\|>analysis", re.IGNORECASE
)
_CLOSING = re.compile(
    rf"</(?:{_TAGS})>|\[/THINK\]|◁/think▷|<channel\|>|<\|channel\|>final<\|message\|>",
    re.IGNORECASE,
)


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
            return said.strip()
    return ""
