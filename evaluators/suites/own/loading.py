"""Loads a user's file by its path, and turns its `Tools` class into tools.

This file is copied into exports, and so imports only what is copied with it.
"""

import functools
import inspect
import json
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from evaluators.tool_calls import function_schema


def load(file: Path) -> ModuleType:
    """Its neighbours can be imported, as they could if it were run as a script."""
    sys.path.insert(0, str(file.parent))
    module = sys.modules["own_suite"] = ModuleType("own_suite")
    module.__file__ = str(file)
    exec(compile(file.read_bytes(), file, "exec"), vars(module))
    return module


def plain(value: Any) -> Any:
    """As JSON would carry it. NumPy's values become Python's, and what JSON lacks becomes text."""

    def convert(other: Any) -> Any:
        for method in ("tolist", "model_dump"):
            if hasattr(other, method):
                return getattr(other, method)()
        return sorted(other, key=str) if isinstance(other, set | frozenset) else str(other)

    return json.loads(
        json.dumps(value, default=convert, ensure_ascii=False).encode(errors="replace")
    )


def _methods(kind: type | None) -> list[str]:
    members = inspect.getmembers(kind, inspect.isroutine) if kind else []
    return [name for name, _ in members if not name.startswith("_")]


def schemas(kind: type | None) -> list[dict[str, Any]]:
    found = []
    for name in _methods(kind):
        from pydantic import TypeAdapter

        method = getattr(kind, name)
        shape = TypeAdapter(method).json_schema()
        if shape.get("type") != "object":
            raise TypeError(f"Tools.{name} takes arguments by position only. Give them names.")
        properties = shape["properties"]
        if inspect.isfunction(inspect.getattr_static(kind, name)):
            del properties[next(iter(properties))]  # self
        for parameter in properties.values():
            parameter.pop("title", None)
        shape["required"] = [key for key in shape.get("required", []) if key in properties]
        found.append(function_schema(name, inspect.getdoc(method) or "", shape))
    return found


def make(kind: type, task: Any) -> Any:
    return kind(task) if inspect.signature(kind).parameters else kind()


def finished(result: Any) -> Any:
    if inspect.iscoroutine(result):
        import asyncio

        return asyncio.run(result)
    return result


def _call(method: Callable[..., Any], /, **arguments: Any) -> Any:
    from pydantic import validate_call

    try:
        result = finished(validate_call(method)(**arguments))
    except (ValueError, LookupError) as error:  # what a wrong argument usually raises
        return {"error": f"{type(error).__name__}: {error}"}
    return plain(result)


def functions_of(tools: Any) -> dict[str, Callable[..., Any]]:
    return {name: functools.partial(_call, getattr(tools, name)) for name in _methods(type(tools))}
