"""Writes, reads and compares answers that are function calls. The calls are never executed."""

import ast
import json
import re
import warnings
from collections.abc import Sequence
from typing import Any

from archive.episodes import Task
from evaluators.runtime.tool_calls import parsed
from evaluators.suite import Grade

Call = dict[str, Any]  # {"name": ..., "arguments": {...}}

SCORING = (
    'An answer scores 1 if it is a JSON list of {"name": ..., "arguments": {...}} with the same '
    "calls as the reference, in any order. If the reference makes no call, it must make none."
)
_TAGGED = re.compile(r"<tool_call>(.*?)(?:</tool_call>|(?=<tool_call>)|\Z)", re.DOTALL)
_FENCED = re.compile(r"```(?:[\w-]*[ \t]*\n|json)?(.*?)```", re.DOTALL)
_START_OF_A_CALL = re.compile(
    r"""<tool_call>|\{\s*["']name["']\s*:\s*["'][^"']*["']\s*,\s*["'](?:arguments|parameters)"""
    r"""|\A[\s\[`]*(?:\{\s*["'](?:name|function|tool_calls)["']|[A-Za-z_][\w.]*\()"""
)
_JSON_NAMES = {"true": True, "false": False, "null": None}
_UNREADABLE = (ValueError, SyntaxError, TypeError, RecursionError, MemoryError)


def offers_functions(task: Task) -> bool:
    """Return whether the task's answer is calls to the functions in its inputs, or else no call."""
    tools = task.inputs.get("tools")
    if not isinstance(tools, list) or not tools:
        return False
    return all(isinstance(tool, dict) and tool.keys() & {"function", "name"} for tool in tools)


def calls_text(calls: Sequence[Call]) -> str:
    """Write calls in the canonical form: a JSON list of names and arguments, on one line."""
    plain = [{"name": call["name"], "arguments": call["arguments"]} for call in calls]
    return json.dumps(plain, ensure_ascii=False)


def unordered_text(calls: Sequence[Call]) -> str:
    """Write calls so that the order of the calls, and of their keys, makes no difference."""
    texts = sorted(json.dumps(call, ensure_ascii=False, sort_keys=True) for call in calls)
    return f"[{', '.join(texts)}]"


def api_name(name: str) -> str:
    """Return a function's name as hosted APIs accept it, with underscores for dots and the like."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64]


def _from_data(data: Any) -> list[Call]:
    if isinstance(data, list):
        return [call for item in data for call in _from_data(item)]
    if not isinstance(data, dict):
        raise ValueError("not a call")
    for wrapper in ("tool_calls", "function_call", "function"):
        if isinstance(data.get(wrapper), list | dict):
            return _from_data(data[wrapper])
    # An object with a name and other fields, such as a person's record, is not a call.
    keys = [key for key in ("arguments", "parameters") if key in data]
    if not isinstance(data.get("name"), str) or (not keys and len(data) > 1):
        raise ValueError("not a call")
    given = data[keys[0]] if keys else None
    arguments = {} if given in (None, "") else parsed(given)
    if not isinstance(arguments, dict):
        raise ValueError("the arguments are not an object")
    return [{"name": data["name"], "arguments": arguments}]


def _value(node: ast.expr | None) -> Any:
    """Evaluate a literal as JSON data. A bare name, such as a variable's, is read as a string."""
    if isinstance(node, ast.List | ast.Tuple):
        return [_value(item) for item in node.elts]
    if isinstance(node, ast.Dict):
        return {str(_value(k)): _value(v) for k, v in zip(node.keys, node.values, strict=True)}
    if isinstance(node, ast.Name):
        return _JSON_NAMES.get(node.id, node.id)
    if node is None:
        raise ValueError("unpacking is not a literal")
    return json.loads(json.dumps(ast.literal_eval(node)))


def _from_python(node: ast.expr) -> list[Call]:
    if isinstance(node, ast.List | ast.Tuple):
        return [call for item in node.elts for call in _from_python(item)]
    if not isinstance(node, ast.Call):
        return _from_data(_value(node))
    name = ast.unparse(node.func)
    if node.args or not re.fullmatch(r"[\w.]+", name) or not all(k.arg for k in node.keywords):
        raise ValueError("a call's arguments must each have a name")
    return [{"name": name, "arguments": {k.arg: _value(k.value) for k in node.keywords}}]


def _read(text: str) -> list[Call]:
    try:
        return _from_data(json.loads(text))
    except json.JSONDecodeError:
        with warnings.catch_warnings(action="ignore"):  # Python warns of odd escapes in strings.
            statements = ast.parse(text.strip()).body
    expressions = [one.value for one in statements if isinstance(one, ast.Expr)]
    if not statements or len(expressions) < len(statements):
        raise ValueError("not a call")
    return [call for expression in expressions for call in _from_python(expression)]


def calls_in(answer: str) -> list[Call] | None:
    """Read the calls in an answer. Return None for prose or a broken call, and [] only for `[]`.

    This reads the canonical form, one object, OpenAI's form with the arguments as a string, and
    Python's syntax with named arguments. Each may be bare, in `<tool_call>` tags or in code fences.
    """
    for pieces in ([answer], _TAGGED.findall(answer), _FENCED.findall(answer)):
        try:
            if pieces:
                return [call for piece in pieces for call in _read(piece)]
        except _UNREADABLE:
            continue
    return None


def calls_made(answer: str) -> list[Call] | None:
    """Read an answer as `calls_in` does, but take prose for a decision to make no call.

    An empty answer, and a call that is broken or cut off, decide nothing. They give None.
    """
    calls = calls_in(answer)
    if calls is None and answer.strip() and not _START_OF_A_CALL.search(answer):
        return []
    return calls


def unreadable(task: Task, answer: str) -> Grade:
    """Grade an answer for which `calls_made` gives None."""
    problem = "The call cannot be read." if answer.strip() else "The answer is empty."
    return Grade(0.0, f"{problem} Expected: {task.answer}", malformed=True)


def count_problem(given: Sequence[Call], wanted: int) -> str | None:
    """Return what is wrong with the number of calls, or None."""
    if len(given) == wanted:
        return None
    if not given:
        return "It makes no call."
    names = ", ".join(call["name"] for call in given)
    if not wanted:
        return f"It calls {names}, but no call is right."
    return f"It makes the wrong number of calls: {len(given)} ({names}), not {wanted}."


def _equal(given: Any, wanted: Any) -> bool:
    """Compare JSON values. 1 equals 1.0, but not true."""
    if isinstance(given, dict) and isinstance(wanted, dict):
        return given.keys() == wanted.keys() and all(_equal(given[k], wanted[k]) for k in given)
    if isinstance(given, list) and isinstance(wanted, list):
        return len(given) == len(wanted) and all(map(_equal, given, wanted))
    return isinstance(given, bool) == isinstance(wanted, bool) and bool(given == wanted)


def _differences(given: Call, wanted: Call) -> list[str]:
    name, ours, theirs = wanted["name"], given["arguments"], wanted["arguments"]
    if given["name"] not in (name, api_name(name)):
        return [f"It calls {given['name']}, not {name}."]
    found = [f"{name} lacks the argument {key}." for key in theirs if key not in ours]
    for key, value in ours.items():
        if key not in theirs:
            found.append(f"{name} should not be given {key}.")
        elif not _equal(value, theirs[key]):
            shown = [json.dumps(one, ensure_ascii=False) for one in (value, theirs[key])]
            found.append(f"The argument {key} of {name} is {shown[0]}, not {shown[1]}.")
    return found


def _problem(given: list[Call], wanted: list[Call]) -> str | None:
    if problem := count_problem(given, len(wanted)):
        return problem
    spare, missing = list(given), []
    for call in wanted:
        same = [at for at, one in enumerate(spare) if not _differences(one, call)]
        if same:
            del spare[same[0]]
        else:
            missing.append(call)
    if not missing:
        return None
    namesakes = [one for one in spare if api_name(one["name"]) == api_name(missing[0]["name"])]
    fewest = min((_differences(one, missing[0]) for one in namesakes or spare), key=len)
    return " ".join(fewest)


def same_calls(task: Task, answer: str) -> Grade:
    """Score 1 if the answer makes the reference's calls, in any order.

    If the reference is prose, the answer must make no call, and its wording is not compared.
    """
    given = calls_made(answer)
    if given is None:
        return unreadable(task, answer)
    problem = _problem(given, calls_in(task.answer) or [])
    feedback = f"{problem} Expected: {task.answer}" if problem else ""
    return Grade(float(problem is None), feedback, read_as=unordered_text(given))
