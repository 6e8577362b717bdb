"""Has the model write tool calls as lines of text, so it needs no native tool calling."""

import json
import re
from typing import Any

INSTRUCTION = ""
MAX_TOKENS = 256
SHOW_INPUTS = True
TOOL_ROUNDS = 4
WORKED_CALLS: list[tuple[str, str]] = []
FORM = """\
Reply with one call on each line, with JSON values in the order shown. You then see the results.
End with the line {done} if nothing is left to do after them. The tools:"""
DONE = "Done."
_CALL = re.compile(r"^\W*([\w.-]+)\((.*)\)\W*$", re.MULTILINE)
_TEXT = r'"[^"\\\n]{1,60}"'
_VALUES = {"string": _TEXT, "integer": "-?[0-9]{1,9}", "boolean": "(true|false)"}
_MOST_CALLS = 5  # in one reply


def parameters(tool: dict[str, Any]) -> dict[str, Any]:
    """Return the tool's parameters, with the required ones first."""
    shape = tool["parameters"]
    required = {name: shape["properties"][name] for name in shape.get("required", [])}
    return required | shape["properties"]


def grammar(tools: list[dict[str, Any]]) -> str:
    """Return the regex that constrains a local model's reply. It allows only required arguments."""
    calls = []
    for tool in tools:
        kinds = [
            parameters(tool)[name].get("type") for name in tool["parameters"].get("required", [])
        ]
        values = ", ".join(_VALUES.get(str(kind), r"[^\n]{1,200}") for kind in kinds)
        calls.append(rf"{tool['name'].replace('.', '[.]')}\({values}\)")
    call, done = f"({'|'.join(calls)})", re.escape(DONE)
    return rf"({call}\n){{0,{_MOST_CALLS}}}({call}|{done})" if calls else done


def carry_out(name: str, values: str, known: dict[str, Any], tools: Any) -> Any:
    try:
        arguments = json.loads(f"[{values}]")
    except ValueError:
        return {"error": "Write the arguments as JSON values, in order and without their names."}
    names = list(parameters(known[name])) if name in known else []
    if name in known and len(arguments) > len(names):
        return {"error": f"{name} takes only: {', '.join(names) or 'nothing'}."}
    return tools.call(name, dict(zip(names, arguments, strict=False)))


def run(task: Any, client: Any, tools: Any) -> str:
    known = {schema["function"]["name"]: schema["function"] for schema in tools.schemas}
    listed = [f"{n}({', '.join(parameters(t))}): {t['description']}" for n, t in known.items()]
    shown = [f"{name}:\n{value}" for name, value in task.inputs.items() if SHOW_INPUTS]
    messages = [
        {"role": "system", "content": "\n".join([INSTRUCTION, FORM.format(done=DONE), *listed])},
    ]
    for request, call in WORKED_CALLS:
        messages.append({"role": "user", "content": request})
        messages.append({"role": "assistant", "content": f"{call}\n{DONE}"})
    messages.append({"role": "user", "content": "\n\n".join([*shown, task.prompt])})
    held, text = {"structured_outputs": {"regex": grammar(list(known.values()))}}, ""
    for _ in range(TOOL_ROUNDS):
        reply = client.chat.completions.create(
            model="policy", messages=messages, max_tokens=MAX_TOKENS, temperature=0, extra_body=held
        )
        text, results, failed = (reply.choices[0].message.content or "").strip(), [], False
        for name, values in _CALL.findall(text):
            results.append(f"{name}: {json.dumps(result := carry_out(name, values, known, tools))}")
            if failed := isinstance(result, dict) and bool(result.get("error")):
                break  # Later calls may have depended on the one that failed.
        if not results or (text.endswith(DONE) and not failed):
            break
        messages.append({"role": "assistant", "content": text})
        messages.append({"role": "user", "content": "\n".join(results)})
    return _CALL.sub("", text).strip()
