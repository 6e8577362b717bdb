"""Offers the task's functions to the model, and answers with the calls that it makes.

The calls are not executed. If the model makes none, the answer is the text of its reply.
"""

import json
import re
from typing import Any

INSTRUCTION = ""
MAX_TOKENS = 256
# Some data sets give Python's names for types, where APIs accept only JSON Schema's.
JSON_TYPES = {
    "any": "string",
    "bool": "boolean",
    "dict": "object",
    "float": "number",
    "int": "integer",
    "list": "array",
    "str": "string",
    "tuple": "array",
}


def json_schema(schema: Any) -> Any:
    if not isinstance(schema, dict):
        return schema
    schema = dict(schema)
    if isinstance(schema.get("type"), str):
        schema["type"] = JSON_TYPES.get(schema["type"], schema["type"])
    if isinstance(schema.get("properties"), dict):
        schema["properties"] = {k: json_schema(v) for k, v in schema["properties"].items()}
    if schema.get("type") == "array":
        schema["items"] = json_schema(schema.get("items", {}))
    return schema


def safe_name(name: str) -> str:
    """Hosted APIs refuse names with dots, or with more than 64 characters."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64]


def functions_of(task: Any) -> dict[str, Any]:
    """Return the task's functions, by the names under which the model is offered them."""
    functions: dict[str, Any] = {}
    for tool in task.inputs.get("tools") or []:
        function = tool.get("function", tool)
        name = safe_name(function["name"])
        while name in functions:
            name = f"{name[:58]}_{len(functions)}"
        functions[name] = function
    return functions


def as_tool(name: str, function: dict[str, Any]) -> dict[str, Any]:
    parameters = json_schema(function.get("parameters") or {"type": "object", "properties": {}})
    return {"type": "function", "function": function | {"name": name, "parameters": parameters}}


def as_sent(call: dict[str, Any]) -> dict[str, Any]:
    """Return an earlier call with a name that APIs accept, and with its arguments as text."""
    name, arguments = call["function"]["name"], call["function"].get("arguments") or {}
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    return call | {"type": "function", "function": {"name": safe_name(name), "arguments": text}}


def conversation(task: Any) -> list[dict[str, Any]]:
    """Return the messages, with one system message: many chat templates allow no second."""
    system, messages = [INSTRUCTION], list[dict[str, Any]]()
    for message in task.inputs.get("history") or []:
        if message["role"] == "system" and isinstance(message["content"], str) and not messages:
            system.append(message["content"])
        elif message.get("tool_calls"):
            messages.append(message | {"tool_calls": [*map(as_sent, message["tool_calls"])]})
        else:
            messages.append(message)
    if any(system):
        messages.insert(0, {"role": "system", "content": "\n\n".join(filter(None, system))})
    if task.prompt:
        messages.append({"role": "user", "content": task.prompt})
    return messages


def as_answer(called: Any, functions: dict[str, Any]) -> dict[str, Any]:
    name = functions[called.name]["name"] if called.name in functions else called.name
    try:
        return {"name": name, "arguments": json.loads(called.arguments or "{}")}
    except ValueError:
        return {"name": name, "arguments": called.arguments}  # The scorer reports it as broken.


def run(task: Any, client: Any, tools: Any) -> str:
    functions = functions_of(task)
    offer = {"tools": [as_tool(*named) for named in functions.items()]} if functions else {}
    reply = client.chat.completions.create(
        model="policy", messages=conversation(task), max_tokens=MAX_TOKENS, temperature=0, **offer
    )
    message = reply.choices[0].message
    if not message.tool_calls:
        return (message.content or "").strip()
    calls = [as_answer(call.function, functions) for call in message.tool_calls]
    return json.dumps(calls, ensure_ascii=False)
