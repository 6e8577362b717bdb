"""Adds builtin edits to any harness, and removes them again.

An edit is a file of `harness_gen.templates.edits`, copied into the harness's `coevo_edits` folder
with its constants filled in, and applied as a decorator on `run`.
"""

import re
from collections.abc import Mapping
from importlib.resources import files
from typing import Any

import libcst as cst
import libcst.matchers as m

from archive.records import Harness
from harness_gen.constants import read_constants, set_constants
from harness_gen.files import ENTRY

FOLDER = "coevo_edits"
# The decorators' order, outermost first, whatever the order in which the edits were made. A request
# is split before its parts are voted on, an answer is cleaned before it is checked, and so on.
ORDER = (
    "remember",
    "own_tools",
    "split_request",
    "trim_context",
    "check_with_tool",
    "vote",
    "fit_calls",
    "known_choices",
    "clean_up",
    "likely_answers",
    "learned_shape",
    "copied_fields",
    "call_advice",
    "hints",
    "nearest_examples",
    "skills",
    "short_prompt",
)
# These are the files that edits import. Each comes before those that it imports itself.
_SUPPORT = ("__init__", "wrapping", "tagger", "fields", "lists", "wording")
_OUR_IMPORT = m.SimpleStatementLine(
    body=[m.ImportFrom(module=m.Attribute(value=m.Name(FOLDER), attr=m.OneOf(*map(m.Name, ORDER))))]
)
_RUN = m.FunctionDef(name=m.Name("run"), asynchronous=None)
_ADAPTER = """

original_run = run


def run(task, client, tools):
    import asyncio

    answer = original_run(task, client, tools)
    return asyncio.run(answer) if asyncio.iscoroutine(answer) else answer
"""


def path_of(edit: str) -> str:
    return f"{FOLDER}/{edit}.py"


def _library(name: str) -> str:
    return (files("harness_gen.templates.edits") / f"{name}.py").read_text()


def edits_in(harness: Harness) -> dict[str, str]:
    """Return the source of each builtin edit that the harness has, by name."""
    return {name: harness.files[path_of(name)] for name in ORDER if path_of(name) in harness.files}


def settings_of(harness: Harness, edit: str) -> dict[str, Any]:
    return read_constants(harness.files.get(path_of(edit), ""))


def _decorated(source: str, edits: list[str]) -> str:
    module = cst.parse_module(source)
    if edits and not any(m.matches(statement, _RUN) for statement in module.body):
        module = cst.parse_module(source + _ADAPTER)  # `run` is imported, assigned or async
    body: list[Any] = [
        statement for statement in module.body if not m.matches(statement, _OUR_IMPORT)
    ]
    for index in [index for index, statement in enumerate(body) if m.matches(statement, _RUN)][-1:]:
        ours = m.Decorator(decorator=m.OneOf(*map(m.Name, ORDER)))
        theirs = [d for d in body[index].decorators if not m.matches(d, ours)]
        body[index] = body[index].with_changes(
            decorators=[*(cst.Decorator(cst.Name(name)) for name in edits), *theirs]
        )
    imports = [cst.parse_statement(f"from {FOLDER}.{name} import {name}") for name in sorted(edits)]
    preamble = m.SimpleStatementLine(body=[m.Import() | m.ImportFrom() | m.Expr(m.SimpleString())])
    index = next((index for index, s in enumerate(body) if not m.matches(s, preamble)), len(body))
    if imports and index:
        imports[0] = imports[0].with_changes(leading_lines=[cst.EmptyLine()])
    return module.with_changes(body=[*body[:index], *imports, *body[index:]]).code


def with_edits(harness: Harness, edits: Mapping[str, str]) -> Harness:
    """Return the harness with exactly these edits, which are given as source by name."""
    ours = {path_of(name) for name in (*ORDER, *_SUPPORT)}
    tree = {name: text for name, text in harness.files.items() if name not in ours}
    tree[ENTRY] = _decorated(tree[ENTRY], [name for name in ORDER if name in edits])
    tree |= {path_of(name): source for name, source in edits.items()}
    for name in _SUPPORT:
        sources = "\n".join(text for path, text in tree.items() if path in ours)
        imports = " ".join(re.findall(rf"from \.{name} import (.+)", sources))
        if imports or (edits and name == "__init__"):
            # The harness's copy may be from an earlier release, and is kept if it has every name
            # that is needed. So names may be added to the support files, but never removed.
            own = harness.files.get(path_of(name), "")
            suffices = own and all(needed in own for needed in re.findall(r"\w+", imports))
            tree[path_of(name)] = own if suffices else _library(name)
    return Harness(files=dict(sorted(tree.items())))


def add_edit(harness: Harness, edit: str, **settings: Any) -> Harness:
    return with_edits(harness, edits_in(harness) | {edit: set_constants(_library(edit), settings)})


def remove_edit(harness: Harness, edit: str) -> Harness:
    return with_edits(harness, {n: text for n, text in edits_in(harness).items() if n != edit})


def change_constant(harness: Harness, path: str, name: str, value: Any) -> Harness:
    return Harness(files=harness.files | {path: set_constants(harness.files[path], {name: value})})
