"""Gives an MCP server's tools names that every provider accepts, and that Python code can use."""

import hashlib
import keyword
import re
from collections import Counter
from collections.abc import Collection

_LONGEST = 64  # OpenAI's limit
_DIGEST_LENGTH = 8


def _identifier(name: str) -> str:
    text = re.sub(r"\W", "_", name, flags=re.ASCII)
    return text if text.isidentifier() and not keyword.iskeyword(text) else f"tool_{text}"


def _with_digest(text: str, name: str) -> str:
    digest = hashlib.sha256(name.encode()).hexdigest()[:_DIGEST_LENGTH]
    return f"{text[: _LONGEST - _DIGEST_LENGTH - 1]}_{digest}"


def safe_names(names: Collection[str]) -> dict[str, str]:
    """Map each name to a different ASCII identifier. A name that is safe already is kept.

    The result does not depend on the order of the names, so it is the same when a run is resumed.
    """
    plain = {name: _identifier(name) for name in sorted(names)}
    uses = Counter(plain.values())
    safe = {
        name: text
        for name, text in plain.items()
        if len(text) <= _LONGEST and (text == name or uses[text] == 1)
    }
    for name in sorted(plain.keys() - safe.keys()):
        text = _with_digest(plain[name], name)
        while text in safe.values():
            text = _with_digest(plain[name], text)
        safe[name] = text
    return safe
