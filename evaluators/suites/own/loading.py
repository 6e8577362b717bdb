"""Loads a user's file by its path, and turns its `Tools` class into tools.

This file is copied into exports, and so imports only what is copied with it.
"""

import dataclasses
import functools
import inspect
import json
import sys
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

from evaluators.runtime.tool_calls import function_schema


class Fields(SimpleNamespace):
    """Gives the user's code a record's fields, both as attributes and by key."""

    def __getitem__(self, key: str) -> Any:
        return vars(self)[key]


def load(file: Path) -> ModuleType:
    """Load a file as a module that can import its neighbours, as a script could."""
    sys.path.insert(0, str(file.parent))
    module = sys.modules["own_suite"] = ModuleType("own_suite")
    module.__file__ = str(file)
    exec(compile(file.read_bytes(), file, "exec"), vars(module))
    return module


def _converted(value: Any, strict: bool) -> Any:
    if hasattr(value, "columns") and hasattr(value, "to_dict"):
        return value.to_dict("records")
    for method in ("tolist", "model_dump"):
        if hasattr(value, method):
            return getattr(value, method)()
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.asdict(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Iterable) and not isinstance(value, bytes):
        return sorted(value, key=str) if isinstance(value, set | frozenset) else list(value)
    if strict and not any("__str__" in vars(base) for base in type(value).__mro__[:-1]):
        raise TypeError(f"a task holds a {type(value).__name__}, which JSON cannot carry")
    return str(value)


def plain(value: Any, strict: bool = False) -> Any:
    """Convert a value to the types that JSON has. Dates and the like become text."""
    text = json.dumps(value, default=lambda other: _converted(other, strict), ensure_ascii=False)
    return json.loads(text.encode(errors="replace"), parse_constant=lambda _: None)


def _methods(kind: type | None) -> list[str]:
    """Return the names of the class's public methods, except those inherited from pydantic."""
    own = [
        base for base in getattr(kind, "__mro__", ()) if not base.__module__.startswith("pydantic")
    ]
    names = sorted({name for base in own for name in vars(base) if not name.startswith("_")})
    return [name for name in names if inspect.isroutine(getattr(kind, name))]


@functools.cache
def _arguments(kind: type, name: str) -> Any:
    """Build a pydantic model of a tool's arguments. Its return type need not be importable."""
    from pydantic import Field, create_model

    function = inspect.unwrap(getattr(kind, name))
    parameters = list(inspect.signature(function).parameters.values())
    bound = isinstance(inspect.getattr_static(kind, name), staticmethod | classmethod)
    fields: dict[str, Any] = {}
    for number, parameter in enumerate(parameters[0 if bound else 1 :]):
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise TypeError(f"Tools.{name} must list its arguments, each by name")
        hint = Any if parameter.annotation is parameter.empty else parameter.annotation
        hint = eval(hint, function.__globals__) if isinstance(hint, str) else hint
        default = ... if parameter.default is parameter.empty else parameter.default
        fields[f"argument_{number}"] = hint, Field(default, alias=parameter.name)
    return create_model(name, **fields)


def schemas(kind: type | None) -> list[dict[str, Any]]:
    described = []
    for name in _methods(kind):
        shape = {"required": []} | _arguments(kind, name).model_json_schema()
        for titled in (shape, *shape["properties"].values()):
            titled.pop("title", None)
        described.append(function_schema(name, inspect.getdoc(getattr(kind, name)) or "", shape))
    return described


def make(kind: type, task: Any) -> Any:
    """Create the user's `Tools` object.

    The task holds the answer, so it is passed only to a parameter that is required or named `task`.
    """
    for name, parameter in inspect.signature(kind).parameters.items():
        named = parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
        if named and (name == "task" or parameter.default is parameter.empty):
            return kind(**{name: task})
    return kind()


@functools.cache
def _loop() -> Any:
    import asyncio

    return asyncio.new_event_loop()  # It is kept, since clients and tasks are tied to a loop.


async def _gathered(items: AsyncIterator[Any]) -> list[Any]:
    return [item async for item in items]


def finished(result: Any) -> Any:
    """Return the result, after running it to completion if it is asynchronous."""
    result = _gathered(result) if inspect.isasyncgen(result) else result
    return _loop().run_until_complete(result) if inspect.iscoroutine(result) else result


def _call(tools: Any, name: str, /, **arguments: Any) -> Any:
    kind: type = type(tools)
    model = _arguments(kind, name)
    try:
        checked = model.model_validate(arguments)
        given = {
            model.model_fields[key].alias: getattr(checked, key) for key in checked.model_fields_set
        }
        result = finished(getattr(tools, name)(**given))
    except (ValueError, LookupError) as error:  # what a wrong argument usually raises
        return {"error": f"{type(error).__name__}: {error}"}
    return plain(result)


def functions_of(tools: Any) -> dict[str, Callable[..., Any]]:
    return {name: functools.partial(_call, tools, name) for name in _methods(type(tools))}
