"""Reads what a function does from its compiled code, which is the same wherever it was typed."""

import dis
import functools
import sys
import sysconfig
from collections.abc import Iterator
from importlib.metadata import packages_distributions
from pathlib import Path
from types import CodeType
from typing import Any

from archive.layers import OUR_PACKAGES

# These differ between a notebook and a script, or with the layout of the lines.
_PADDING = ("NOP", "PUSH_NULL", "EXTENDED_ARG")


def _argument(value: Any) -> Any:
    if isinstance(value, CodeType):
        return instructions(value)
    return sorted(map(repr, value)) if isinstance(value, frozenset) else repr(value)


def instructions(code: CodeType) -> list[Any]:
    """Return the code's steps, which stay the same if comments, blank lines or its file change."""
    steps = [step for step in dis.get_instructions(code) if step.opname not in _PADDING]
    listed = []
    for step in steps:
        argument = step.argval
        if step.opcode in dis.hasjrel:
            argument = sum(other.offset < step.argval for other in steps)
        listed.append([step.opname.replace("LOAD_METHOD", "LOAD_ATTR"), _argument(argument)])
    return listed


def with_nested(code: CodeType) -> Iterator[CodeType]:
    """Yield the code, and that of every function, class and comprehension inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from with_nested(constant)


def names_in(code: CodeType, *operations: str) -> set[str]:
    """Return the names to which the code applies any of the operations, such as LOAD_GLOBAL."""
    steps = (step for part in with_nested(code) for step in dis.get_instructions(part))
    return {step.argval for step in steps if step.opname in operations}


@functools.cache
def _installed_packages() -> set[str]:
    return set(packages_distributions())


def is_library(module: str | None) -> bool:
    """Return whether a module is installed or part of Python, and so is not the user's own code."""
    package = (module or "__main__").partition(".")[0]
    if package == "__main__" or package not in sys.modules:
        return False
    if package in OUR_PACKAGES:
        return True
    loaded = sys.modules[package]
    place = getattr(loaded, "__file__", None) or next(iter(getattr(loaded, "__path__", ())), None)
    if place is None:
        return package in sys.stdlib_module_names
    return is_library_file(package, Path(place))


def is_library_file(package: str, file: Path) -> bool:
    """Return whether a package's file is installed, perhaps in editable mode, or part of Python."""
    if {"site-packages", "dist-packages"} & set(file.parts):
        return True
    return file.is_relative_to(sysconfig.get_path("stdlib")) or package in _installed_packages()
