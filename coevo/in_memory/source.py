"""Finds the source of a function or a class that was defined in a notebook cell or in a file."""

import __future__

import ast
import inspect
import linecache
import sys
import textwrap
import warnings
from dataclasses import dataclass
from types import CodeType, FunctionType
from typing import Any

from coevo.in_memory.bytecode import instructions, with_nested

FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
LAZY_ANNOTATIONS = __future__.annotations.compiler_flag


class CannotCarry(Exception):
    """Signals that part of an agent cannot be written into a harness. It says what to try."""


@dataclass
class Definition:
    """Holds the syntax tree of one definition, and the text of the cell or file that it is in."""

    node: Any
    around: str

    def text(self) -> str:
        """Return the source as it was typed, with its comments, unless `node` has been changed."""
        node = self.node
        first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
        typed = textwrap.dedent("\n".join(self.around.split("\n")[first - 1 : node.end_lineno]))
        tree = parsed(typed)
        is_the_same = tree and [ast.dump(part) for part in tree.body] == [ast.dump(node)]
        return typed if is_the_same else ast.unparse(node)


def parsed(text: str) -> ast.Module | None:
    """Parse the text, or return None if it is not Python."""
    try:
        with warnings.catch_warnings(action="ignore"):  # The user saw them when it first ran.
            return ast.parse(text)
    except (SyntaxError, ValueError):
        return None


def _compiled(tree: ast.Module, like: CodeType) -> CodeType:
    flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT | like.co_flags & LAZY_ANNOTATIONS
    with warnings.catch_warnings(action="ignore"):
        return compile(tree, like.co_filename, "exec", flags, dont_inherit=True)


def _starts_where(node: FunctionNode, code: CodeType) -> bool:
    first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
    return first == code.co_firstlineno and getattr(node, "name", "<lambda>") == code.co_name


def _holds_the_code(node: ast.Lambda, code: CodeType) -> bool:
    """Tell lambdas on one line apart, by where in the line their instructions came from."""
    body = node.body
    spans = [span for span in code.co_positions() if None not in span and span[2:] != (0, 0)]
    start, end = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
    return any(start <= (span[0], span[2]) and (span[1], span[3]) <= end for span in spans)


def function_definition(function: FunctionType) -> Definition:
    """Return a function's definition, having checked that it is the code that would run."""
    code = function.__code__
    linecache.checkcache(code.co_filename)
    text = "".join(linecache.getlines(code.co_filename, function.__globals__))
    tree = parsed(text)
    if not text or tree is None:
        raise CannotCarry(
            f"the source of `{code.co_name}` cannot be read. Define it in a file or in a notebook "
            "cell, without a cell magic"
        )
    nodes = [n for n in ast.walk(tree) if isinstance(n, FunctionNode) and _starts_where(n, code)]
    if len(nodes) > 1:
        nodes = [n for n in nodes if isinstance(n, ast.Lambda) and _holds_the_code(n, code)]
    same_place = (
        other
        for other in with_nested(_compiled(tree, code))
        if (other.co_name, other.co_firstlineno) == (code.co_name, code.co_firstlineno)
    )
    if not nodes or instructions(code) not in map(instructions, same_place):
        raise CannotCarry(
            f"{code.co_filename} has changed since `{code.co_name}` was loaded from it. Reload "
            "it, or restart Python"
        )
    return Definition(nodes[-1], text)  # The innermost comes last.


def _check_attributes(kind: type, node: ast.ClassDef, namespace: dict[str, Any]) -> None:
    """Refuse a class with a constant that running its definition again would not give."""
    written: dict[str, Any] = {}
    for statement in node.body:
        if isinstance(statement, ast.Assign | ast.AnnAssign):
            targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
            written |= dict.fromkeys(map(ast.unparse, targets), statement.value)
    for name, expression in written.items():
        current = again = vars(kind).get(name)
        if isinstance(expression, ast.Constant):
            again = expression.value
        elif isinstance(expression, ast.Name) and expression.id not in written:
            again = namespace.get(expression.id, current)
        if type(current) in (str, int, float, bool) and current != again:
            raise CannotCarry(
                f"`{kind.__name__}.{name}` is not what the class's definition gives now. Put the "
                "value that you want in the definition, and run it again"
            )


def class_definition(kind: type) -> Definition:
    """Return a class's definition. A notebook's class is looked for in the latest cell first."""
    module = sys.modules.get(kind.__module__)
    texts = list(reversed(getattr(module, "_ih", [])))  # IPython's list of the cells that have run
    if file := getattr(module, "__file__", None):
        texts.append("".join(linecache.getlines(file)))
    is_current = getattr(module, kind.__qualname__, None) is kind
    for text in texts if is_current else ():
        tree = parsed(text)
        for node in reversed(tree.body if tree else []):
            if isinstance(node, ast.ClassDef) and node.name == kind.__name__:
                _check_attributes(kind, node, vars(module))
                return Definition(node, text)
    raise CannotCarry(
        f"the source of the class `{kind.__name__}` cannot be found. Define it at the top level of "
        "a cell or a file, and then run the cells that use it again"
    )


def takes(function: Any, count: int) -> bool:
    """Return whether a callable accepts that many positional arguments."""
    try:
        inspect.signature(function).bind(*[None] * count)
    except TypeError:
        return False
    except ValueError:  # Some built-in functions do not describe their parameters.
        return True
    return True
