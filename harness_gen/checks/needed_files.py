"""Notices that a seed imports a module that was left out of it."""

import ast
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from archive.records import Harness
from harness_gen.files import ENTRY, Listing

_Import = ast.Import | ast.ImportFrom


def _unconditional_imports(node: ast.AST) -> Iterator[_Import]:
    """Yield the imports outside `try` and `if`, where a program tolerates a missing module."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, _Import):
            yield child
        elif isinstance(child, ast.stmt) and not isinstance(child, ast.Try | ast.If):
            is_suppressed = isinstance(child, ast.With) and "suppress" in ast.dump(child.items[0])
            if not is_suppressed:
                yield from _unconditional_imports(child)


def _files_for(statement: _Import, importer: str) -> Iterator[str]:
    """Yield the paths inside the harness that the statement would load, if they exist."""
    modules = [alias.name.split(".") for alias in statement.names]
    if isinstance(statement, ast.ImportFrom):
        package = PurePosixPath(importer).parts[: -statement.level] if statement.level else ()
        named = statement.module.split(".") if statement.module else []
        modules = [[*package, *named, *module] for module in modules]
    for parts in modules:
        for length in range(1, len(parts) + 1):
            stem = "/".join(parts[:length])
            yield from (f"{stem}.py", f"{stem}/__init__.py")


def ignored_import_problem(harness: Harness, seed: Path, listing: Listing) -> str | None:
    """Follow the imports from harness.py, and describe the first one that is ignored."""
    reached = [ENTRY]
    for importer in reached:
        for statement in _unconditional_imports(ast.parse(harness.files[importer])):
            for name in _files_for(statement, importer):
                if name in harness.files and name not in reached:
                    reached.append(name)
                elif (rule := listing.rule_for(name)) and (seed / name).is_file():
                    return (
                        f"{importer} line {statement.lineno} imports {name}, which is left out "
                        f"because of {rule.source}. Remove the import, or, if the file holds no "
                        f'secret, add "!{listing.ignored_part(name)}" to harness.ignore.'
                    )
    return None
