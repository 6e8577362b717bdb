"""Matches calls against BFCL's accepted values, by the rules of its AST checker for Python.

The rules are kept with their quirks, so that a call passes here if it passes there.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from evaluators.scoring.calls import Call, count_problem

OPTIONAL = ""  # Among the accepted values, it means that the argument may be left out.
TYPES: dict[str, type] = {
    "string": str,
    "integer": int,
    "float": float,
    "boolean": bool,
    "array": list,
    "tuple": list,
    "dict": dict,
    "any": str,
}
_IGNORED = re.compile(r"[ ,./\-_*^]")
_LARGEST_FLOAT = 1e308


def _standard(value: Any) -> Any:
    """Drop a string's case, spaces and some punctuation. Return any other value unchanged."""
    if not isinstance(value, str):
        return value
    return _IGNORED.sub("", value).lower().replace("'", '"')


def _listed_type(accepted: Sequence[Any]) -> type | None:
    return next((type(value) for value in accepted if value != OPTIONAL), None)


def _items_have_type(items: list[Any], declared: type, accepted: Sequence[Any]) -> bool:
    """An item may have the declared type, or that of the items in an accepted list."""
    return any(
        not isinstance(option, list)
        or all(type(item) in (declared, _listed_type(option)) for item in items)
        for option in accepted
    )


def _dict_matches(given: Any, option: Any) -> bool:
    """`option` lists the accepted values of each key. Anything nested deeper must be equal."""
    if not isinstance(given, dict) or not isinstance(option, dict) or given.keys() - option.keys():
        return False
    return all(
        isinstance(values, list)
        and (
            _standard(given[key]) in map(_standard, values) if key in given else OPTIONAL in values
        )
        for key, values in option.items()
    )


def _list_matches(given: list[Any], option: Any, of_dicts: bool) -> bool:
    if not isinstance(option, list | str) or len(given) != len(option):
        return False  # OPTIONAL has no items, so an empty list matches it.
    if of_dicts:
        return all(map(_dict_matches, given, option))
    return [*map(_standard, given)] == [*map(_standard, option)]


def _shown(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def value_problem(value: Any, schema: dict[str, Any], accepted: Sequence[Any]) -> str | None:
    """Return what is wrong with an argument's value, as the end of a sentence, or None."""
    declared, listed = TYPES[schema["type"]], _listed_type(accepted)
    item_type = TYPES.get(schema.get("items", {}).get("type")) if declared is list else None
    if declared is float and type(value) is int and abs(value) < _LARGEST_FLOAT:
        value = float(value)
    if type(value) not in (declared, listed):
        return f"is {_shown(value)}, which is not of type {schema['type']}"
    if item_type and isinstance(value, list) and not _items_have_type(value, item_type, accepted):
        return f"is {_shown(value)}, whose items are not all of type {schema['items']['type']}"

    if listed not in (declared, None):
        # BFCL takes an accepted value of another type for a variable's name, and compares exactly.
        matches = value in accepted
    elif declared is dict:
        matches = any(_dict_matches(value, option) for option in accepted)
    elif declared is list:
        matches = any(_list_matches(value, option, item_type is dict) for option in accepted)
    else:
        matches = _standard(value) in map(_standard, accepted)
    if matches:
        return None
    options = ["left out" if option == OPTIONAL else _shown(option) for option in accepted]
    return f"is {_shown(value)}, but should be {' or '.join(options)}"


def _example(option: Any) -> Any:
    """Turn an accepted value into an argument, by taking the first choice for each key in it."""
    if isinstance(option, list):
        return [_example(item) for item in option]
    if not isinstance(option, dict) or not all(isinstance(v, list) and v for v in option.values()):
        return option
    return {key: _example(values[0]) for key, values in option.items() if values[0] != OPTIONAL}


def _is_stated(value: Any, request: str) -> bool:
    if isinstance(value, list):
        return bool(value) and all(_is_stated(item, request) for item in value)
    if type(value) not in (str, int, float) or value == OPTIONAL:
        return False
    text = str(value).removesuffix(".0") if isinstance(value, float) else str(value)
    return bool(re.search(rf"(?<!\w){re.escape(text)}(?!\w)", request, re.IGNORECASE))


@dataclass(frozen=True)
class Expected:
    """Describes one call that a task asks for."""

    name: str
    parameters: dict[str, Any]  # the function's schema, with BFCL's names for types
    accepted: dict[str, list[Any]]  # the values that each argument may have

    def problem(self, call: Call) -> str | None:
        """Return the first thing that is wrong with the call, or None if it matches."""
        if call["name"] != self.name:
            return f"It calls {call['name']}, not {self.name}."
        arguments, schemas = call["arguments"], self.parameters["properties"]
        needed = [key for key, values in self.accepted.items() if OPTIONAL not in values]
        for key in (*self.parameters.get("required", []), *needed):
            if key not in arguments:
                return f"{self.name} lacks the argument {key}."
        for key, value in arguments.items():
            if key not in schemas or key not in self.accepted:
                return f"{self.name} should not be given {key}."
            if problem := value_problem(value, schemas[key], self.accepted[key]):
                return f"The argument {key} of {self.name} {problem}."
        return None

    def reference(self, request: str = "") -> Call:
        """Return an accepted call, with the request's own values where there is a choice.

        An argument that the request does not state is left out if it may be. References that spell
        out defaults would teach a model to invent optional arguments.
        """
        arguments, schemas = {}, self.parameters["properties"]
        for key, values in self.accepted.items():
            examples = [_example(option) for option in values] if key in schemas else []
            passing = [one for one in examples if not value_problem(one, schemas[key], values)]
            stated = [one for one in passing if _is_stated(one, request)]
            may_be_left_out = OPTIONAL in values and key not in self.parameters.get("required", [])
            if stated:
                arguments[key] = stated[0]
            elif passing and not may_be_left_out:
                arguments[key] = min(passing, key=lambda one: one == OPTIONAL)
        return {"name": self.name, "arguments": arguments}


def calls_problem(given: Sequence[Call], expected: Sequence[Expected]) -> str | None:
    """Return why the calls are wrong, or None. Each expected call takes the first that matches."""
    if problem := count_problem(given, len(expected)):
        return problem
    spare = list(given)
    for wanted in expected:
        problems = [wanted.problem(call) for call in spare]
        if None not in problems:
            names = [call["name"] for call in spare]
            return problems[names.index(wanted.name) if wanted.name in names else 0]
        del spare[problems.index(None)]
    return None
