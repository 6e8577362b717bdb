"""Turns annotated functions into tools that a model or a program can call by name."""

import inspect
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError, create_model

from archive.errors import AttemptFailed
from archive.search_lock import SearchLock
from harness_gen.briefs.quoting import shortened

Tool = Callable[..., str]  # a method, whose docstring is what the model is told about it
LONGEST_RESULT = 16_000  # characters


class ToolError(Exception):
    """Signals a mistake in a call, which the caller is told about and can correct."""


@cache
def _arguments_of(function: Tool) -> type[BaseModel]:
    _self, *parameters = inspect.signature(function).parameters.values()
    fields: dict[str, Any] = {
        one.name: (one.annotation, ... if one.default is one.empty else one.default)
        for one in parameters
    }
    config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)
    return create_model(function.__name__, __config__=config, **fields)


def _arguments(tool: Tool) -> type[BaseModel]:
    assert inspect.ismethod(tool)
    return _arguments_of(tool.__func__)


def _description(tool: Tool) -> str:
    return " ".join((tool.__doc__ or "").split())


def described(error: ValidationError) -> str:
    return "; ".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())


@dataclass(frozen=True)
class Toolset:
    tools: Sequence[Tool]
    lock: SearchLock  # Tools read the archive, which other attempts change.
    screen: Callable[[str], str]  # removes secrets from a result

    @property
    def schemas(self) -> list[dict[str, Any]]:
        """The tools in OpenAI's form."""
        schemas = []
        for tool in self.tools:
            parameters = _arguments(tool).model_json_schema()
            for part in (parameters, *parameters["properties"].values()):
                del part["title"]
            function = {"name": tool.__name__, "description": _description(tool)}
            schemas.append({"type": "function", "function": function | {"parameters": parameters}})
        return schemas

    @property
    def summary(self) -> str:
        """A line for each tool, for a reader that is not given schemas."""
        lines = []
        for tool in self.tools:
            fields = _arguments(tool).model_fields.items()
            names = (
                n if one.is_required() else f"{n}={json.dumps(one.default)}" for n, one in fields
            )
            lines.append(f"- {tool.__name__}({', '.join(names)}): {_description(tool)}")
        return "\n".join(lines)

    def call(self, name: str, arguments: str) -> str:
        """Return the tool's result, or what was wrong with the call. `arguments` is JSON."""
        tool = next((tool for tool in self.tools if tool.__name__ == name), None)
        if tool is None:
            return f"Error: there is no such tool. Use {', '.join(t.__name__ for t in self.tools)}."
        try:
            values = _arguments(tool).model_validate_json(arguments.strip() or "{}")
        except ValidationError as error:
            return f"Error in the arguments. {described(error).removeprefix(': ')}."
        with self.lock.held():
            try:
                result = tool(**dict(values))
            except (ToolError, AttemptFailed) as error:
                result = f"Error: {error}"
        return shortened(self.screen(result), LONGEST_RESULT)
