"""Finds sequences of tool calls where one result feeds a later call, and writes each as a tool."""

import json
import keyword
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from archive.episodes import ToolCall
from harness_gen.briefs.demonstrations import Demonstration

_FEWEST_SEEN = 3
_MOST_ROUTINES = 8
_SHORTEST_QUOTE = 3  # characters
_HEADER = '"""Tools of the harness\'s own. `call(name, **arguments)` runs one of the suite\'s."""\n'

# The parts of an argument: ("name", a parameter or part of a result) or ("value", a literal).
Pieces = list[tuple[str, Any]]
Known = dict[str, Any]  # values, keyed by the expression that gives each


@dataclass(frozen=True)
class Routine:
    """Describes a recurring sequence of tool calls that can be offered as one tool."""

    name: str
    parameters: dict[str, tuple[int, str]]  # each with the step and argument where it first appears
    kinds: dict[str, str]
    steps: list[tuple[str, dict[str, Pieces]]]

    def arguments_for(self, calls: Sequence[ToolCall]) -> dict[str, Any] | None:
        """Return the arguments for which it would make exactly these calls, or None."""
        if [(c.name, set(c.arguments)) for c in calls] != [(t, set(a)) for t, a in self.steps]:
            return None
        given = {name: calls[step].arguments[key] for name, (step, key) in self.parameters.items()}
        known = given | {k: v for step, call in enumerate(calls) for k, v in _result(step, call)}
        made = [{key: _value(pieces, known) for key, pieces in a.items()} for _, a in self.steps]
        return given if made == [call.arguments for call in calls] else None


def _parts(expression: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for key, part in value.items():
            yield from _parts(f"{expression}[{json.dumps(key)}]", part)
    elif isinstance(value, list) and value:
        yield from _parts(f"{expression}[0]", value[0])
    else:
        yield expression, value


def _result(step: int, call: ToolCall) -> Iterator[tuple[str, Any]]:
    return _parts(f"result_{step + 1}", call.result)


def _value(pieces: Pieces, known: Known) -> Any:
    values = [known.get(item) if kind == "name" else item for kind, item in pieces]
    return values[0] if len(values) == 1 else "".join(map(str, values))


def _quoting(text: str, known: Known) -> Pieces:
    names = {v: k for k, v in reversed(known.items()) if isinstance(v, str)}
    quotes = sorted((v for v in names if len(v) >= _SHORTEST_QUOTE), key=len, reverse=True)
    parts = re.split(f"({'|'.join(map(re.escape, quotes))})", text) if quotes else [text]
    return [("name", names[p]) if p in quotes else ("value", p) for p in parts if p]


def _explained(values: list[Any], knowns: list[Known]) -> Pieces | None:
    """Return an expression that gives each sequence's value from its earlier values, or None."""
    ways: list[Pieces] = [[("name", name)] for name in knowns[0]] + [[("value", values[0])]]
    if isinstance(values[0], str):
        ways.append(_quoting(values[0], knowns[0]))
    return next((way for way in ways if [_value(way, known) for known in knowns] == values), None)


def _identifier(text: str, taken: Sequence[str]) -> str:
    name = re.sub(r"\W", "_", text, flags=re.ASCII).strip("_")
    name = name if name.isidentifier() and not keyword.iskeyword(name) else f"the_{name}"
    return _identifier(f"other_{name}", taken) if name in taken else name


def _routine(runs: list[list[ToolCall]], taken: list[str]) -> Routine | None:
    knowns: list[Known] = [{} for _ in runs]
    parameters: dict[str, tuple[int, str]] = {}
    steps: list[tuple[str, dict[str, Pieces]]] = []
    for step, first in enumerate(runs[0]):
        steps.append((first.name, {}))
        for key in first.arguments:
            values = [run[step].arguments[key] for run in runs]
            if (pieces := _explained(values, knowns)) is None:
                name = _identifier(key, ["call", *parameters])
                parameters[name], pieces = (step, key), [("name", name)]
                knowns = [
                    {name: value} | known for value, known in zip(values, knowns, strict=True)
                ]
            steps[-1][1][key] = pieces
        knowns = [
            known | dict(_result(step, run[step])) for known, run in zip(knowns, runs, strict=True)
        ]
    used = {
        item for _, made in steps for way in made.values() for kind, item in way if kind == "name"
    }
    if used <= parameters.keys():
        # No call needs an earlier result, so the model can already write them all at once.
        return None
    tools = [tool for tool, _ in steps]
    kinds = {name: type(knowns[0][name]).__name__ for name in parameters}
    return Routine(_identifier("_and_".join(tools[-2:]), taken + tools), parameters, kinds, steps)


def find_routines(demonstrations: Sequence[Demonstration]) -> list[Routine]:
    """Return routines for the most frequent call sequences that pass a result along."""
    runs = defaultdict(list)
    for calls in (demo.calls for demo in demonstrations if len(demo.calls) > 1):
        runs[tuple((call.name, *sorted(call.arguments)) for call in calls)].append(calls)
    routines: list[Routine] = []
    for alike in sorted(runs.values(), key=len, reverse=True):
        if len(alike) < _FEWEST_SEEN:
            continue
        if routine := _routine(alike, [earlier.name for earlier in routines]):
            routines.append(routine)
    return routines[:_MOST_ROUTINES]


def _expression(pieces: Pieces) -> str:
    code = [
        item if kind == "name" else json.dumps(item) if isinstance(item, str) else repr(item)
        for kind, item in pieces
    ]
    if len(code) == 1:
        return code[0]
    return " + ".join(
        f"str({c})" if kind == "name" else c for c, (kind, _) in zip(code, pieces, strict=True)
    )


def _function(routine: Routine) -> str:
    kinds = {
        name: "" if kind == "NoneType" else f": {kind}" for name, kind in routine.kinds.items()
    }
    signature = ", ".join(["call", *(name + kind for name, kind in kinds.items())])
    about = ", then ".join(re.sub(r"[^\w.-]", " ", tool) for tool, _ in routine.steps)
    lines = [f"def {routine.name}({signature}):", f'    """{about}."""']
    for step, (tool, made) in enumerate(routine.steps, start=1):
        arguments = [
            f"{key}={_expression(way)}"
            if _identifier(key, []) == key
            else f"**{{{json.dumps(key)}: {_expression(way)}}}"
            for key, way in made.items()
        ]
        start = "return" if step == len(routine.steps) else f"result_{step} ="
        lines.append(f"    {start} call({', '.join([json.dumps(tool), *arguments])})")
    return "\n".join(lines) + "\n"


def source_of(routines: Sequence[Routine]) -> str:
    return "\n\n".join([_HEADER, *map(_function, routines)])
