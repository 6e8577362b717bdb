"""The installed packages that harnesses import."""

import ast
import contextlib
import importlib
import importlib.util
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

from archive.records import Harness

OURS = ("coevo", "meta_agent", "harness_gen", "evaluators", "model_ops", "archive")


def _imports(source: str) -> Iterator[str]:
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module


def imported_by(harnesses: Iterable[Harness]) -> list[str]:
    """Modules that are neither the standard library's nor the harness's own."""
    modules: set[str] = set()
    for harness in harnesses:
        sources = {name: text for name, text in harness.files.items() if name.endswith(".py")}
        own = {part.removesuffix(".py") for name in sources for part in PurePosixPath(name).parts}
        others = own.union(sys.stdlib_module_names, OURS)
        found = (module for source in sources.values() for module in _imports(source))
        modules.update(module for module in found if module.partition(".")[0] not in others)
    return sorted(modules)


def locations(modules: list[str], hidden: list[Path]) -> list[str]:
    """Where they are, which for an editable install is outside site-packages. A package that has
    the data or the run in its folder is left out."""
    found: list[str] = []
    for package in {module.partition(".")[0] for module in modules}:
        if spec := importlib.util.find_spec(package):
            found += spec.submodule_search_locations or [spec.origin or ""] * spec.has_location
    return [
        place
        for place in found
        if Path(place).exists()
        if not any(path.is_relative_to(Path(place).resolve()) for path in hidden)
    ]


def preload(modules: list[str]) -> None:
    """An agent framework takes seconds to import, which every episode would pay again."""
    for module in modules:
        with contextlib.suppress(Exception, SystemExit):  # the episode that imports it will say
            importlib.import_module(module)
