"""Keeps the environment's keys out of whatever is stored or sent on."""

import os
import re

_NAME = re.compile(r"(KEY|KEY_ID|TOKEN|SECRET|PASSWORD)(_?\d+)?$", re.IGNORECASE)
# This skips paths and plain words, such as a local server's dummy key, which data may also hold.
_VALUE = re.compile(r"(?=.*[a-zA-Z])(?=.*[\d-])\w[\w.+/=:~-]{11,}")

# A variable that the campaign names is known to hold a key, so only placeholders are left alone.
_DECLARED_VALUE = re.compile(r".{12,}|(?=.*[a-zA-Z])(?=.*\d).{8,}")
_declared: set[str] = set()


def declare_key(variable: str) -> None:
    """Treat this variable as holding a key from now on, whatever its name."""
    _declared.add(variable)


def keys() -> dict[str, str]:
    """Return the environment's keys, by the names of their variables."""
    by_name = {}
    for name in os.environ:
        if name in _declared or _NAME.search(name):
            value, pattern = (
                os.environ[name].strip(),
                _DECLARED_VALUE if name in _declared else _VALUE,
            )
            if pattern.fullmatch(value):
                by_name[name] = value
    return by_name


def without_keys(text: str, known: dict[str, str] | None = None) -> str:
    """Replace each key in the text by the name of its variable."""
    for name, value in (keys() if known is None else known).items():
        text = text.replace(value, f"<{name}>")
    return text
