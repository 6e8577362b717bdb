"""Quotes untrusted text in a brief, so that none of it reads as an instruction."""

import re

from harness_gen.templates.edits.trim_context import KEEP, by_relevance


def shortened(text: str, most: int | None) -> str:
    """Cut the middle out of a text that is well over `most` characters long."""
    if most is None or len(text) <= most + 40:
        return text
    half = most // 2
    return f"{text[:half]}\n[{len(text) - 2 * half:,} characters cut]\n{text[len(text) - half :]}"


def quoted(text: str, most: int | None = None, language: str = "") -> str:
    """Put the text in a code fence that nothing inside it can close."""
    text = shortened(text, most).removesuffix("\n")
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"


def excerpt(text: str, about: str, most: int) -> str:
    """Return the lines of a long text that are most relevant to `about`."""
    lines = text.splitlines()
    if len(text) <= most or len(lines) <= KEEP:
        return shortened(text, most)
    kept: set[int] = set()
    room = most
    for index in by_relevance(lines, about):
        room -= len(lines[index]) + 1
        if room < 0:
            break
        kept.add(index)
    if not kept:
        return shortened(text, most)
    note = f"[only the {len(kept)} of its {len(lines)} lines that are most like the task]"
    return "\n".join([note, *(lines[index] for index in sorted(kept))])
