"""Tells the broker what the sandbox denies a harness, which may catch the error and carry on.

This runs in the episode's process and enforces nothing: the kernel does that. Libraries probe the
system as they load, and do as well without an answer, so those denials are left out.
"""

import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import accumulate
from os.path import realpath  # The mounts replace the one in the module.
from pathlib import PurePosixPath
from typing import Any

_MOST_REPORTS = 100
_SYSTEM = ("/proc/", "/sys/", "/etc/", "/run/", "/usr/share/")
_PROBING_MODULES = {"platform", "ctypes.util", "uuid"}  # They run programs such as uname.
_GO_BETWEENS = {__name__, "os", "pathlib", "collections.abc", "_collections_abc"}
_IMPORTERS = ("importlib", "_frozen_importlib", "pkgutil")
_STARTS = ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.fork")
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT
_SQL_WRITE = re.compile(r"\s*(INSERT|UPDATE|DELETE|REPLACE)\b", re.IGNORECASE)
_DOTENV = re.compile(r"\.env(\.[^/]+)?$")
_Watchers = dict[str, Callable[..., object]]


def _callers() -> Iterator[Any]:
    frame: Any = sys._getframe()
    while frame := frame.f_back:
        yield frame


def _caller() -> Any:
    outside = (frame for frame in _callers() if _module(frame) not in _GO_BETWEENS)
    return next(outside, sys._getframe())


def _module(frame: Any) -> str:
    return frame.f_globals.get("__name__", "").replace("pathlib._local", "pathlib")


def _inside(path: str, folders: Sequence[str]) -> bool:
    return any(f"{path}/".startswith(f"{folder}/") for folder in folders)


def _absolute(name: Any) -> str | None:
    """Return None for what is not a path, such as a file descriptor."""
    if not isinstance(name, str | bytes | os.PathLike):
        return None
    return os.path.abspath(os.fsdecode(name))  # noqa: PTH100


def _database_file(name: Any) -> str:
    return os.fsdecode(name).removeprefix("file:").partition("?")[0]


def _watch(watchers: _Watchers) -> None:
    """Call each function with the arguments of the audit event that it is listed under."""

    def on_event(event: str, arguments: tuple[Any, ...]) -> None:
        if event in watchers:
            watchers[event](*arguments)

    sys.addaudithook(on_event)


class Denials:
    """Reports each different denial once."""

    def __init__(
        self, tell: Callable[[dict[str, Any]], None], scratch: str, files: dict[str, str]
    ) -> None:
        self._tell, self._scratch, self._files = tell, scratch, files
        self._reported: set[tuple[str, str]] = set()
        self._mounts: list[str] = []
        self._missing_variable = "variable"  # the kind of denial that one is

    def _report(self, what: str, target: str) -> None:
        if (what, target) not in self._reported and len(self._reported) < _MOST_REPORTS:
            self._reported.add((what, target))
            self._tell({"kind": "blocked", "what": what, "target": target})

    def _harness_asks(self) -> bool:
        """Return whether the call under way is from the harness's own code, and not a library's."""
        return _caller().f_code.co_filename.startswith(self._scratch)

    def _harness_names(self, variable: str) -> bool:
        quoted = f'"{variable}"', f"'{variable}'"
        sources = (text for name, text in self._files.items() if name.endswith(".py"))
        return any(form in source for source in sources for form in quoted)

    def _own_path(self, name: Any) -> str | None:
        """Return a path relative to the harness's folder, with "" for the folder itself."""
        path = _absolute(name)
        if path is None or not _inside(path, [self._scratch]):
            return None
        return path[len(self._scratch) + 1 :]

    def watch_variables(self) -> None:
        """Report the missing variables that the harness asks for, or names to a library."""
        look_up, names = type(os.environ).__getitem__, cache(self._harness_names)

        def watched(environment: Any, name: Any) -> Any:
            try:
                return look_up(environment, name)
            except KeyError:
                if self._harness_asks() or names(os.fsdecode(name)):
                    self._report(self._missing_variable, os.fsdecode(name))
                raise

        type(os.environ).__getitem__ = watched  # type: ignore[method-assign]

    def report_settings(self) -> None:
        """Report the missing variables of pydantic-settings, which reads a copy of them all."""
        library = sys.modules.get("pydantic_settings")
        classes = library.BaseSettings.__subclasses__() if library else []
        for settings in classes:
            classes += settings.__subclasses__()
            if self._own_path(getattr(sys.modules.get(settings.__module__), "__file__", None)):
                for name, field in settings.model_fields.items():
                    alias, prefix = field.validation_alias, settings.model_config["env_prefix"]
                    variable = (alias if isinstance(alias, str) else prefix + name).upper()
                    if variable not in os.environ.copy():
                        self._report(self._missing_variable, variable)

    def watch_left_out(self, left_out: list[str]) -> None:
        """Report each of the seed's ignored files and folders that it looks for."""
        known, stat = set(left_out), os.stat
        # The top folder also holds the campaign's own files, and a hidden one is seldom wanted.
        listed = (PurePosixPath(name) for name in left_out if "/" in name and "/." not in name)
        by_folder = {str(path.parent): str(path) for path in listed}

        def looking_for(name: Any) -> None:
            parts = (self._own_path(name) or "").split("/")
            for part in known.intersection(accumulate(parts, "{}/{}".format)):
                if _DOTENV.search(part):  # It often holds only keys, which the agent does not need.
                    self._missing_variable = "dotenv_variable"
                elif not os.access(f"{self._scratch}/{part}", os.F_OK):  # It may have made its own.
                    self._report("ignored_file", part)

        def opening(name: Any, mode: Any, flags: int) -> None:
            if not flags & os.O_CREAT:
                looking_for(name)

        def listing(name: Any) -> None:
            if name not in sys.path and not _module(_caller()).startswith(_IMPORTERS):
                missing = by_folder.get(self._own_path(name) or "")
                looking_for(f"{self._scratch}/{missing}" if missing else name)

        def watched_stat(path: Any, **options: Any) -> os.stat_result:
            looking_for(path)
            return stat(path, **options)

        os.stat = watched_stat  # This has no audit event, and `exists` calls it.
        _watch(
            {
                "open": opening,
                "sqlite3.connect": lambda name: looking_for(_database_file(name)),
                "os.listdir": listing,
                "os.scandir": listing,
            }
        )

    def watch_mounts(self, linked_folders: list[str], mounts: str) -> None:
        """Report a walk that will skip a linked folder, and a write to a mounted database."""
        import sqlite3

        self._mounts, connect = [mounts], sqlite3.connect

        def walking(top: Any, skips_links: bool) -> None:
            if skips_links and (start := self._own_path(top)) is not None:
                for folder in linked_folders:
                    if not start or folder.startswith(f"{start}/"):
                        self._report("linked_folder", folder)

        def watched_connect(database: Any, *arguments: Any, **options: Any) -> Any:
            connection, file = connect(database, *arguments, **options), _database_file(database)
            if _inside(realpath(file), self._mounts):
                report = partial(self._report, "file", self._own_path(file) or file)
                connection.set_trace_callback(lambda sql: _SQL_WRITE.match(sql) and report())
            return connection

        sqlite3.connect = sqlite3.dbapi2.connect = watched_connect
        _watch(
            {
                "os.walk": lambda top, _, __, follows_links: walking(top, not follows_links),
                "pathlib.Path.rglob": lambda top, _: walking(top, True),
                "pathlib.Path.glob": lambda top, pattern: walking(top, str(pattern)[:2] == "**"),
            }
        )

    def watch_system_calls(self, readable: list[str], processes: bool) -> None:
        """Report the files and processes that the confinement will refuse."""
        self._readable = [self._scratch, *readable]
        watchers: _Watchers = {
            "open": lambda path, mode, flags: self._opening(path, bool(flags & _WRITING)),
            "os.mkdir": lambda path, *_: self._opening(path, not os.path.exists(path)),  # noqa: PTH110
            "sqlite3.connect": lambda name: self._opening(_database_file(name), writing=False),
            "os.listdir": self._listing,
            "os.scandir": self._listing,
        }
        if not processes:
            watchers |= dict.fromkeys(_STARTS, self._starting)
        _watch(watchers)

    def _opening(self, name: Any, writing: bool, folders_too: bool = False) -> None:
        if (path := _absolute(name)) is None:
            return
        # Python caches bytecode, and reads the source of the frames in a traceback.
        is_python = "/__pycache__" in path or (path.endswith(".py") and not writing)
        is_a_probe = f"{path}/".startswith(_SYSTEM) and not self._harness_asks()
        if is_python or is_a_probe or path.startswith("/dev/"):
            return
        if _inside(path, self._readable):
            if writing and self._mounts and _inside(realpath(path), self._mounts):
                self._report("file", path.removeprefix(f"{self._scratch}/"))
        elif writing or (os.path.exists if folders_too else os.path.isfile)(path):
            self._report("file", path)

    def _listing(self, name: Any) -> None:
        # The import system lists the folders of packages, including coevo's own.
        if name not in sys.path and not _module(_caller()).startswith(_IMPORTERS):
            self._opening(name, writing=False, folders_too=True)

    def _starting(self, program: Any = "a fork", *_: Any) -> None:
        if not any(_module(frame) in _PROBING_MODULES for frame in _callers()):
            self._report("process", os.fsdecode(program))
