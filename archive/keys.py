"""Keeps the environment's keys out of whatever is stored or sent on."""

import os
import re

_NAME = re.compile(r"(KEY|KEY_ID|TOKEN|SECRET|PASSWORD)(_?\d+)?$", re.IGNORECASE)
# Not a path or a plain word, such as the placeholder for a local server, which may well be in data.
_VALUE = re.compile(r"(?=.*[a-zA-Z])(?=.*[\d-])\w[\w.+/=:~-]{11,}")


def keys() -> dict[str, str]:
    """By the names of their variables."""
    named = {name: os.environ[name].strip() for name in os.environ if _NAME.search(name)}
    return {name: value for name, value in named.items() if _VALUE.fullmatch(value)}


def without_keys(text: str, known: dict[str, str] | None = None) -> str:
    for name, value in (keys() if known is None else known).items():
        text = text.replace(value, f"<{name}>")
    return text
