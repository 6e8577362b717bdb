"""Offers each public function of `own_tools.py` as a tool, beside the suite's.

A function's first argument is `call(name, **arguments)`, which runs one of the suite's tools.
"""

import importlib
import inspect
import json
from typing import Any

from .wrapping import Changed, Run

_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean"}


class StepFailed(Exception):
    """Stops one of the harness's own tools when a call inside it returns an error."""


def schema(name: str, function: Any) -> dict[str, Any]:
    """Describe a function as an OpenAI tool, from its signature and docstring."""
    _, *parameters = inspect.signature(function).parameters.values()
    kinds = {p.name: _TYPES.get(p.annotation) for p in parameters}
    shape = {
        "type": "object",
        "properties": {key: {"type": kind} if kind else {} for key, kind in kinds.items()},
        "required": [p.name for p in parameters if p.default is p.empty],
    }
    about = {"name": name, "description": inspect.getdoc(function) or "", "parameters": shape}
    return {"type": "function", "function": about}


def with_own(tools: Any) -> Any:
    """Return the suite's tools with the harness's own added."""
    functions = inspect.getmembers(importlib.import_module("own_tools"), inspect.isfunction)
    own = {n: f for n, f in functions if f.__module__ == "own_tools" and not n.startswith("_")}

    def step(name: str, /, **arguments: Any) -> Any:
        result = tools.call(name, arguments)
        if isinstance(result, dict) and result.get("error"):
            values = ", ".join(map(json.dumps, arguments.values()))
            raise StepFailed(f"It stopped at {name}({values}). {result['error']}")
        return result

    def call(name: str, arguments: Any = None) -> Any:
        if name not in own:
            return tools.call(name, arguments)
        try:
            given = json.loads(arguments) if isinstance(arguments, str) else arguments
            return own[name](step, **given or {})
        except StepFailed as failure:
            return {"error": str(failure)}
        except LookupError:
            return {"error": "It stopped, as a step found nothing."}
        except (TypeError, ValueError) as error:
            return {"error": f"Bad arguments: {error}"}

    schemas = [*tools.schemas, *(schema(name, function) for name, function in own.items())]
    return Changed(tools, schemas=schemas, call=call)


def own_tools(run: Run) -> Run:
    def edited(task: Any, client: Any, tools: Any) -> str:
        return run(task, client, with_own(tools))

    return edited
