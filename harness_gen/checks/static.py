"""Checks that a harness is a tree of files that can be written out and imported."""

import ast
from pathlib import PurePosixPath

from archive.records import Harness
from harness_gen.files import ENTRY, LARGEST_BYTES, is_kept


def defines_run(source: str) -> bool:
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name == "run":
            return True
        if isinstance(node, ast.alias) and (node.asname or node.name) in ("run", "*"):
            return True
        if isinstance(node, ast.Name) and node.id == "run" and isinstance(node.ctx, ast.Store):
            return True
    return False


def syntax_problem(name: str, source: str) -> str | None:
    try:
        # Compiling finds what parsing does not, such as a return outside a function.
        compile(source, name, "exec", dont_inherit=True)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        line, reason = getattr(error, "lineno", None) or 1, getattr(error, "msg", error)
        text = (getattr(error, "text", None) or "").strip()[:200]
        quotation = f", in `{text}`" if text else ""
        return f"{name} line {line}: {reason}{quotation}. Correct the syntax."
    return None


def tree_problem(harness: Harness) -> str | None:
    """Describe what is wrong with the harness's paths or size, or return None."""
    for name in harness.files:
        parts = name.split("/")
        plain = name.isprintable() and "\\" not in name and len(name.encode()) < 250
        if not plain or not all(part and is_kept(part) for part in parts):
            return (
                f"{name!r} is not a path inside the harness. Use a relative path with forward "
                'slashes, no ".." and no hidden part.'
            )
        if clash := harness.files.keys() & map(str, PurePosixPath(name).parents):
            return f"{min(clash)} is both a file and a folder. Rename one."
    if ENTRY not in harness.files:
        return f"There is no {ENTRY}. Add one that defines run(task, client, tools)."
    if sum(len(text.encode()) for text in harness.files.values()) > LARGEST_BYTES:
        return "The harness holds over 4 MB. Keep only its source and prompts in it."
    return None


def static_problem(harness: Harness) -> str | None:
    """Describe the first fault in the harness's paths, syntax or entry point, or return None."""
    if problem := tree_problem(harness):
        return problem
    for name, text in harness.files.items():
        if name.endswith(".py") and (problem := syntax_problem(name, text)):
            return problem
    if not defines_run(harness.files[ENTRY]):
        return f"{ENTRY} does not define run. Add `def run(task, client, tools):`."
    return None
