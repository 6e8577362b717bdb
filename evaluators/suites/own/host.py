"""Hosts a user's suite or scorer in a process that has the user's rights, and no sandbox."""

import faulthandler
import inspect
import os
import random
import reprlib
import socket
import sys
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from archive.layers import OUR_PACKAGES
from evaluators.scoring.user_scores import Unusable, read_reported
from evaluators.suites.own.loading import Fields, finished, functions_of, load, make, plain, schemas
from model_ops.process.channel import Channel
from model_ops.process.streams import protect_standard_streams

_GRACE_S = 5


def _takes(scorer: Any, name: str) -> bool:
    return callable(scorer) and name in inspect.signature(scorer).parameters


class _Host:
    def __init__(self) -> None:
        self._tools: Any = None

    def load(self, file: str, scorer: str) -> dict[str, Any]:
        path = Path(file)
        os.chdir(path.parent)
        random.seed(0)
        self._module = load(path)
        self._kind = getattr(self._module, "Tools", None)
        self._scorer: Any = getattr(self._module, scorer, None)
        loaded = (Path(getattr(m, "__file__", None) or "/") for m in list(sys.modules.values()))
        installed = [Path(p) for p in sys.path if p and Path(p) not in (path.parent, *path.parents)]
        own = {
            str(source.relative_to(path.parent)): source.read_text("utf-8", errors="replace")
            for source in loaded
            if source.suffix == ".py" and source.is_relative_to(path.parent)
            if not any(source.is_relative_to(place) for place in installed)
        }
        tasks = getattr(self._module, "tasks", None)
        return {
            "files": own,
            "instruction": str(getattr(self._module, "INSTRUCTION", "")),
            "scoring": inspect.getdoc(self._scorer) or "" if callable(self._scorer) else "",
            "schemas": schemas(self._kind),
            "scores": callable(self._scorer),
            "scores_state": _takes(self._scorer, "tools"),
            "lists_tasks": callable(tasks),
            "generates": callable(getattr(self._module, "generate", None)),
            "reads_files": callable(tasks) and bool(inspect.signature(tasks).parameters),
        }

    def tasks(self, path: str | None) -> list[Any]:
        random.seed(0)  # A resumed run has to get the same tasks.
        arguments = [Path(path)] if path else []
        tasks = finished(self._module.tasks(*arguments))
        if isinstance(tasks, Mapping | str) or not hasattr(tasks, "__iter__"):
            raise Unusable(f"returned {reprlib.repr(tasks)}, not a list of tasks")
        return plain(tasks, strict=True)

    def generate(self, like: dict[str, Any], seed: int) -> Any:
        random.seed(seed)
        return plain(finished(self._module.generate(Fields(**like))), strict=True)

    def prepare(self, path: str | None) -> None:
        """Call the user's `tasks`, which may set module variables that the scorer reads."""
        self.tasks(path)

    def begin(self, task: dict[str, Any]) -> None:
        self._task, self._tools = Fields(**task), None

    def _episode_tools(self) -> Any:
        if self._tools is None and self._kind:
            self._tools = make(self._kind, self._task)
        return self._tools

    def tool(self, name: str, arguments: dict[str, Any]) -> Any:
        return functions_of(self._episode_tools())[name](**arguments)

    def score(self, answer: str, memory: list[dict[str, Any]]) -> dict[str, Any]:
        asked = {"tools": self._episode_tools()} if _takes(self._scorer, "tools") else {}
        if _takes(self._scorer, "memory"):
            asked["memory"] = [Fields(**entry) for entry in memory]
        score, feedback, metrics = read_reported(
            finished(self._scorer(self._task, answer, **asked))
        )
        return {"score": score, "feedback": plain(feedback), "metrics": metrics}


def _described(error: BaseException, folder: Path) -> str:
    if isinstance(error, Unusable):
        return str(error)
    frames = [
        f for f in traceback.extract_tb(error.__traceback__) if Path(f.filename).parent == folder
    ]
    place = f" at {Path(frames[-1].filename).name} line {frames[-1].lineno}" if frames else ""
    return plain(f"raised {type(error).__name__}{place}: {error}"[:2000])


def _watch_opened_files(opened: set[str], own_folder: Path) -> None:
    """Note the files that the user's code opens, since they may hold the held-out answers."""
    system = (sys.prefix, sys.base_prefix, "/dev", "/etc", "/proc", "/sys", "/usr")
    skipped = tuple(f"{folder}/" for folder in system)

    def note(event: str, arguments: tuple[Any, ...]) -> None:
        if event in ("open", "sqlite3.connect") and isinstance(arguments[0], str | os.PathLike):
            path = os.path.abspath(arguments[0])  # noqa: PTH100
            if not isinstance(path, str) or path.startswith(skipped) or "site-packages" in path:
                return
            if not path.endswith((".py", ".pyc")) or Path(path).is_relative_to(own_folder):
                opened.add(path)

    sys.addaudithook(note)


def main() -> None:
    protect_standard_streams()  # a scorer that prints must outlast the engine's terminal
    connection = socket.socket(fileno=int(sys.argv[1]))
    connection.set_inheritable(False)
    channel, host, folder = Channel(connection), _Host(), Path(sys.argv[2])
    del sys.argv[1:]
    # The user's own modules may have these names.
    for name in [name for name in sys.modules if name.partition(".")[0] in OUR_PACKAGES]:
        del sys.modules[name]
    opened: set[str] = set()
    _watch_opened_files(opened, folder)
    with Path(os.devnull).open("w") as nowhere:
        while True:
            try:
                request, arguments, timeout_s = channel.receive()
            except EOFError:
                return
            # The engine ends a call that hangs. This timer does so if the engine has died.
            faulthandler.dump_traceback_later(timeout_s + _GRACE_S, exit=True, file=nowhere)
            try:
                reply = [True, getattr(host, request)(*arguments)]
            except BaseException as error:
                reply = [False, _described(error, folder)]
            faulthandler.cancel_dump_traceback_later()
            channel.send([*reply, [opened.pop() for _ in range(len(opened))]])
