"""Finds and preloads the installed packages that harnesses import."""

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
    """Return the imported modules that are not the standard library's, coevo's or a harness's."""
    modules: set[str] = set()
    for harness in harnesses:
        sources = {name: text for name, text in harness.files.items() if name.endswith(".py")}
        own = {part.removesuffix(".py") for name in sources for part in PurePosixPath(name).parts}
        others = own.union(sys.stdlib_module_names, OURS)
        imported = (module for source in sources.values() for module in _imports(source))
        modules.update(module for module in imported if module.partition(".")[0] not in others)
    return sorted(modules)


def locations(modules: list[str], hidden: list[Path]) -> list[str]:
    """Return the paths of the modules, which for an editable install are outside site-packages.

    A package whose folder contains a hidden path, such as the data or the run, is left out.
    """
    places: list[str] = []
    for package in {module.partition(".")[0] for module in modules}:
        spec = importlib.util.find_spec(package)
        if spec and spec.submodule_search_locations:
            places += spec.submodule_search_locations
        elif spec and spec.has_location:
            places.append(spec.origin or "")
    return [
        place
        for place in places
        if Path(place).exists()
        if not any(path.is_relative_to(Path(place).resolve()) for path in hidden)
    ]


def preload(modules: list[str]) -> None:
    """Import the modules once, since an agent framework would cost every episode seconds."""
    for module in modules:
        # The episode that imports it will report the error.
        with contextlib.suppress(Exception, SystemExit):
            importlib.import_module(module)
