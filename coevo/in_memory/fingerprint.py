"""Hashes a scorer, so that a changed one is noticed and an unchanged one survives a restart.

The hash covers the user's own code that the scorer can reach, and the immutable values that this
code reads. A list, a dict or a library's object may be a cache, a log or a connection, and so is
left out. A resumed run notices changes to those by scoring its stored answers again.
"""

import enum
import functools
import re
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction
from numbers import Number
from types import FunctionType, MethodType, ModuleType
from typing import Any

from archive.records import content_id
from coevo.in_memory.bytecode import instructions, is_library, names_in

_CONSTANTS = (str, bytes, Number, Decimal, Fraction, enum.Enum, type(None))
_CONSTRUCTORS = ("__init__", "__post_init__")


def closure_of(function: FunctionType) -> dict[str, Any]:
    """Return the values that a function has captured from the functions around it, by name."""
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # The variable has not been set yet.
            values[name] = cell.cell_contents
    return values


class _Walk:
    """Visits all that a scorer reaches, and lists the parts that its hash is made from."""

    def __init__(self) -> None:
        self.parts: list[tuple[str, Any]] = []
        self.assigned: set[str] = set()  # variables that the scorer itself sets, such as counters
        self._seen: dict[int, Any] = {}  # The values are kept, so that no id is used again.

    def visit(self, name: str, value: Any) -> None:
        if isinstance(value, _CONSTANTS):
            self.parts.append((name, repr(value)))
        elif isinstance(value, re.Pattern):
            self.parts.append((name, [repr(value.pattern), value.flags]))
        elif isinstance(value, tuple | frozenset):
            for item in value if isinstance(value, tuple) else sorted(value, key=repr):
                self.visit(name, item)
        elif id(value) not in self._seen:
            self._seen[id(value)] = value
            self._object(name, value)

    def _object(self, name: str, value: Any) -> None:
        if isinstance(value, functools.partial):
            self.visit(name, (value.func, value.args))
            self._each(value.keywords)
        elif isinstance(value, MethodType):
            self.visit(name, (value.__func__, value.__self__))
        elif isinstance(value, staticmethod | classmethod | property):
            self.visit(name, value.fget if isinstance(value, property) else value.__func__)
        elif isinstance(value, FunctionType) and not is_library(value.__globals__.get("__name__")):
            self._function(name, value)
        elif isinstance(value, type) and not is_library(value.__module__):
            self.visit(name, value.__bases__)
            members = vars(value).items()
            self._each({k: v for k, v in members if k[:2] != "__" or isinstance(v, FunctionType)})
        elif not is_library(type(value).__module__):
            self.visit(name, type(value))
            slots = {key: getattr(value, key, None) for key in getattr(value, "__slots__", ())}
            self._each(getattr(value, "__dict__", {}) | slots)
        elif isinstance(value, dict | list):
            items = value.values() if isinstance(value, dict) else value
            self.visit(name, tuple(item for item in items if isinstance(item, FunctionType)))
        elif isinstance(value, ModuleType):
            self.parts.append((name, value.__name__))
        elif callable(value):
            self.parts.append((name, getattr(value, "__qualname__", type(value).__qualname__)))
            self.visit(name, getattr(value, "__wrapped__", None))

    def _function(self, name: str, function: FunctionType) -> None:
        code, namespace = function.__code__, function.__globals__
        self.parts.append((name, instructions(code)))
        self.assigned |= names_in(code, "STORE_GLOBAL")
        self.assigned |= names_in(code, "STORE_DEREF") & set(code.co_freevars)
        if code.co_name not in _CONSTRUCTORS:
            self.assigned |= names_in(code, "STORE_ATTR")
        self.visit(name, function.__defaults__)
        self._each(function.__kwdefaults__ or {})
        used = {key: namespace[key] for key in names_in(code, "LOAD_GLOBAL") if key in namespace}
        used |= closure_of(function)
        self._each(used)
        attributes = names_in(code, "LOAD_ATTR", "LOAD_METHOD")
        for _, module in sorted(used.items()):
            if isinstance(module, ModuleType) and not is_library(module.__name__):
                self._each({key: vars(module)[key] for key in attributes & vars(module).keys()})

    def _each(self, values: dict[str, Any]) -> None:
        for name in sorted(values):
            self.visit(name, values[name])


def fingerprint(scorer: Any) -> str:
    """Return a hash of a callable's code and constants."""
    walk = _Walk()
    walk.visit("", scorer)
    return content_id([part for name, part in walk.parts if name not in walk.assigned])
