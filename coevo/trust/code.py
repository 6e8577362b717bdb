"""Finds the files of code that a campaign runs outside the sandbox, without loading any."""

import ast
import sys
from collections.abc import Iterator
from importlib.machinery import PathFinder, all_suffixes
from pathlib import Path

from coevo.settings.campaign import Campaign
from evaluators.scoring.scorers import split_reference
from evaluators.suites.own.suite import OwnSettings
from evaluators.suites.table.settings import TableSettings

_SUFFIXES = tuple(all_suffixes())


def code_file(campaign: Campaign) -> Path | None:
    """Return the file of the campaign's own suite or scorer, if it has one."""
    suite = campaign.suite
    if isinstance(suite, OwnSettings):
        return Path(suite.name)
    if isinstance(suite, TableSettings) and Path(suite.scorer).is_absolute():
        return Path(split_reference(suite.scorer)[0])
    return None


def _names_used(file: Path) -> Iterator[str]:
    """Yield the modules that a file imports, and each string that could name a .py file."""
    try:
        tree = ast.parse(file.read_bytes())
    except (OSError, SyntaxError, ValueError, RecursionError):
        return  # Python could not run it as source either
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module:
            yield node.module.partition(".")[0]
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.value.removesuffix(".py") + ".py"


def _hides_a_library(entry: Path) -> bool:
    """Return whether the entry would shadow a library, since its folder is searched first."""
    if entry.is_dir() and not any(entry.glob("__init__.*")):
        return False
    name = entry.name.partition(".")[0]
    libraries = [place for place in sys.path if Path(place).resolve() != entry.parent]
    return name in sys.stdlib_module_names or PathFinder.find_spec(name, libraries) is not None


def _modules_in(entry: Path) -> list[Path]:
    paths = entry.rglob("*") if entry.is_dir() else [entry]
    modules = (path for path in paths if path.name.endswith(_SUFFIXES) and path.is_file())
    return [path for path in modules if path.parent.name != "__pycache__"]


def with_its_imports(file: Path) -> list[Path]:
    """List a file, and then the modules beside it that running it may load."""
    neighbours = sorted(file.parent.iterdir())
    modules = [file]

    def add(entry: Path) -> None:
        modules.extend([module for module in _modules_in(entry) if module not in modules])

    for entry in filter(_hides_a_library, neighbours):
        add(entry)
    for module in modules:  # The list grows meanwhile, so imports of imports are followed.
        names = set(_names_used(module))
        for entry in neighbours:
            if entry.name in names or entry.name.partition(".")[0] in names:
                add(entry)
    return modules
