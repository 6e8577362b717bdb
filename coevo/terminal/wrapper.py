"""Builds the harness.py that calls an existing agent, for `coevo init --agent`."""

import ast
from dataclasses import dataclass
from pathlib import Path

from archive.errors import InputError
from harness_gen.files import ENTRY

_WRAPPER = """\
{imports}


{define} run(task, client, tools):
    return {call}(task.prompt)
"""
_TAKEN_NAMES = ("run", "task", "client", "tools")
_Function = ast.FunctionDef | ast.AsyncFunctionDef


@dataclass(frozen=True)
class Wrapper:
    """Holds the harness.py for an agent, and the folder that it belongs in, which is the seed."""

    seed: Path
    source: str

    @property
    def file(self) -> Path:
        return self.seed / ENTRY


def _parse(file: Path) -> ast.Module:
    try:
        return ast.parse(file.read_bytes(), str(file))
    except OSError as error:
        raise InputError(f"{file} cannot be read: {error.strerror}. Check the path.") from error
    except (SyntaxError, ValueError) as error:
        raise InputError(f"{file} is not valid Python: {error}.") from error


def _binds(node: ast.AST, name: str) -> bool:
    """Return whether the node gives the name a value outside any function or class."""
    if isinstance(node, _Function | ast.ClassDef):
        return node.name == name
    if isinstance(node, ast.alias):
        return (node.asname or node.name) in (name, "*")
    if isinstance(node, ast.Name):
        return node.id == name and isinstance(node.ctx, ast.Store)
    return any(_binds(child, name) for child in ast.iter_child_nodes(node))


def _takes_one_argument(function: _Function) -> bool:
    arguments = function.args
    positional = len(arguments.posonlyargs) + len(arguments.args)
    required = positional - len(arguments.defaults)
    has_room = positional >= 1 or arguments.vararg is not None
    return has_room and required <= 1 and None not in arguments.kw_defaults


def _checked_definition(file: Path, name: str) -> _Function | None:
    """Check the function without running the file. Return None if it is imported or assigned."""
    module = _parse(file)
    functions = {node.name: node for node in module.body if isinstance(node, _Function)}
    if not _binds(module, name):
        known = f" It has: {', '.join(functions)}." if functions else ""
        raise InputError(f'{file} has no function "{name}".{known}')
    function = functions.get(name)
    if function and not function.decorator_list and not _takes_one_argument(function):
        raise InputError(
            f"{name} in {file} cannot be called with only the request's text. Name a function "
            f"that can, or write {ENTRY} yourself."
        )
    return function


def wrapper_for(agent: str) -> Wrapper:
    """Return the wrapper for FILE.py:FUNCTION. If the file is in a package, it goes above that."""
    path, _, function = agent.rpartition(":")
    if not path.endswith(".py") or not function.isidentifier():
        raise InputError("--agent names a file and a function in it, as in my_agent.py:answer.")
    is_async = isinstance(_checked_definition(Path(path), function), ast.AsyncFunctionDef)
    file = Path(path).resolve()
    seed = next(folder for folder in file.parents if not (folder / "__init__.py").exists())
    parts = file.relative_to(seed).with_suffix("").parts
    if parts[0] == Path(ENTRY).stem:
        raise InputError(
            f'{path} is imported as "harness", which is the wrapper\'s name. Rename it.'
        )
    module = ".".join(parts).removesuffix(".__init__")
    name = "agent" if function in _TAKEN_NAMES else function
    if all(part.isidentifier() for part in parts):
        imports = f"from {module} import {function}" + ("" if name == function else f" as {name}")
    else:
        imports = f"import importlib\n\n{name} = importlib.import_module({module!r}).{function}"
    define, call = ("async def", f"await {name}") if is_async else ("def", name)
    wrapper = Wrapper(seed, _WRAPPER.format(imports=imports, define=define, call=call))
    wanted = ast.dump(ast.parse(wrapper.source))
    if wrapper.file.exists() and ast.dump(_parse(wrapper.file)) != wanted:
        raise InputError(
            f"{wrapper.file} exists already with other code, and is not overwritten. To use it, "
            "leave out --agent and list its folder under harness.seeds."
        )
    return wrapper
