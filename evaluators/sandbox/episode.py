"""Runs one episode's process, which confines itself before it is given the harness."""

import asyncio
import importlib
import inspect
import os
import random
import sys
import tempfile
import traceback
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import openai

from archive.layers import OUR_PACKAGES
from evaluators.runtime import proxies
from evaluators.runtime.routing import HOOKS_MODULE, route
from evaluators.sandbox import confine, mounts
from evaluators.sandbox.denials import Denials
from evaluators.sandbox.link import Link
from evaluators.sandbox.pool import TemplateSettings
from model_ops.process.channel import Channel
from model_ops.process.lifetime import adopt_orphans, die_with_parent

END_OF_OWN = "coevo_end_of_own_modules"  # in sys.modules, just before the seeds' packages


@dataclass(frozen=True)
class Warm:
    """Holds what the template has prepared for every episode."""

    settings: TemplateSettings
    client: openai.OpenAI
    confinement: confine.Confinement | None
    # The loaded modules' names. To go through all of them after a fork would copy their pages.
    by_package: dict[str, list[str]]


def _unload_shadowed_modules(files: dict[str, str], warm: Warm) -> None:
    """Unload the modules that share a name with the harness's own, so that its own are imported."""
    own = {name.removesuffix("/__init__.py").removesuffix(".py") for name in files}
    shadowed = own.union(OUR_PACKAGES) - sys.stdlib_module_names
    for package in shadowed:
        for name in warm.by_package.get(package, []):
            sys.modules.pop(name, None)


def _write_files(files: dict[str, str]) -> None:
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        if text.startswith("#!"):
            Path(name).touch(0o755)
        Path(name).write_bytes(text.encode())


def _call_harness(job: dict[str, Any], warm: Warm, link: Link) -> str:
    settings, scratch = warm.settings, str(Path.cwd())
    denials = Denials(link.tell, scratch, job["files"])
    _write_files(job["files"])
    if manifest := mounts.manifest_in(job["files"]):
        denials.watch_mounts(mounts.link(manifest, settings.mounts), str(settings.mounts))
    _unload_shadowed_modules(job["files"], warm)
    sys.path.insert(0, scratch)
    random.seed(job["seed"])
    task = proxies.Task(job["prompt"], job["inputs"])
    tools = proxies.Tools(job["schemas"], link.ask)
    route(link.ask, job["pinned"], job["hosts"])
    denials.watch_variables()
    if job["left_out"]:
        denials.watch_left_out(job["left_out"])
    if warm.confinement:
        denials.watch_system_calls(warm.confinement.readable, settings.processes)
    try:
        answer = importlib.import_module("harness").run(task, warm.client, tools)
        if inspect.iscoroutine(answer):
            answer = asyncio.run(answer)
    finally:
        denials.report_settings()
    if not isinstance(answer, str):
        raise TypeError(f"run must return a str, not {type(answer).__name__}")
    return answer


def _harness_traceback(error: BaseException, scratch: str) -> str:
    frames = [f for f in traceback.extract_tb(error.__traceback__) if scratch in f.filename]
    lines = traceback.format_list(frames[-5:]) + traceback.format_exception_only(error)
    return "".join(lines).replace(f"{scratch}/", "").strip()


def _packages_loaded(files: dict[str, str]) -> list[str]:
    """Return the packages that the harness has, including any that a framework loads by name."""
    # The newest are last. This runs no Python code, so no other thread can import meanwhile.
    new = list(iter(reversed(sys.modules).__next__, END_OF_OWN))
    names = {name.partition(".")[0] for name in new}
    own = {name.partition("/")[0].removesuffix(".py") for name in files}
    return sorted(names - own - sys.stdlib_module_names - {*OUR_PACKAGES, HOOKS_MODULE})


def run_episode(channel: Channel, warm: Warm) -> None:
    os.setsid()
    die_with_parent()
    adopt_orphans()  # so that all of its descendants count against its limits
    scratch = str(warm.settings.root / str(os.getpid()))
    Path(scratch).mkdir()
    os.chdir(scratch)
    os.environ["HOME"] = os.environ["TMPDIR"] = tempfile.tempdir = scratch
    confine.limit_resources(warm.settings.memory_mb)
    if warm.confinement:
        warm.confinement.apply(scratch)
    # The template's log is in the run folder, and a harness may not write there.
    silence = os.open(os.devnull, os.O_WRONLY)
    os.dup2(silence, 1)
    os.dup2(silence, 2)
    channel.send(os.getpid())
    job, link = channel.receive(), Link(channel)
    try:
        result = {"kind": "answer", "text": _call_harness(job, warm, link)}
    except BaseException as error:
        result = {"kind": "crash", "text": _harness_traceback(error, scratch)}
    link.tell({**result, "modules": _packages_loaded(job["files"])})
