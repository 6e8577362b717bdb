"""What can be known to be wrong with a harness without running it."""

import ast

from archive.records import Harness
from harness_gen.files import ENTRY


def _binds_run(tree: ast.Module) -> bool:
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name == "run":
            return True
        if isinstance(node, ast.alias) and (node.asname or node.name) in ("run", "*"):
            return True
        if isinstance(node, ast.Name) and node.id == "run" and isinstance(node.ctx, ast.Store):
            return True
    return False


def static_problem(harness: Harness) -> str | None:
    for name, text in harness.files.items():
        if not name.endswith(".py"):
            continue
        try:
            tree = ast.parse(text, name)
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            line, reason = getattr(error, "lineno", None) or 1, getattr(error, "msg", error)
            return f"{name} line {line}: {reason}. Correct the syntax."
        if name == ENTRY and not _binds_run(tree):
            return f"{ENTRY} does not define run. Add `def run(task, client, tools):`."
    return None
