"""Formats numbers and stored text for people to read."""

import re
from typing import Protocol

from archive.results import Estimate

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Remove control characters, so that text from a task or a model cannot control a terminal."""
    return _CONTROL.sub("", text)


def one_line(text: str, most: int) -> str:
    """Collapse text into one printable line of at most `most` characters."""
    line = " ".join(printable(text).split())
    return line if len(line) <= most else line[: most - 3] + "..."


def percent(score: float | None) -> str:
    return "-" if score is None else f"{score:.1%}"


def count(number: float | None) -> str:
    return "-" if number is None else f"{number:,.0f}"


class Scored(Protocol):
    """This is anything with a dev score, such as an attempt or its summary."""

    @property
    def dev_score(self) -> float | None: ...
    @property
    def complete(self) -> bool: ...


def dev_score(attempt: Scored) -> str:
    """Format a dev score, with a tilde if it is estimated from only part of dev."""
    estimated = attempt.dev_score is not None and not attempt.complete
    return f"~{attempt.dev_score:.0%}" if estimated else percent(attempt.dev_score)


def points(gain: float | None) -> str:
    """Format a difference between scores in percentage points, with its sign."""
    return "" if gain is None else f"{100 * gain:+z.1f}"


def score_with_interval(score: Estimate) -> str:
    return f"{score.value:6.1%}  ({100 * score.low:.1f} to {100 * score.high:.1f})"


def gain_with_interval(gain: Estimate) -> str:
    return f"{points(gain.value)} points ({points(gain.low)} to {points(gain.high)})"


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}h{minutes % 60:02}m" if minutes >= 60 else f"{minutes}m{rest:02}s"


def fact_lines(facts: list[tuple[str, str]], width: int = 9) -> str:
    """Lay out names and texts in two columns.

    A text's later lines are indented too, so that stored text cannot pass for another entry.
    """
    return "\n".join(
        name.ljust(width) + text.replace("\n", "\n" + " " * width) for name, text in facts
    )
