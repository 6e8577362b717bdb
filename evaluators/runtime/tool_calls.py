"""Describes a suite's tools, and reads and checks a call to one."""

import contextlib
import json
from collections.abc import Iterable, Sequence
from typing import Any


def function_schema(name: str, description: str, parameters: dict[str, Any]) -> dict[str, Any]:
    shape = {"type": "object", **parameters, "additionalProperties": False}
    return {
        "type": "function",
        "function": {"name": name, "description": description, "parameters": shape},
    }


def tool_schema(
    name: str, description: str, /, **parameters: str | dict[str, Any]
) -> dict[str, Any]:
    """Build a tool's schema.

    Each parameter is the description of a string, or a JSON schema. A default makes it optional.
    """
    properties = {
        key: {"type": "string", "description": value} if isinstance(value, str) else value
        for key, value in parameters.items()
    }
    required = [key for key, value in properties.items() if "default" not in value]
    return function_schema(name, description, {"properties": properties, "required": required})


def call_line(name: str, values: Iterable[Any]) -> str:
    return f"{name}({', '.join(json.dumps(value, ensure_ascii=False) for value in values)})"


def parsed(arguments: Any) -> Any:
    """Parse arguments that a model wrote as a JSON string. Return anything else unchanged."""
    if isinstance(arguments, str):
        with contextlib.suppress(ValueError, RecursionError):
            return json.loads(arguments)
    return arguments


def call_problem(schemas: Sequence[dict[str, Any]], name: str, arguments: Any) -> str | None:
    """Return what is wrong with a tool call, or None if it fits its schema."""
    known = {schema["function"]["name"]: schema["function"] for schema in schemas}
    if name not in known:
        return f"There is no tool {name!r}. The tools are: {', '.join(known) or 'none'}."
    from jsonschema import Draft202012Validator  # An export without tools does not have it.

    validator = Draft202012Validator(known[name]["parameters"])
    return next((f"Bad arguments: {e.message}" for e in validator.iter_errors(arguments)), None)
