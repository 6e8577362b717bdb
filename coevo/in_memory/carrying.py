"""Writes a function, and all that it uses from its notebook or script, as one module's source.

Functions and classes are copied as they were typed, libraries are imported, and plain values are
written as they are now. Anything else is refused by name, so the harness is never another agent.
"""

import ast
import builtins
import functools
import inspect
import symtable
import sys
from collections.abc import Iterator, Mapping
from types import FunctionType, ModuleType
from typing import Any

from coevo.in_memory.bytecode import is_library
from coevo.in_memory.fingerprint import closure_of
from coevo.in_memory.source import (
    LAZY_ANNOTATIONS,
    CannotCarry,
    Definition,
    class_definition,
    function_definition,
)
from coevo.in_memory.values import Writer, restored


def _global_names(text: str) -> tuple[list[str], list[str]]:
    """Return the names that a definition reads as it is made, and those that its body reads."""
    try:
        top = symtable.symtable(text, "harness.py", "exec")
    except SyntaxError as error:
        raise CannotCarry(
            f"it sets a variable of the function around it ({error.msg}). Use a global one"
        ) from None
    at_once = [symbol.get_name() for symbol in top.get_symbols() if symbol.is_referenced()]
    later: list[str] = []
    tables = [(table, True) for table in top.get_children()]
    for table, parent_runs_now in tables:  # The list grows meanwhile.
        runs_now = parent_runs_now and isinstance(table, symtable.Class)
        for symbol in table.get_symbols():
            if symbol.is_global() and symbol.is_referenced() and not symbol.is_local():
                (at_once if runs_now else later).append(symbol.get_name())
        tables += [(child, runs_now) for child in table.get_children()]
    return at_once, later


def _import_of(value: Any, name: str) -> tuple[str, str] | None:
    """Return the module and the name from which a value can be imported, if there are any."""
    homes = (getattr(value, "__module__", None), type(value).__module__)
    own_name = getattr(value, "__name__", None)
    for home in filter(lambda home: isinstance(home, str) and home != "__main__", homes):
        parts = str(home).split(".")
        for length in range(1, len(parts) + 1):  # The shortest path is the public one.
            module = ".".join(parts[:length])
            for key in (own_name, name):
                if isinstance(key, str) and getattr(sys.modules.get(module), key, None) is value:
                    return module, key
    return None


class Program:
    """Collects the statements that define some names as the user has defined them."""

    def __init__(self, namespace: dict[str, Any]) -> None:
        """`namespace` holds the globals of the agent. Other modules' functions are imported."""
        self._namespace = namespace
        self.values: dict[str, Any] = {}  # by the name that the program gives each
        self.constants: dict[str, str] = {}  # the source of each plain value, by name
        self._imports: set[str] = set()
        self._statements: list[str] = []
        self._waiting: list[tuple[str, Any]] = []  # needed only once a function is called
        self._lazy_annotations = False

    def add(self, name: str, value: Any) -> None:
        """Define the name, and everything that its value needs."""
        self._bind(name, value)
        while self._waiting:
            self._bind(*self._waiting.pop(0))

    def source(self) -> str:
        future = ["from __future__ import annotations"] if self._lazy_annotations else []
        imports = sorted(self._imports | set(self._submodules()), key=lambda i: (i[0] == "f", i))
        header = "\n\n".join(filter(None, [*future, "\n".join(imports)]))
        values = [f"{name} = {text}" for name, text in self.constants.items()]
        first = [line for line in values if line not in self._statements]
        top = "\n\n".join(filter(None, [header, "\n".join(first)]))
        return "\n\n\n".join(filter(None, [top, *self._statements])) + "\n"

    def _submodules(self) -> Iterator[str]:
        """Yield an import for each module that is reached by dots, as urllib.parse is."""
        for node in ast.walk(ast.parse("\n".join(self._statements))):
            if isinstance(node, ast.Attribute):
                first, _, rest = ast.unparse(node).partition(".")
                package = self.values.get(first)
                if isinstance(package, ModuleType) and f"{package.__name__}.{rest}" in sys.modules:
                    module = f"{package.__name__}.{rest}"
                    is_plain = first == package.__name__ and "." not in first
                    yield f"import {module}" + ("" if is_plain else f" as _{rest.split('.')[-1]}")

    def _bind(self, name: str, value: Any) -> None:
        if name in self.values:
            known = self.values[name]
            if known is not value and not (isinstance(value, str) and known == value):
                raise CannotCarry(f"it uses two different things called `{name}`. Rename one")
            return
        self.values[name] = value
        if isinstance(value, ModuleType):
            alias = "" if name == value.__name__ else f" as {name}"
            self._imports.add(f"import {value.__name__}{alias}")
        elif self._is_own_definition(value):
            self._define(name, value)
        elif place := self._importable(value, name):
            alias = "" if name == place[1] else f" as {name}"
            self._imports.add(f"from {place[0]} import {place[1]}{alias}")
        else:
            self._assign(name, value)

    def _importable(self, value: Any, name: str) -> tuple[str, str] | None:
        place = _import_of(value, name)
        if place and vars(sys.modules[place[0]]) is self._namespace:
            return None
        return place if place and (callable(value) or is_library(place[0])) else None

    def _assign(self, name: str, value: Any) -> None:
        others = [key for key, known in self.values.items() if known is value and key != name]
        if others and not isinstance(value, str | int | float | None):  # It is one shared object.
            self._statements.append(f"{name} = {others[0]}")
            return
        self.constants[name] = text = self._expression(name, value)
        if _global_names(text)[0]:  # It may need a function that has to be defined first.
            self._statements.append(f"{name} = {text}")

    def _is_own_definition(self, value: Any) -> bool:
        if isinstance(value, type):
            is_here = value.__module__ == self._namespace.get("__name__")
            return is_here or value.__module__ == "__main__"
        function = _undecorated(value)
        if function is None:
            return False
        if function.__globals__ is self._namespace or function is restored:
            return True
        return not is_library(function.__module__) and not _import_of(value, "")

    def _define(self, name: str, value: Any) -> None:
        if isinstance(value, type):
            definition, scope = class_definition(value), vars(sys.modules[value.__module__])
            self._lazy_annotations |= "annotations" in scope
        else:
            definition, scope = self._function(name, value)
        node, alias = definition.node, None
        if isinstance(node, ast.Lambda):
            text = f"{name} = {ast.unparse(node)}"
        else:
            # Its own name is kept if that is free, since a tool's schema may be made from it.
            if node.name != name and (self._namespace | scope).get(node.name) is value:
                alias = node.name
            node.name = alias or name
            text = definition.text()
        if alias:
            self._bind(alias, value)
            self._statements.append(f"{name} = {alias}")
            return
        at_once, later = _global_names(text)
        for used in at_once:
            if used in scope or not self._lazy_annotations:
                self._waiting += self._looked_up(used, scope)
                if used in scope and used != name:
                    self._bind(used, scope[used])
        self._statements.append(text)
        for key, attribute in vars(value).items() if value is _undecorated(value) else ():
            self._statements.append(f"{name}.{key} = {self._expression(name, attribute)}")
        for used in later:
            self._waiting += self._looked_up(used, scope)

    def _looked_up(self, name: str, scope: Mapping[str, Any]) -> list[tuple[str, Any]]:
        if name == "__file__":
            raise CannotCarry("it uses `__file__`. Give the agent's folder as the seed")
        if name in scope and name != "__name__":
            return [(name, scope[name])]
        if name in ("globals", "get_ipython"):
            raise CannotCarry(f"it calls `{name}`, which would not find the notebook. Remove that")
        if not hasattr(builtins, name) and name != "__class__":
            raise CannotCarry(f"it uses `{name}`, which is not defined. Run the cell that sets it")
        return []

    def _function(self, name: str, value: Any) -> tuple[Definition, dict[str, Any]]:
        """Return a function's definition as it has to be written, and the names that it can see."""
        function = _undecorated(value)
        assert function is not None
        definition = function_definition(function)
        node, scope = definition.node, function.__globals__ | closure_of(function)
        self._lazy_annotations |= bool(function.__code__.co_flags & LAZY_ANNOTATIONS)
        decorators = getattr(node, "decorator_list", [])
        if _layers(value) > len(decorators):
            raise CannotCarry(
                f"`{name}` was wrapped after it was defined. Apply the wrapper as an @decorator"
            )
        if value is function:  # What they did, such as adding it to a list, is carried as it is.
            decorators.clear()
        arguments = node.args
        arguments.defaults = [
            self._default(typed, current, scope)
            for typed, current in zip(arguments.defaults, function.__defaults__ or (), strict=True)
        ]
        arguments.kw_defaults = [
            typed and self._default(typed, (function.__kwdefaults__ or {})[argument.arg], scope)
            for argument, typed in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)
        ]
        return definition, scope

    def _default(self, typed: ast.expr, value: Any, scope: dict[str, Any]) -> ast.expr:
        """Keep a default as it was typed only if that still gives the value that it has."""
        if isinstance(typed, ast.Constant):
            return typed
        if isinstance(typed, ast.Name) and typed.id in scope and scope[typed.id] is value:
            return typed
        name = ast.unparse(typed)
        text = self._expression(name, value)
        scope.update(
            {key: self.values[key] for key in _global_names(text)[0] if key in self.values}
        )
        if isinstance(value, str | int | float | None):
            return ast.parse(text, mode="eval").body
        key = self._free_name("DEFAULT", value)
        scope[key] = value
        return ast.Name(key)

    def _free_name(self, wanted: str, value: Any) -> str:
        """Return a name for a value that the user's code does not know by a name."""
        name = wanted if wanted.isidentifier() else "function"
        while self.values.get(name, self._namespace.get(name, value)) is not value:
            name += "_"
        return name

    def _named(self, value: Any) -> str:
        name = self._free_name(getattr(value, "__name__", "function").rpartition(".")[2], value)
        self._bind(name, value)
        return name

    def _expression(self, name: str, value: Any) -> str:
        """Return source that gives the value, which is or is part of the variable `name`."""
        try:
            return Writer(name, self._has_a_name, self._named).expression(value)
        except RecursionError:
            raise CannotCarry(f"`{name}` holds itself, or is nested too deeply") from None

    def _has_a_name(self, value: Any) -> bool:
        is_a_module = isinstance(value, ModuleType)
        return is_a_module or self._is_own_definition(value) or bool(self._importable(value, ""))


def _layers(value: Any) -> int:
    """Count the wrappers around a function."""
    return 1 + _layers(value.__wrapped__) if hasattr(value, "__wrapped__") else 0


def _undecorated(value: Any) -> FunctionType | None:
    """Return the plain function that a value is, or that its decorators have wrapped."""
    if not callable(value) or isinstance(value, type) or inspect.ismethod(value):
        return None
    function = inspect.unwrap(value)
    return function if isinstance(function, FunctionType) else None


def namespace_of(agent: Any) -> dict[str, Any]:
    """Return the globals of the notebook or module in which a callable was defined."""
    while isinstance(agent, functools.partial):
        agent = agent.func
    function = _undecorated(agent.__func__ if inspect.ismethod(agent) else agent)
    if function and not is_library(function.__module__):
        return function.__globals__
    home = type(agent).__module__
    return vars(sys.modules["__main__" if is_library(home) or home not in sys.modules else home])
