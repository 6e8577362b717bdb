"""Keeps the environment's keys out of whatever is stored or sent on."""

import json
import os
import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote, quote_plus

from archive.records import Record

_NAME = re.compile(r"(KEY|KEY_ID|TOKEN|SECRET|PASSWORD)(_?\d+)?$", re.IGNORECASE)
# This skips paths and plain words, such as a local server's dummy key, which data may also hold.
_VALUE = re.compile(r"(?=.*[a-zA-Z])(?=.*[\d-])\w[\w.+/=:~-]{11,}")

# A variable that the campaign names is known to hold a key, so only placeholders are left alone.
_DECLARED_VALUE = re.compile(r".{12,}|(?=.*[a-zA-Z])(?=.*\d).{8,}")
_SCHEME = re.compile(r"^(Bearer|Basic) +", re.IGNORECASE)
_declared: set[str] = set()
_CREDENTIAL_WORDS = {"KEY", "TOKEN", "SECRET", "PASSWORD", "PASS", "AUTH", "COOKIE", "CREDENTIALS"}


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
            value = _SCHEME.sub("", value)  # A server that quotes a header may leave this out.
            if pattern.fullmatch(value):
                by_name[name] = value
    return by_name


def without_keys(text: str, known: dict[str, str] | None = None) -> str:
    """Replace each key in the text by the name of its variable."""
    for name, value in (keys() if known is None else known).items():
        text = text.replace(value, f"<{name}>")
    return text


def may_be_a_credential(variable: str) -> bool:
    words, value = set(variable.upper().split("_")), os.environ.get(variable, "").strip()
    return bool(words & _CREDENTIAL_WORDS or _NAME.search(variable) or _VALUE.fullmatch(value))


def private_values(named: Sequence[str]) -> dict[str, str]:
    """Return the named variables' values that must not be stored.

    A short word such as "1" or "medium" is a setting, and replacing it would corrupt any text.
    """
    values = {name: os.environ.get(name, "").strip() for name in named}
    return {
        name: value
        for name, value in values.items()
        if len(value) >= 8 or (len(value) >= 6 and not value.isalpha())
    }


def without_private_values(value: Any, named: Sequence[str]) -> Any:
    """Replace the named variables' values in every text of a record, as they are or as encoded."""
    replacements = {
        form: f"<{name}>"
        for name, text in private_values(named).items()
        for form in (text, quote(text), quote_plus(text), json.dumps(text)[1:-1])
    }

    def cleaned(part: Any) -> Any:
        if isinstance(part, str):
            for form in sorted(replacements, key=len, reverse=True):
                part = part.replace(form, replacements[form])
            return part
        if isinstance(part, Record):
            return part.changed(**{name: cleaned(one) for name, one in part if name != "kind"})
        if isinstance(part, dict):
            return {cleaned(key): cleaned(one) for key, one in part.items()}
        return [*map(cleaned, part)] if isinstance(part, list) else part

    return cleaned(value) if replacements else value
