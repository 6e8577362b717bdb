"""Sets other people's text apart in a brief, so that none of it reads as an instruction."""

import re


def shortened(text: str, most: int | None) -> str:
    if most is None or len(text) <= most + 40:
        return text
    half = most // 2
    return f"{text[:half]}\n[{len(text) - 2 * half:,} characters cut]\n{text[len(text) - half :]}"


def quoted(text: str, most: int | None = None, language: str = "") -> str:
    text = shortened(text, most).removesuffix("\n")
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"
