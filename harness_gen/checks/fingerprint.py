"""Hashes a harness by what it does, so that a reworded copy is not scored again."""

import ast

from archive.records import Harness, content_id

_Function = ast.FunctionDef | ast.AsyncFunctionDef
_READS_DOCSTRINGS = ("__doc__", "getdoc")
_READS_NAMES = ("locals", "vars", "eval", "exec")


def _used_as_values(trees: list[ast.Module]) -> set[str]:
    """Return the names that are used without being called, as a tool given to a framework is."""
    nodes = [node for tree in trees for node in ast.walk(tree)]
    called = {id(node.func) for node in nodes if isinstance(node, ast.Call)}
    return {
        node.id if isinstance(node, ast.Name) else node.attr
        for node in nodes
        if isinstance(node, ast.Name | ast.Attribute) and id(node) not in called
    }


def _drop_unread_docstrings(tree: ast.Module, used_as_values: set[str]) -> None:
    for node in ast.walk(tree):
        if isinstance(node, _Function) and (node.decorator_list or node.name in used_as_values):
            continue
        if isinstance(node, ast.Module | _Function) and ast.get_docstring(node) is not None:
            del node.body[0]


def _number_locals(function: _Function) -> None:
    nodes = list(ast.walk(function))
    names = [node for node in nodes if isinstance(node, ast.Name)]
    if any(name.id in _READS_NAMES for name in names):
        return
    fixed = {node.arg for node in nodes if isinstance(node, ast.arg)}
    fixed |= {
        n for node in nodes if isinstance(node, ast.Global | ast.Nonlocal) for n in node.names
    }
    stored = dict.fromkeys(
        n.id for n in names if isinstance(n.ctx, ast.Store) and n.id not in fixed
    )
    numbers = {name: str(number) for number, name in enumerate(stored)}
    for name in names:
        name.id = numbers.get(name.id, name.id)


def fingerprint(harness: Harness) -> str:
    """Return a hash that ignores comments, layout, local names and docstrings that nothing reads.

    Constants and text files do change it.
    """
    sources = {name: text for name, text in harness.files.items() if name.endswith(".py")}
    try:
        trees = {name: ast.parse(text) for name, text in sources.items()}
        used_as_values = _used_as_values(list(trees.values()))
        reads_docstrings = any(
            word in text for text in sources.values() for word in _READS_DOCSTRINGS
        )
        for tree in trees.values():
            if not reads_docstrings:
                _drop_unread_docstrings(tree, used_as_values)
            for node in tree.body:
                if isinstance(node, _Function):
                    _number_locals(node)
        return content_id(harness.files | {name: ast.dump(tree) for name, tree in trees.items()})
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return harness.id
