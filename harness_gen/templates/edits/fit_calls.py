"""Repairs the answer's function calls to fit their schemas, and drops those that cannot fit.

It reads an answer that is a JSON list of names and arguments, and leaves any other as it is.
"""

import contextlib
import json
import re
from typing import Any

from .wrapping import Run

DROP_UNSTATED = False  # whether to drop optional arguments whose values the user never mentioned
REFUSAL = "None of the functions can do that."

_TYPES = {"integer": int, "number": float, "boolean": bool, "array": list, "object": dict}


def converted(value: Any, schema: Any) -> Any:
    """Return the value in the schema's type, if that loses nothing."""
    kind = schema.get("type") if isinstance(schema, dict) else None
    wanted = _TYPES.get(str(kind))
    if wanted and isinstance(value, str):
        with contextlib.suppress(ValueError):
            value = json.loads(value.lower() if wanted is bool else value)
    if wanted is list:
        items = value if isinstance(value, list) else [value]
        return [converted(item, schema.get("items")) for item in items]
    if wanted is dict and isinstance(value, dict):
        return {k: converted(v, schema.get("properties", {}).get(k)) for k, v in value.items()}
    if wanted is int and isinstance(value, float) and value.is_integer():
        return int(value)
    if wanted is float and type(value) is int and abs(value) < 2**53:
        return float(value)
    return str(value) if kind == "string" and type(value) in (int, float) else value


def is_stated(value: Any, said: str) -> bool:
    """Return whether the text has a word of the value. A switch is taken to be stated."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    found = re.findall(r"[^\W_]+", json.dumps(value, ensure_ascii=False).casefold())
    return isinstance(value, bool) or any(word in said.casefold() for word in found)


def fitted(call: Any, parameters: Any, said: str | None) -> Any:
    """Return the repaired call, or None if it lacks a required argument."""
    schemas, required = parameters.get("properties"), parameters.get("required", [])
    if not isinstance(schemas, dict):
        return call
    arguments = {}
    for key, value in call["arguments"].items():
        is_needless = value is None or (said is not None and not is_stated(value, said))
        if key in required or (key in schemas and not is_needless):
            arguments[key] = converted(value, schemas.get(key))
    return call | {"arguments": arguments} if all(key in arguments for key in required) else None


def calls_of(answer: str) -> list[Any]:
    try:
        calls = json.loads(answer)
        fits = all(type(c["name"]) is str and type(c["arguments"]) is dict for c in calls)
    except (ValueError, TypeError, KeyError):
        return []
    return calls if fits and isinstance(calls, list) else []


def repaired(answer: str, task: Any, drop_unstated: bool) -> str:
    calls = calls_of(answer)
    if not calls or not task.inputs.get("tools"):
        return answer
    functions = [tool.get("function", tool) for tool in task.inputs["tools"]]
    schemas = {function["name"]: function.get("parameters") or {} for function in functions}
    schemas = {re.sub(r"[^\w-]", "_", name): one for name, one in schemas.items()} | schemas
    said = f"{task.inputs.get('history', '')} {task.prompt}" if drop_unstated else None
    kept = []
    for call in calls:
        fit = fitted(call, schemas[call["name"]], said) if call["name"] in schemas else None
        if fit and fit not in kept:
            kept.append(fit)
    return json.dumps(kept, ensure_ascii=False) if kept else REFUSAL


def fit_calls(run: Run) -> Run:
    def edited(task: Any, client: Any, tools: Any) -> str:
        return repaired(run(task, client, tools), task, DROP_UNSTATED)

    return edited
