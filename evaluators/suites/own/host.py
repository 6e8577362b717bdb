"""The process in which a user's suite or scorer runs. It has the user's rights, and no sandbox."""

import faulthandler
import inspect
import math
import os
import random
import reprlib
import socket
import sys
import traceback
from collections.abc import Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from evaluators.sandbox.packages import OURS
from evaluators.suites.own.loading import finished, functions_of, load, make, plain, schemas
from model_ops.channel import Channel

_GRACE_S = 5


class _Unusable(Exception):
    """The user's code returned something that cannot be used."""


def _number(value: Any, what: str) -> float:
    try:
        if not isinstance(value, str | bytes) and math.isfinite(number := float(value)):
            return number
    except (TypeError, ValueError, OverflowError):
        pass
    raise _Unusable(f"returned {reprlib.repr(value)} as {what}, which is not a number")


def _takes_tools(scorer: Any) -> bool:
    return callable(scorer) and "tools" in inspect.signature(scorer).parameters


class _Task(SimpleNamespace):
    def __getitem__(self, key: str) -> Any:
        return vars(self)[key]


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
        others = [module for name, module in sys.modules.items() if name != "__main__"]
        loaded = (Path(getattr(m, "__file__", None) or "/") for m in others)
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
            "scores_state": _takes_tools(self._scorer),
            "lists_tasks": callable(tasks),
            "reads_files": callable(tasks) and bool(inspect.signature(tasks).parameters),
        }

    def tasks(self, path: str | None) -> list[Any]:
        random.seed(0)  # a continued run has to find the same tasks
        found = finished(self._module.tasks(*[Path(path)] if path else []))
        if isinstance(found, Mapping | str) or not hasattr(found, "__iter__"):
            raise _Unusable(f"returned {reprlib.repr(found)}, not a list of tasks")
        return plain(found, strict=True)

    def prepare(self, path: str | None) -> None:
        """`tasks` may fill the module's own variables, for the scorer to read."""
        self.tasks(path)

    def begin(self, task: dict[str, Any]) -> None:
        self._task, self._tools = _Task(**task), None

    def _episode_tools(self) -> Any:
        if self._tools is None and self._kind:
            self._tools = make(self._kind, self._task)
        return self._tools

    def tool(self, name: str, arguments: dict[str, Any]) -> Any:
        return functions_of(self._episode_tools())[name](**arguments)

    def score(self, answer: str) -> dict[str, Any]:
        tools = {"tools": self._episode_tools()} if _takes_tools(self._scorer) else {}
        result = finished(self._scorer(self._task, answer, **tools))
        if isinstance(result, tuple) and len(result) == 2:
            result = {"score": result[0], "feedback": result[1]}
        fields = dict(result) if isinstance(result, Mapping) else {"score": result}
        score, feedback = (
            fields.pop("score", None),
            fields.pop("feedback", None) or fields.pop("reason", None),
        )
        return {
            "score": _number(score, "the score"),
            "feedback": plain("" if feedback is None else str(feedback)),
            "metrics": {
                str(name): _number(value, f'the metric "{name}"')
                for name, value in fields.items()
                if value is not None
            },
        }


def _described(error: BaseException, folder: Path) -> str:
    if isinstance(error, _Unusable):
        return str(error)
    frames = [
        f for f in traceback.extract_tb(error.__traceback__) if Path(f.filename).parent == folder
    ]
    place = f" at {Path(frames[-1].filename).name} line {frames[-1].lineno}" if frames else ""
    return plain(f"raised {type(error).__name__}{place}: {error}"[:2000])


def main() -> None:
    connection = socket.socket(fileno=int(sys.argv[1]))
    connection.set_inheritable(False)
    channel, host, folder = Channel(connection), _Host(), Path(sys.argv[2])
    del sys.argv[1:]
    # The user's own modules may have these names.
    for name in [name for name in sys.modules if name.partition(".")[0] in OURS]:
        del sys.modules[name]
    with Path(os.devnull).open("w") as nowhere:
        while True:
            try:
                request, arguments, timeout_s = channel.receive()
            except EOFError:
                return
            # The engine ends a call that hangs. This is for when it has died meanwhile.
            faulthandler.dump_traceback_later(timeout_s + _GRACE_S, exit=True, file=nowhere)
            try:
                reply = [True, getattr(host, request)(*arguments)]
            except BaseException as error:
                reply = [False, _described(error, folder)]
            faulthandler.cancel_dump_traceback_later()
            channel.send(reply)


if __name__ == "__main__":
    main()
