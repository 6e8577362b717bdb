"""Tells a value that could be a real secret from a placeholder, a name or ordinary words."""

import re

_TEMPLATE = re.compile(r"^[$<%\[*]|\{.*\}|<.*>|\.\.\.|…|\*\*\*|[xX]{4}|^0+$")
_LOCATION = re.compile(r"^(?:\w+://|~/|\.{1,2}/|/[a-z]+/)|\.(?:pem|json|txt|key|toml|ya?ml)$")
_VARIABLE = re.compile(r"[A-Z]+\d?(?:_[A-Z]+\d?)+|os\.environ/\w+")
_STAND_INS = re.compile(
    r"none|null|nil|empty|true|false|dummy|fake|test|testing|example|sample|placeholder|changeme"
    r"|change|replace|your|my|here|todo|unused|needed|required|optional|redacted|hidden|masked"
    r"|string|str|text|pass|pw|pwd|passwd|password|passphrase|secret|token|key|bar|postgres"
    r"|(?:my|your)(?:secret)?(?:pass|password|secret|token|key)"
)
_WORD = re.compile(r"(?:[A-Z]?[a-z]{2,20}|[A-Z]{1,15}|[a-z])(?:[A-Z][a-z]{2,15})*\d{0,3}|\d{1,10}")


def _parts(value: str) -> list[str]:
    return [part for part in re.split(r"[-_./:]", value) if part]


def is_plain_words(value: str) -> bool:
    """Return whether the value reads as words or a name, like "not-needed" or "token-abc123"."""
    return not value.isascii() or all(_WORD.fullmatch(part) for part in _parts(value))


def is_placeholder(value: str) -> bool:
    """Return whether the value only stands in for a secret, or says where to find one."""
    if _TEMPLATE.search(value) or _LOCATION.search(value) or _VARIABLE.fullmatch(value):
        return True
    if not any(character.isalnum() for character in value):
        return True
    has_digit = any(character.isdigit() for character in value)
    has_stand_in = any(_STAND_INS.fullmatch(part.lower()) for part in _parts(value))
    return has_stand_in and is_plain_words(value) and not has_digit


def looks_random(value: str, shortest: int = 16) -> bool:
    """Return whether the value has a run of letters and digits too irregular to be a word."""
    runs = re.findall(rf"[A-Za-z0-9]{{{shortest},}}", value)
    return any(len(set(run)) >= 6 and not _WORD.fullmatch(run) for run in runs)
