"""Sets other people's text apart in a brief, so that none of it reads as an instruction."""

import re

from harness_gen.templates.edits.trim_context import KEEP, by_relevance


def shortened(text: str, most: int | None) -> str:
    if most is None or len(text) <= most + 40:
        return text
    half = most // 2
    return f"{text[:half]}\n[{len(text) - 2 * half:,} characters cut]\n{text[len(text) - half :]}"


def quoted(text: str, most: int | None = None, language: str = "") -> str:
    text = shortened(text, most).removesuffix("\n")
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"


def excerpt(text: str, about: str, most: int) -> str:
    """The lines of a long text that bear most on another, where `shortened` would keep its ends."""
    lines = text.splitlines()
    if len(text) <= most or len(lines) <= KEEP:
        return shortened(text, most)
    kept: set[int] = set()
    room = most
    for at in by_relevance(lines, about):
        if (room := room - len(lines[at]) - 1) < 0:
            break
        kept.add(at)
    if not kept:
        return shortened(text, most)
    note = f"[only the {len(kept)} of its {len(lines)} lines that are most like the task]"
    return "\n".join([note, *(lines[at] for at in sorted(kept))])
