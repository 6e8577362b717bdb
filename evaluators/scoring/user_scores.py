"""Reads what a user's scorer or check returned: a number, or a score with feedback and metrics."""

import math
import reprlib
from collections.abc import Mapping
from typing import Any


class Unusable(Exception):
    """Signals that the user's code returned something that cannot be used."""


def _number(value: Any, what: str) -> float:
    try:
        if not isinstance(value, str | bytes) and math.isfinite(number := float(value)):
            return number
    except (TypeError, ValueError, OverflowError):
        pass
    raise Unusable(f"returned {reprlib.repr(value)} as {what}, which is not a number")


def read_reported(result: Any) -> tuple[float, str, dict[str, float]]:
    """Return the score, feedback and metrics from a number, a pair or a dict."""
    if isinstance(result, tuple | list) and len(result) == 2:
        result = {"score": result[0], "feedback": result[1]}
    fields = dict(result) if isinstance(result, Mapping) else {"score": result}
    score = _number(fields.pop("score", None), "the score")
    feedback = fields.pop("feedback", None) or fields.pop("reason", None)
    metrics = {
        str(name): _number(value, f'the metric "{name}"')
        for name, value in fields.items()
        if value is not None
    }
    return score, "" if feedback is None else str(feedback), metrics
