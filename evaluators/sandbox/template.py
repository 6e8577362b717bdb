"""Runs the warm process from which episodes are forked. It never sees a task, harness or key."""

import asyncio
import contextlib
import gc
import importlib
import inspect
import json
import os
import random
import shutil
import signal
import socket
import sys
import tempfile
import threading
import traceback
from pathlib import Path
from typing import Any, NoReturn

import openai

from evaluators.runtime import proxies
from evaluators.runtime.routing import Responder, route, route_httpx
from evaluators.sandbox import confine, packages
from evaluators.sandbox.pool import ORDER
from model_ops.process.channel import Channel
from model_ops.process.lifetime import die_first_when_memory_runs_out, die_with_parent


def _asking(channel: Channel) -> proxies.Ask:
    one_at_a_time = threading.Lock()

    def ask(message: dict[str, Any]) -> Any:
        with one_at_a_time:
            channel.send(message)
            return channel.receive()

    return ask


def _warm_client() -> openai.OpenAI:
    """Make one dummy call, because the client imports and builds most of itself on its first."""
    choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": ""}}
    usage = {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}
    client = openai.OpenAI(max_retries=0)
    route_httpx(Responder(lambda _: {"choices": [choice], "usage": usage}))
    client.chat.completions.create(model="policy", messages=[{"role": "user", "content": ""}])
    route_httpx(Responder(lambda _: {"error": {"message": "No episode has started."}}))
    return client


def _unload_shadowed_modules(files: dict[str, str]) -> None:
    """Unload the modules that share a name with the harness's own, so that its own are imported."""
    own = {name.removesuffix("/__init__.py").removesuffix(".py") for name in files}
    shadowed = own.union(packages.OURS) - sys.stdlib_module_names
    for name in [name for name in sys.modules if name.partition(".")[0] in shadowed]:
        del sys.modules[name]


def _call_harness(job: dict[str, Any], client: openai.OpenAI, ask: proxies.Ask) -> str:
    for name, text in job["files"].items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(text.encode())
    _unload_shadowed_modules(job["files"])
    sys.path.insert(0, str(Path.cwd()))
    random.seed(job["seed"])
    task, tools = proxies.Task(job["prompt"], job["inputs"]), proxies.Tools(job["schemas"], ask)
    route(ask)
    answer = importlib.import_module("harness").run(task, client, tools)
    if inspect.iscoroutine(answer):
        answer = asyncio.run(answer)
    if not isinstance(answer, str):
        raise TypeError(f"run must return a str, not {type(answer).__name__}")
    return answer


def _harness_traceback(error: BaseException, scratch: str) -> str:
    frames = [f for f in traceback.extract_tb(error.__traceback__) if scratch in f.filename]
    lines = traceback.format_list(frames[-5:]) + traceback.format_exception_only(error)
    return "".join(lines).replace(f"{scratch}/", "").strip()


def _episode(
    channel: Channel, client: openai.OpenAI, scratch: str, readable: list[str] | None
) -> None:
    os.setsid()
    die_with_parent()
    Path(scratch).mkdir()
    os.chdir(scratch)
    os.environ["HOME"] = os.environ["TMPDIR"] = tempfile.tempdir = scratch
    confine.limit_resources(int(sys.argv[3]))
    if readable is not None:
        confine.isolate(scratch, readable)
    # The template's log is in the run folder, and a harness may not write there.
    silence = os.open(os.devnull, os.O_WRONLY)
    os.dup2(silence, 1)
    os.dup2(silence, 2)
    channel.send(os.getpid())
    job, ask = channel.receive(), _asking(channel)
    try:
        result = {"kind": "answer", "text": _call_harness(job, client, ask)}
    except BaseException as error:
        result = {"kind": "crash", "text": _harness_traceback(error, scratch)}
    channel.send(result)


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


def _end(pid: int, root: str) -> None:
    # It has not been waited for, so the id cannot have passed to another process.
    for kill in (os.killpg, os.kill):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            kill(pid, signal.SIGKILL)
    os.waitpid(pid, 0)
    with contextlib.suppress(OSError):
        _clear(root, str(pid))


def _exit_after(work: Any, *arguments: Any) -> NoReturn:
    try:
        work(*arguments)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)


def _prepare(root: str) -> list[str] | None:
    """Load the seeds' packages, and return what an episode may read; None if it is unconfined."""
    if confine.missing_isolation():
        return None
    modules, hidden = json.loads(sys.argv[4])
    readable = confine.readable_folders() + packages.locations(modules, [*map(Path, hidden)])
    # Confine first, because a package may read a `.env` or use the network as it is imported.
    confine.isolate_template(root, readable)
    os.chdir(root)
    packages.preload(modules)
    return readable


def main() -> None:
    control = socket.socket(fileno=int(sys.argv[1]))
    die_first_when_memory_runs_out(1000)
    client, root = _warm_client(), sys.argv[2]
    readable = _prepare(root)
    gc.freeze()
    running = set()
    try:
        while True:
            order, descriptors, _, _ = socket.recv_fds(control, ORDER.size, 1)
            if not order:
                break  # the engine has gone, however it went
            if descriptors:
                with socket.socket(fileno=descriptors[0]) as connection:
                    if (pid := os.fork()) == 0:
                        control.close()
                        scratch = f"{root}/{os.getpid()}"
                        _exit_after(_episode, Channel(connection), client, scratch, readable)
                running.add(pid)
            elif (pid := ORDER.unpack(order)[0]) in running:
                running.remove(pid)
                _end(pid, root)
    finally:
        for pid in running:
            _end(pid, root)
        shutil.rmtree(root, ignore_errors=True)


if __name__ == "__main__":
    main()
