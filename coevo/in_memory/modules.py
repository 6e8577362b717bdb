"""Copies the user's own modules that an agent imports, since a harness cannot reach them."""

import ast
import importlib.util
import sys
from collections.abc import Iterator
from importlib.machinery import PathFinder
from pathlib import Path
from types import FunctionType, ModuleType

from coevo.in_memory.bytecode import is_library_file
from coevo.in_memory.source import CannotCarry, function_definition, parsed

_LONGEST_FILE_NAME = 200


def _nodes(node: ast.AST) -> Iterator[ast.AST]:
    """Walk a module, except for the part that runs only when it is started as a script."""
    is_main_guard = isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'"
    if not is_main_guard:
        yield node
        for child in ast.iter_child_nodes(node):
            yield from _nodes(child)


def _imported(tree: ast.AST, package: str) -> Iterator[str]:
    """Yield the name of each module that the code may import, and of the packages above it."""
    for node in _nodes(tree):
        names = []
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            names = [f"{base}.{alias.name}" for alias in node.names]
        for parts in (name.split(".") for name in names):
            yield from (".".join(parts[: length + 1]) for length in range(len(parts)))


def own_file(name: str) -> Path | None:
    """Return the source file of one of the user's own modules, without running any of them."""
    file = getattr(sys.modules.get(name), "__file__", None)
    if file is None and name.partition(".")[0] not in sys.builtin_module_names:
        places = None
        for part in name.split("."):
            if (spec := PathFinder.find_spec(part, places)) is None:
                return None
            file, places = spec.origin, list(spec.submodule_search_locations or ())
    if not file or not file.endswith(".py") or name == "__main__":
        return None
    return None if is_library_file(name.partition(".")[0], Path(file)) else Path(file)


def _check_unchanged(module: ModuleType, tree: ast.Module) -> None:
    """Refuse a module whose functions or constants in memory are not those in its file."""
    stored = [n.id for n in ast.walk(tree) if isinstance(n, ast.Name) and type(n.ctx) is ast.Store]
    for node in tree.body:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            function = vars(module).get(node.name)
            if isinstance(function, FunctionType) and function.__globals__ is vars(module):
                function_definition(function)
        elif isinstance(node, ast.Assign) and isinstance(node.value, ast.Constant):
            name, written = ast.unparse(node.targets[0]), node.value.value
            current = vars(module).get(name, written)
            differs = type(current) is not type(written) or current != written
            if differs and stored.count(name) == 1:
                raise CannotCarry(
                    f"`{module.__name__}.{name}` has another value here than in {module.__file__}. "
                    "Put the value that you want in the file, and reload it"
                )


def _refuse_data_files(tree: ast.AST, folders: list[Path]) -> None:
    for node in _nodes(tree):
        text = node.value if isinstance(node, ast.Constant) else None
        if not isinstance(text, str) or not text.isprintable():
            continue
        may_be_a_file = len(text.encode()) < _LONGEST_FILE_NAME and Path(text).suffix
        if may_be_a_file and any((folder / text).is_file() for folder in folders):
            raise CannotCarry(
                f'it names the file "{text}", which would not be in the harness. Read the file '
                "into a variable beforehand, or give a folder that holds it as the seed"
            )


def read_module(name: str, file: Path) -> str:
    """Return a module's source, having checked that it is what is loaded."""
    try:
        text = importlib.util.decode_source(file.read_bytes())
    except (OSError, SyntaxError, ValueError) as error:
        raise CannotCarry(f"{file} cannot be read ({error}). Restore it") from error
    if (tree := parsed(text)) is None:
        raise CannotCarry(f"{file} is not valid Python. Correct it")
    if module := sys.modules.get(name):
        _check_unchanged(module, tree)
    _refuse_data_files(tree, [file.parent])
    return text


def with_own_modules(files: dict[str, str]) -> dict[str, str]:
    """Add the user's modules that the files import, directly or through one another."""
    files = dict(files)
    paths = list(files)
    for path in paths:  # The list grows meanwhile.
        tree = parsed(files[path]) or ast.Module([], [])
        _refuse_data_files(tree, [Path.cwd()])
        for name in _imported(tree, ".".join(Path(path).parent.parts)):
            if (file := own_file(name)) is None:
                continue
            target = name.replace(".", "/") + ("/__init__.py" if file.stem == "__init__" else ".py")
            text = read_module(name, file)
            if target not in files:
                paths.append(target)
            if files.setdefault(target, text) != text:
                raise CannotCarry(f"it imports {file}, whose name the harness needs. Rename it")
    return files
