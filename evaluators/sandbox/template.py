"""Runs the warm process from which episodes are forked. It never sees a task or a harness."""

import contextlib
import gc
import mimetypes
import os
import shutil
import signal
import socket
import sys
import traceback
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

import openai

from evaluators.runtime.routing import route_httpx
from evaluators.sandbox import confine, packages
from evaluators.sandbox.episode import END_OF_OWN, Warm, run_episode
from evaluators.sandbox.pool import ORDER, TemplateSettings
from model_ops.process.channel import Channel
from model_ops.process.lifetime import adopt_orphans, die_first_when_memory_runs_out


def _warm_client() -> openai.OpenAI:
    """Make one dummy call, because the client imports and builds most of itself on its first."""
    choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": ""}}
    usage = {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}
    client = openai.OpenAI(max_retries=0)
    route_httpx(lambda _: {"choices": [choice], "usage": usage})
    client.chat.completions.create(model="policy", messages=[{"role": "user", "content": ""}])
    route_httpx(lambda _: {"error": {"message": "No episode has started."}})
    return client


def _clear(root: str, name: str) -> None:
    """Remove a scratch folder without recursion or long paths, however deeply it is nested."""
    os.chdir(root)
    below: list[list[str]] = [[name]]
    while below[0]:
        if below[-1]:
            Path(below[-1][-1]).chmod(0o700)
            os.chdir(below[-1][-1])
            below.append([])
            for entry in list(os.scandir()):
                if entry.is_dir(follow_symlinks=False):
                    below[-1].append(entry.name)
                else:
                    Path(entry.name).unlink()
        else:
            below.pop()
            os.chdir("..")
            Path(below[-1].pop()).rmdir()


def _kill(pid: int) -> None:
    # It has not been waited for, so the id cannot have passed to another process.
    with contextlib.suppress(ProcessLookupError, PermissionError):
        if (group := os.getpgid(pid)) != os.getpgrp():
            os.killpg(group, signal.SIGKILL)
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.kill(pid, signal.SIGKILL)
    os.waitpid(pid, 0)


def _is_child(pid: int) -> bool:
    try:
        os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def _orphans(running: Collection[int]) -> list[int]:
    """Return the processes that this one has adopted from episodes that have ended."""
    pids = (int(entry.name) for entry in Path("/proc").iterdir() if entry.name.isdigit())
    return [pid for pid in pids if pid not in running and _is_child(pid)]


def _end(pid: int, running: set[int], settings: TemplateSettings) -> None:
    running.remove(pid)
    _kill(pid)
    while settings.processes and sys.platform == "linux" and (orphans := _orphans(running)):
        for orphan in orphans:
            _kill(orphan)
    with contextlib.suppress(OSError):
        _clear(str(settings.root), str(pid))


def _exit_after(work: Any, *arguments: Any) -> NoReturn:
    try:
        work(*arguments)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)


def _confine(settings: TemplateSettings, control: socket.socket) -> confine.Confinement:
    """Confine this process, and return the stricter confinement of its episodes."""
    readable = confine.readable_folders() + packages.locations(settings.modules, settings.hidden)
    if settings.mounts:
        readable.append(str(settings.mounts))
    if settings.processes:
        readable += confine.program_paths(settings.hidden)
    confine.isolate_template(str(settings.root), readable, settings.processes, control)
    os.chdir(settings.root)
    return confine.Confinement(readable, settings.processes)


def _prepare(settings: TemplateSettings, control: socket.socket) -> Warm:
    """Load the model client, confine this process and load the seeds' packages."""
    client = _warm_client()
    mimetypes.init()  # It reads files in /etc, and fails if it may not.
    # Confine first, because a package may read a `.env` or use the network as it is imported.
    confinement = None if confine.missing_isolation() else _confine(settings, control)
    sys.modules[END_OF_OWN] = ModuleType(END_OF_OWN)
    if confinement:
        packages.preload(settings.modules)
    by_package = defaultdict(list)
    for name in sys.modules:
        by_package[name.partition(".")[0]].append(name)
    return Warm(settings, client, confinement, by_package)


def main() -> None:
    control = socket.socket(fileno=int(sys.argv[1]))
    settings = TemplateSettings.model_validate_json(sys.argv[2])
    die_first_when_memory_runs_out(1000)
    adopt_orphans()
    warm = _prepare(settings, control)
    gc.freeze()
    running: set[int] = set()
    try:
        while True:
            order, descriptors, _, _ = socket.recv_fds(control, ORDER.size, 1)
            if not order:
                break  # the engine has gone, however it went
            if descriptors:
                with socket.socket(fileno=descriptors[0]) as connection:
                    if (pid := os.fork()) == 0:
                        control.close()
                        connection.set_inheritable(False)
                        _exit_after(run_episode, Channel(connection), warm)
                running.add(pid)
            elif (pid := ORDER.unpack(order)[0]) in running:
                _end(pid, running, settings)
    finally:
        for pid in list(running):
            _end(pid, running, settings)
        shutil.rmtree(settings.root, ignore_errors=True)
