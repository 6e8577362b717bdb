"""Finds and preloads the installed packages that harnesses import."""

import ast
import contextlib
import importlib
import importlib.util
import os
import site
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath

from archive.layers import OUR_PACKAGES
from archive.records import Harness
from evaluators.runtime.routing import HOOKS_MODULE


def _imports(source: str) -> Iterator[str]:
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module


def _own_modules(sources: dict[str, str]) -> set[str]:
    """Return the names under which a harness may import its own files.

    A name further down, as in providers/anthropic.py, usually means the installed package.
    """
    changes_the_path = any("sys.path" in source for source in sources.values())
    own: set[str] = set()
    for name, source in sources.items():
        parts = PurePosixPath(name).with_suffix("").parts
        own.update(parts[:2] if parts[0] == "src" else parts[:1])
        if changes_the_path:
            own.update(parts[:-1] if parts[-1] in _packages_in(source) else parts)
    return own


def _packages_in(source: str) -> set[str]:
    return {module.partition(".")[0] for module in _imports(source)}


def imported_by(harnesses: Iterable[Harness]) -> list[str]:
    """Return the imported modules that are not the standard library's, coevo's or a harness's."""
    modules: set[str] = set()
    for harness in harnesses:
        sources = {name: text for name, text in harness.files.items() if name.endswith(".py")}
        others = _own_modules(sources).union(sys.stdlib_module_names, OUR_PACKAGES, [HOOKS_MODULE])
        imported = (module for source in sources.values() for module in _imports(source))
        modules.update(module for module in imported if module.partition(".")[0] not in others)
    return sorted(modules)


def _is_project(folder: Path) -> bool:
    return (folder / ".git").exists() or (folder / ".env").exists()


def _layers(folders: Iterable[str], hidden: Sequence[Path]) -> list[str]:
    """Return the folders that hold installed packages, and neither a project nor a hidden path."""
    paths = (Path(folder).resolve() for folder in folders if folder)
    return [
        str(path)
        for path in paths
        if any(path.glob("*.dist-info")) and not _is_project(path)
        if not any(secret.is_relative_to(path) for secret in hidden)
    ]


def python_path(hidden: Sequence[Path]) -> str:
    """Return the part of PYTHONPATH that holds installed packages."""
    return os.pathsep.join(_layers(os.environ.get("PYTHONPATH", "").split(os.pathsep), hidden))


def locations(modules: list[str], hidden: list[Path]) -> list[str]:
    """Return the places outside this environment's site-packages that the modules may need.

    These are the modules' own paths, as for an editable install, and the environment's other
    layers. A folder that contains a hidden path, such as the data or the run, is left out.
    """
    own = site.getsitepackages()
    places = _layers((folder for folder in sys.path if folder not in own), hidden)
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
