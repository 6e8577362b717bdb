"""Keeps the environment's keys out of whatever is stored or sent on."""

import os
import re

_NAME = re.compile(r"(KEY|KEY_ID|TOKEN|SECRET|PASSWORD)(_?\d+)?$", re.IGNORECASE)
# Not a path or a plain word, such as the placeholder for a local server, which may well be in data.
_VALUE = re.compile(r"(?=.*[a-zA-Z])(?=.*[\d-])\w[\w.+/=:~-]{11,}")

# A variable that the campaign names is known to hold a key, so only placeholders are left alone.
_DECLARED_VALUE = re.compile(r".{12,}|(?=.*[a-zA-Z])(?=.*\d).{8,}")
_declared: set[str] = set()


def declare_key(variable: str) -> None:
    """Treat this variable as holding a key from now on, whatever its name."""
    _declared.add(variable)


def keys() -> dict[str, str]:
    """Return the environment's keys, by the names of their variables."""
    found = {}
    for name in os.environ:
        if name in _declared or _NAME.search(name):
            value, form = os.environ[name].strip(), _DECLARED_VALUE if name in _declared else _VALUE
            if form.fullmatch(value):
                found[name] = value
    return found


def without_keys(text: str, known: dict[str, str] | None = None) -> str:
    for name, value in (keys() if known is None else known).items():
        text = text.replace(value, f"<{name}>")
    return text
