"""Finds and changes a module's constants with LibCST, leaving the rest of it as it was written."""

import ast
import json
import pprint
import re
from collections.abc import Mapping
from typing import Any

import libcst as cst
import libcst.matchers as m

_SAMPLING_ARGUMENTS = ("temperature", "max_tokens", "max_completion_tokens", "top_p")


def _assigned_name(node: cst.CSTNode) -> str | None:
    target: cst.CSTNode | None = None
    if isinstance(node, cst.Assign) and len(node.targets) == 1:
        target = node.targets[0].target
    elif isinstance(node, cst.AnnAssign):
        target = node.target
    return target.value if isinstance(target, cst.Name) else None


def _sites(module: cst.Module) -> dict[str, cst.BaseExpression]:
    """Return top-level assignments keyed by name, and literal sampling arguments by `name=`."""
    sites = {}
    for argument in m.findall(module, m.Arg(keyword=m.Name(), value=m.Integer() | m.Float())):
        assert isinstance(argument, cst.Arg) and argument.keyword is not None
        if argument.keyword.value in _SAMPLING_ARGUMENTS:
            sites[f"{argument.keyword.value}="] = argument.value
    for line in module.body:
        for statement in line.body if isinstance(line, cst.SimpleStatementLine) else []:
            name, value = _assigned_name(statement), getattr(statement, "value", None)
            if name and value and not name.startswith("_"):
                sites[name] = value
    return sites


def read_constants(source: str) -> dict[str, Any]:
    module, constants = cst.parse_module(source), {}
    for name, node in _sites(module).items():
        try:
            constants[name] = ast.literal_eval(module.code_for_node(node))
        except (ValueError, SyntaxError, TypeError):
            continue  # The value is computed, so it is not a constant.
    return constants


def _code(value: Any) -> str:
    if isinstance(value, list):
        return "[\n" + "".join(f"    {_code(item)},\n" for item in value) + "]" if value else "[]"
    if isinstance(value, str) and len(value) > 80:
        # Break at a space, if one is near.
        pieces = re.findall(r"(?s).{1,80}\Z|.{40,79}\s|.{80}", value)
        return "(\n" + "".join(f"    {_code(piece)}\n" for piece in pieces) + ")"
    return (
        json.dumps(value, ensure_ascii=False) if isinstance(value, str) else pprint.pformat(value)
    )


def set_constants(source: str, values: Mapping[str, Any]) -> str:
    module = cst.parse_module(source)
    for name, value in values.items():
        replaced = module.deep_replace(_sites(module)[name], cst.parse_expression(_code(value)))
        module = cst.ensure_type(replaced, cst.Module)
    return module.code
