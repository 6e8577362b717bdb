"""Runs a program, and ends all its descendants when the engine says so or dies."""

import contextlib
import select
import shutil
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import psutil

from model_ops.process.channel import Channel, start_module
from model_ops.process.lifetime import adopt_orphans

_POLL_S = 0.05


class SupervisedProcess:
    """Runs a program under a supervisor process.

    The program's output goes to `stdout` and `stderr` in the scratch folder, which `close` removes.
    """

    def __init__(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        scratch: Path,
        folder: Path,
        stdin: Path,
    ) -> None:
        places = map(str, (scratch, folder, stdin))
        self._supervisor, connection = start_module(
            __name__, environment, subprocess.DEVNULL, *places, *command
        )
        self._channel = Channel(connection)
        self._status: int | None = None

    def status(self, wait_s: float) -> int | None:
        """Return the exit status, or None if the program is still running after `wait_s`."""
        if self._status is None and select.select([self._channel.connection], [], [], wait_s)[0]:
            try:
                self._status = self._channel.receive()
            except EOFError:
                self._status = self._supervisor.wait() or 1
        return self._status

    def end(self) -> None:
        """End the program and its descendants, but keep its output readable."""
        with contextlib.suppress(OSError):
            self._channel.send("end")
        self.status(5)

    def close(self) -> None:
        self._channel.connection.close()
        self._supervisor.wait()


def _end_descendants() -> None:
    while family := psutil.Process().children(recursive=True):
        for member in family:
            with contextlib.suppress(psutil.Error):
                member.kill()
        if psutil.wait_procs(family, timeout=2)[1]:
            return  # they cannot be killed


def _run(engine: socket.socket, scratch: Path, folder: Path, stdin: Path) -> int:
    with (scratch / "stdout").open("wb") as out, (scratch / "stderr").open("wb") as err:
        try:
            with stdin.open("rb") as given:
                program = subprocess.Popen(
                    sys.argv[5:], cwd=folder, stdin=given, stdout=out, stderr=err, process_group=0
                )
        except OSError as error:
            err.write(f"It could not be started: {error}".encode())
            return 127
    while (status := program.poll()) is None:
        if select.select([engine], [], [], _POLL_S)[0]:
            return 1
    return status


def main() -> None:
    engine, (scratch, folder, stdin) = (
        socket.socket(fileno=int(sys.argv[1])),
        map(Path, sys.argv[2:5]),
    )
    adopt_orphans()
    try:
        status = _run(engine, scratch, folder, stdin)
    finally:
        _end_descendants()
    with contextlib.suppress(OSError):
        Channel(engine).send(status)
        while engine.recv(64):  # until the engine has read the output
            pass
    shutil.rmtree(scratch, ignore_errors=True)
