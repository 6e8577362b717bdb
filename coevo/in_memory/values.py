"""Writes a Python value as an expression that gives it again."""

import collections
import datetime
import enum
import functools
import inspect
import logging
import math
import re
import string
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np

from coevo.in_memory.bytecode import is_library
from coevo.in_memory.source import CannotCarry

# In a harness, any client reaches the policy, so its address and key are left behind.
_CLIENTS = {"openai": ("OpenAI", "AsyncOpenAI"), "anthropic": ("Anthropic", "AsyncAnthropic")}
_TABLES = ("DataFrame", "Series", "Dataset", "DatasetDict")
# For each type, the arguments that make one of its values again.
_ARGUMENTS: dict[type, Callable[[Any], list[Any]]] = {
    Decimal: lambda value: [str(value)],
    Fraction: lambda value: [str(value)],
    datetime.date: lambda value: [value.year, value.month, value.day],
    datetime.timedelta: lambda value: [value.days, value.seconds, value.microseconds],
    string.Template: lambda value: [value.template],
    collections.Counter: lambda value: [dict(value)],
    collections.OrderedDict: lambda value: [dict(value)],
    collections.defaultdict: lambda value: [value.default_factory, dict(value)],
}


def restored(kind: type, attributes: dict[str, object]) -> object:
    """Make an object as it was when the campaign began, without calling its __init__ again."""
    made: object = object.__new__(kind)
    vars(made).update(attributes)
    return made


def _is_plain_object(value: Any) -> bool:
    """Return whether a value's class is the user's own, and its attributes are all its state."""
    classes = type(value).__mro__[:-1]
    is_own = all(not is_library(c.__module__) and "__slots__" not in vars(c) for c in classes)
    return is_own and hasattr(value, "__dict__")


@dataclass(frozen=True)
class Writer:
    """Writes the value of one variable."""

    variable: str
    has_a_name: Callable[[Any], bool]  # whether a value can be defined or imported
    named: Callable[[Any], str]  # defines or imports such a value, and returns its name

    def expression(self, value: Any) -> str:
        kind = type(value)
        if kind is float and not math.isfinite(value):
            return f'float("{value}")'
        if kind in (str, int, float, bool, bytes, type(None), range):
            return repr(value)
        if kind is list:
            return f"[{', '.join(self._each(value))}]"
        if kind is tuple:
            return f"({', '.join(self._each(value))}{',' if len(value) == 1 else ''})"
        if kind in (set, frozenset):
            return f"{kind.__name__}([{', '.join(sorted(self._each(value)))}])"
        if kind is dict:
            pairs = map("{}: {}".format, self._each(value), self._each(value.values()))
            return "{" + ", ".join(pairs) + "}"
        return self._object(value)

    def _object(self, value: Any) -> str:
        kind = type(value)
        if kind in _ARGUMENTS:
            return self._call(kind, *_ARGUMENTS[kind](value))
        if isinstance(value, enum.Enum):
            return self._call(kind, value.value)
        if isinstance(value, np.generic):
            return self.expression(value.item())
        if kind is np.ndarray:
            return self._call(np.array, value.tolist(), dtype=value.dtype.str)
        if kind is re.Pattern:
            flags = value.flags & ~re.UNICODE.value
            return f"{self.named(re)}.compile({value.pattern!r}{f', {flags}' if flags else ''})"
        if kind is functools.partial:
            return self._call(kind, value.func, *value.args, **value.keywords)
        if isinstance(value, logging.Logger):
            return f"{self.named(logging)}.getLogger({value.name!r})"
        if kind.__name__ in _CLIENTS.get(kind.__module__.partition(".")[0], ()):
            return self._call(kind)
        if self.has_a_name(value):
            return self.named(value)
        if inspect.ismethod(value):
            return f"{self.expression(value.__self__)}.{value.__name__}"
        if _is_plain_object(value):
            return self._call(restored, kind, vars(value))
        raise self._refusal(kind.__name__)

    def _each(self, values: Iterable[Any]) -> list[str]:
        return [self.expression(value) for value in values]

    def _call(self, function: Any, /, *arguments: Any, **options: Any) -> str:
        keywords = map("{}={}".format, options, self._each(options.values()))
        return f"{self.named(function)}({', '.join([*self._each(arguments), *keywords])})"

    def _refusal(self, kind: str) -> CannotCarry:
        advice = "Create it inside the function, or define the agent in a .py file and import it"
        if kind in _TABLES:
            advice = (
                "A harness may not hold the answers. It gets solved train tasks from "
                "tools.examples(query, k), and a task's other columns through suite.context"
            )
        return CannotCarry(
            f"it uses `{self.variable}`, and the {kind} in that cannot be written as source. "
            f"{advice}"
        )
