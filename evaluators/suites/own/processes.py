"""Manages, from the engine's side, the processes that run a user's file."""

import contextlib
import os
import signal
import threading
import weakref
from pathlib import Path
from typing import Any

from archive.errors import InputError, Stopped
from archive.records import Record, content_id
from evaluators.suite import SuiteError, SuiteHung
from model_ops.process.channel import Channel, start_module

LOADING_S = 600  # for importing the file, and for listing its tasks
_STDERR = 2


class Contents(Record):
    """Describes what the user's file defines."""

    files: dict[str, str]  # the file, and the modules beside it that it imports
    instruction: str
    scoring: str
    schemas: list[dict[str, Any]]
    scores: bool
    scores_state: bool
    lists_tasks: bool
    reads_files: bool
    generates: bool

    @property
    def digest(self) -> str:
        return content_id(self.files)


class Process:
    def __init__(self, folder: Path, opened: set[Path]) -> None:
        """Start a process. The files that the user's code opens are added to `opened`."""
        self._opened = opened
        environment = os.environ | {"PYTHONHASHSEED": "0", "PYTHONUNBUFFERED": "1"}
        environment |= {"PYTHONDONTWRITEBYTECODE": "1"}
        self._popen, connection = start_module(
            "evaluators.suites.own.host", environment, _STDERR, str(folder), tied=True
        )
        self._channel = Channel(connection)

    @property
    def alive(self) -> bool:
        return self._popen.returncode is None

    def call(self, who: str, timeout_s: float, request: str, *arguments: Any) -> Any:
        try:
            self._channel.send([request, arguments, timeout_s])
            succeeded, result, opened = self._channel.receive(timeout_s)
        except TimeoutError:
            self.end()
            raise SuiteHung(f"{who} did not return within {timeout_s:g} s") from None
        except (EOFError, OSError):
            self.end()
            raise SuiteError(f"{who} ended its process ({self._popen.returncode})") from None
        self._opened.update(path for path in map(Path, opened) if os.path.isfile(path))  # noqa: PTH113
        if not succeeded:
            raise SuiteError(f"{who} {result}")
        return result

    def end(self) -> None:
        if self.alive:
            with contextlib.suppress(OSError):
                os.killpg(self._popen.pid, signal.SIGKILL)  # with whatever it has started
            self._popen.wait()
        self._channel.connection.close()


def _end_all(processes: set[Process]) -> None:
    for process in list(processes):
        process.end()


class Processes:
    """Keeps a pool of processes. Each serves one episode at a time, so a hang harms no other."""

    def __init__(self, file: Path, scorer: str, timeout_s: float, most: int = 8) -> None:
        self.file, self.timeout_s, self._scorer = file, timeout_s, scorer
        self._room = threading.Semaphore(most)
        self._all: set[Process] = set()
        self._idle: list[Process] = []
        self.listed: list[str | None] = []  # the paths that `tasks` has been called with
        self.opened: set[Path] = set()  # by the user's code, so far
        self._closing = weakref.finalize(self, _end_all, self._all)
        try:
            first, self.contents = self._start()
        except SuiteError as error:
            self.close()
            raise InputError(f"{error}.") from None
        self._idle.append(first)

    def _start(self) -> tuple[Process, Contents]:
        if not self._closing.alive:
            raise Stopped("the run is shutting down")
        process = Process(self.file.parent, self.opened)
        self._all.add(process)
        try:
            loaded = process.call(
                f"Loading {self.file}", LOADING_S, "load", str(self.file), self._scorer
            )
        except SuiteError:
            process.end()
            self._all.discard(process)
            raise
        return process, Contents.model_validate(loaded)

    def _another(self) -> Process:
        try:
            process, contents = self._start()
            for path in self.listed:
                process.call("tasks()", LOADING_S, "prepare", path)
        except SuiteError as error:
            raise Stopped(f"{error}. It loaded when the run began.") from None
        if contents.digest != self.contents.digest:
            raise Stopped(f"{self.file} has been changed during the run. Restore it.")
        return process

    def borrow(self) -> Process:
        self._room.acquire()
        try:
            with contextlib.suppress(IndexError):
                return self._idle.pop()
            return self._another()
        except BaseException:
            self._room.release()
            raise

    def give_back(self, process: Process) -> None:
        if process.alive:
            self._idle.append(process)
        else:
            self._all.discard(process)
        self._room.release()

    def close(self) -> None:
        self._closing()
        self._idle.clear()
