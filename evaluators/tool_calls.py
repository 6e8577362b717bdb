"""Reads and checks a call to one of a suite's tools.

This file is copied into exports, and so imports nothing from coevo.
"""

import contextlib
import json
from collections.abc import Sequence
from typing import Any


def parsed(arguments: Any) -> Any:
    """A model writes them as a string of JSON."""
    if isinstance(arguments, str):
        with contextlib.suppress(ValueError, RecursionError):
            return json.loads(arguments)
    return arguments


def call_problem(schemas: Sequence[dict[str, Any]], name: str, arguments: Any) -> str | None:
    from jsonschema import Draft202012Validator

    known = {schema["function"]["name"]: schema["function"] for schema in schemas}
    if name not in known:
        return f"There is no tool {name!r}. The tools are: {', '.join(known) or 'none'}."
    validator = Draft202012Validator(known[name]["parameters"])
    return next((f"Bad arguments: {e.message}" for e in validator.iter_errors(arguments)), None)
