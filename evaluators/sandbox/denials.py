"""Tells the broker what the sandbox denies a harness, which may catch the error and carry on.

This runs in the episode's process and enforces nothing: the kernel does that. Libraries probe the
system as they load, and do as well without an answer, so those denials are left out.
"""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

_MOST_REPORTS = 100
_SYSTEM = ("/proc/", "/sys/", "/etc/", "/run/", "/usr/share/")
_PROBING_MODULES = {"platform", "ctypes.util", "uuid"}  # They run programs such as uname.
_GO_BETWEENS = {__name__, "os", "pathlib", "collections.abc", "_collections_abc"}
_IMPORTERS = ("importlib", "_frozen_importlib", "pkgutil")
_STARTS = ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.fork")
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT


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


class Denials:
    """Reports each different denial once."""

    def __init__(self, tell: Callable[[dict[str, Any]], None], scratch: str) -> None:
        self._tell, self._scratch = tell, scratch
        self._reported: set[tuple[str, str]] = set()

    def _report(self, what: str, target: str) -> None:
        if (what, target) not in self._reported and len(self._reported) < _MOST_REPORTS:
            self._reported.add((what, target))
            self._tell({"kind": "blocked", "what": what, "target": target})

    def _harness_asks(self) -> bool:
        """Return whether the call under way is from the harness's own code, and not a library's."""
        return _caller().f_code.co_filename.startswith(self._scratch)

    def watch_variables(self) -> None:
        """Report the variables that the harness's own code asks for, and does not find."""
        look_up = type(os.environ).__getitem__

        def watched(environment: Any, name: Any) -> Any:
            try:
                return look_up(environment, name)
            except KeyError:
                if self._harness_asks():
                    self._report("variable", os.fsdecode(name))
                raise

        type(os.environ).__getitem__ = watched  # type: ignore[method-assign]

    def watch_system_calls(self, readable: list[str], mounts: str | None, processes: bool) -> None:
        """Report the files and processes that the confinement will refuse."""
        self._readable = [self._scratch, *readable]
        self._mounts = [mounts] if mounts else []
        watchers: dict[str, Callable[..., None]] = {
            "open": lambda path, mode, flags: self._opening(path, bool(flags & _WRITING)),
            "os.mkdir": lambda path, *_: self._opening(path, not os.path.exists(path)),  # noqa: PTH110
            "sqlite3.connect": self._connecting,
            "os.listdir": self._listing,
            "os.scandir": self._listing,
        }
        if not processes:
            watchers |= dict.fromkeys(_STARTS, self._starting)

        def on_event(event: str, arguments: tuple[Any, ...]) -> None:
            if event in watchers:
                watchers[event](*arguments)

        sys.addaudithook(on_event)

    def _opening(self, name: Any, writing: bool, folders_too: bool = False) -> None:
        if not isinstance(name, str | bytes | os.PathLike):
            return
        path = os.path.abspath(os.fsdecode(name))  # noqa: PTH100
        # Python caches bytecode, and reads the source of the frames in a traceback.
        is_python = "/__pycache__" in path or (path.endswith(".py") and not writing)
        is_a_probe = f"{path}/".startswith(_SYSTEM) and not self._harness_asks()
        if is_python or is_a_probe or path.startswith("/dev/"):
            return
        if _inside(path, self._readable):
            if writing and self._mounts and _inside(os.path.realpath(path), self._mounts):
                self._report("file", path.removeprefix(f"{self._scratch}/"))
        elif writing or (os.path.exists if folders_too else os.path.isfile)(path):
            self._report("file", path)

    def _connecting(self, name: Any) -> None:
        if isinstance(name, str | os.PathLike):
            self._opening(os.fsdecode(name).removeprefix("file:").partition("?")[0], writing=False)

    def _listing(self, name: Any) -> None:
        # The import system lists the folders of packages, including coevo's own.
        if name not in sys.path and not _module(_caller()).startswith(_IMPORTERS):
            self._opening(name, writing=False, folders_too=True)

    def _starting(self, program: Any = "a fork", *_: Any) -> None:
        if not any(_module(frame) in _PROBING_MODULES for frame in _callers()):
            self._report("process", os.fsdecode(program))
