"""Makes a seed harness from a function or a module."""

import functools
import inspect
import sys
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from archive.episodes import Task
from archive.errors import InputError
from archive.records import Harness
from coevo.in_memory.carrying import Program, namespace_of
from coevo.in_memory.modules import own_file, read_module, with_own_modules
from coevo.in_memory.source import CannotCarry, takes
from evaluators.data.splits import Splits
from harness_gen.checks.pasting import answered_in
from harness_gen.files import ENTRY

_PARAMETERS = ("task", "client", "tools")
_BY_CHANCE = 2
_AGENT_MODULE = "seed_agent"  # holds an agent whose own names clash with those of its wrapper


@dataclass(frozen=True)
class Seed:
    """Holds a seed's harness, and the source of each variable that was copied into it, by name."""

    harness: Harness
    constants: dict[str, str]

    def refuse_held_out_tasks(self, name: str, splits: Splits) -> None:
        """Raise InputError if a variable or a module that it uses holds dev or test tasks."""
        modules = {path: text for path, text in self.harness.files.items() if path != ENTRY}
        for variable, text in (self.constants | modules).items():
            if held := _held_out_in(text, splits):
                raise InputError(
                    f"The seed {name} uses `{variable}`, which holds {len(held):,} of the dev and "
                    "test tasks with their answers. Take worked examples from "
                    "tools.examples(query, k), or from rows that you give as suite.train."
                )


def _held_out_in(text: str, splits: Splits) -> list[Task]:
    tasks = splits.dev + splits.test
    if distinctive := answered_in(Harness(files={"": text}), tasks, splits.train):
        return distinctive
    # A request as short as "2+2" may be there by chance, but not several that stand alone.
    short = [
        t for t in tasks if t.prompt != t.answer and repr(t.prompt) in text and t.answer in text
    ]
    return short if len(short) > _BY_CHANCE else []


def name_of(value: Any) -> str:
    """Return what to call a function, a module or another callable in messages and reports."""
    while isinstance(value, functools.partial):
        value = value.func
    return str(getattr(value, "__name__", type(value).__name__)).strip("<>")


def _takes_text(agent: Any) -> bool:
    """Return whether an agent takes a request's text, and not `(task, client, tools)`."""
    if takes(agent, 1) and takes(agent, 3):
        return list(inspect.signature(agent).parameters)[:2] != list(_PARAMETERS[:2])
    if not takes(agent, 1) and not takes(agent, 3):
        raise CannotCarry(
            f"it takes {inspect.signature(agent)}. Give a function of (task, client, tools), or "
            "one that takes only the request's text"
        )
    return takes(agent, 1)


def _wrapper(agent: Any, name: str) -> str:
    arguments = "task.prompt" if _takes_text(agent) else ", ".join(_PARAMETERS)
    is_async = inspect.iscoroutinefunction(agent)
    define, call = ("async def", f"await {name}") if is_async else ("def", name)
    return f"{define} run({', '.join(_PARAMETERS)}):\n    return {call}({arguments})\n"


def _importing(agent: Any, module: str, name: str) -> str:
    """Return a harness.py that imports the agent and calls it."""
    if name in ("run", *_PARAMETERS):
        return f"from {module} import {name} as agent\n\n\n{_wrapper(agent, 'agent')}"
    return f"from {module} import {name}\n\n\n{_wrapper(agent, name)}"


def _with_what_it_uses(agent: Any) -> Seed:
    namespace, name = namespace_of(agent), name_of(agent)
    if name == "lambda" or isinstance(agent, functools.partial) or not inspect.isroutine(agent):
        name = "agent"
    while namespace.get(name, agent) is not agent:
        name += "_"
    program = Program(namespace)
    program.add(name, agent)
    if name == "run" and not _takes_text(agent):
        files = {ENTRY: program.source()}
    elif "run" in program.values or name in _PARAMETERS:
        entry = _importing(agent, _AGENT_MODULE, name)
        files = {ENTRY: entry, f"{_AGENT_MODULE}.py": program.source()}
    else:
        files = {ENTRY: f"{program.source()}\n\n{_wrapper(agent, name)}"}
    return Seed(Harness(files=with_own_modules(files)), program.constants)


def _home(agent: Any) -> ModuleType | None:
    """Return the user's module from which a function can be imported, unless it runs campaigns."""
    module = sys.modules.get(getattr(agent, "__module__", ""))
    if module is None or getattr(module, name_of(agent), None) is not agent:
        return None
    uses_coevo = any(value is sys.modules["coevo"] for value in vars(module).values())
    return module if own_file(module.__name__) and not uses_coevo else None


def _from_function(agent: Any) -> Seed:
    _takes_text(agent)
    try:
        return _with_what_it_uses(agent)
    except CannotCarry:
        # An object such as a compiled graph is made again when its whole module is imported.
        if (module := _home(agent)) is None:
            raise
    entry = _importing(agent, module.__name__, name_of(agent))
    return Seed(Harness(files=with_own_modules({ENTRY: entry})), {})


def _from_module(module: ModuleType) -> Seed:
    name, agent = module.__name__, getattr(module, "run", None)
    if (file := own_file(name)) is None:
        raise CannotCarry("it is not a .py file of your own. Give a function that calls it")
    if not callable(agent):
        raise CannotCarry(
            "it has no function `run`. Add `def run(task, client, tools):`, or give one of its "
            "functions as the seed"
        )
    stands_alone = "." not in name and file.stem != "__init__" and not _takes_text(agent)
    entry = read_module(name, file) if stands_alone else _importing(agent, name, "run")
    return Seed(Harness(files=with_own_modules({ENTRY: entry})), {})


def seed_from(value: Any, name: str) -> Seed:
    """Return the harness that does what a function or a module does, or raise InputError."""
    try:
        return _from_module(value) if isinstance(value, ModuleType) else _from_function(value)
    except CannotCarry as error:
        raise InputError(f"The seed {name} cannot be made into a harness: {error}.") from None
