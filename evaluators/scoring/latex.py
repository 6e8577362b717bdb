"""Finds the answer that a solution marks as final, and rewrites LaTeX's numbers as plain text."""

import regex

LONGEST_ANSWER = 10_000  # characters; a final answer is looked for in the last this many
_BOXED = regex.compile(r"\\(?:boxed|fbox)\s*(\{((?:[^{}]++|(?1))*+)\})")
_TAGGED = regex.compile(r"<answer>((?:(?!<answer>).)*?)</answer>", regex.DOTALL)
# GSM8K's mark ends the text, or has only a number after it. Any other is a Markdown heading.
_AFTER_HASHES = regex.compile(
    r"####[ \t]*+([^#\n]++(?=\s*\Z)|[^\w\n#]*+\d[^\p{L}\n]*(?<!\.)(?=\n))"
)
_ARGUMENT = r"\s*(?:\{\s*([-\d.,]+)\s*\}|(\d))"
_FRACTION = regex.compile(rf"\\[dtc]?frac{_ARGUMENT}{_ARGUMENT}")
_REWRITES = [
    (regex.compile(pattern), replacement)
    for pattern, replacement in (
        (r"\{([,.])\}", r"\1"),
        (r"\\!|\\left|\\right|\^\{?\\circ\}?", ""),
        (r"\\[,;: ()[\]]", " "),
        (r"\\([$%])", r"\1"),
        (r"\\times|\\cdot", "*"),
        (r"\\(?:text\w*|math\w+|mbox)\s*\{([^{}]*)\}", r"\1"),
        (r"\^\{([-+]?\d+)\}", r"^\1"),
        # The digits of a root or of a multiple of pi are not its value.
        (
            r"(?<![\d.])[\d.]*+ ?(?:\\sqrt|√)\s*(?:\[\d+\])?(?:\{[^{}]*\}|\(?[\d.]+\)?)(?:/\d+)?",
            "?",
        ),
        (r"(?<![\d./])[\d./]*+ ?(?:\\pi\b|π)(?:/\d+)?", "?"),
        (r"\\[dtc]?frac\{[^{}]*\}\{[^{}]*\}", "?"),
        (r"\\[a-zA-Z]+", " "),
    )
]


def marked_answer(text: str) -> str | None:
    """Return what a solution gives as final: in a box, in answer tags, or after `####`."""
    text = text[-LONGEST_ANSWER:]
    if boxes := _BOXED.findall(text):
        return boxes[-1][1].strip()
    if tagged := _TAGGED.findall(text):
        return tagged[-1].strip()
    marked = _AFTER_HASHES.findall(text)
    return marked[-1].strip() if marked else None


def _plain_fraction(match: regex.Match[str]) -> str:
    above, below = (part for part in match.groups() if part)
    follows_a_whole_number = match.string[: match.start()][-1:].isdigit()
    return f"{' ' if follows_a_whole_number else ''}{above}/{below}"


def as_plain_text(text: str) -> str:
    text = _FRACTION.sub(_plain_fraction, text.replace("{,}", ","))
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    return text


def bare_formula(text: str) -> str:
    """Remove what does not change how a formula reads, such as spaces and sizing commands."""
    text = regex.sub(r"\\text\w*\{([^{}]*)\}", r"\1", regex.sub(r"\\[dt]frac", r"\\frac", text))
    text = regex.sub(r"\\frac(\d)(\d)", r"\\frac{\1}{\2}", text)
    text = regex.sub(r"(\\sqrt|\^) ?(\w)", r"\1{\2}", text)
    return regex.sub(r"\s|\$|\\left|\\right|\\[!,;]", "", text)
