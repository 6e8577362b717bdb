"""Starts a server for each checkpoint, from the user's command."""

import contextlib
import logging
import os
import shutil
import socket
import tempfile
import threading
from dataclasses import dataclass, field
from pathlib import Path

import httpx2

from archive.clock import active_time
from archive.concurrency import POLL_S, Check
from archive.errors import AttemptFailed, Stopped
from archive.secrets import without_keys
from model_ops.jobs import Done, Fold, Weights
from model_ops.process.supervised import SupervisedProcess
from model_ops.process.worker import Worker
from model_ops.servers.endpoint import Endpoint, ask, listed_models
from model_ops.templates.chat_template import TEMPLATE_FILE, read_template, with_fixed_date

logger = logging.getLogger(__name__)


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def _is_up(root: str, key: str | None) -> bool:
    try:
        return ask("GET", f"{root}/health", key, 2).is_success
    except httpx2.HTTPError:
        return False


def _server_kind(api_base: str, key: str | None) -> str:
    with contextlib.suppress(httpx2.HTTPError, ValueError, LookupError):
        return listed_models(api_base, key)[0]["owned_by"]
    return ""


def _output_tail(scratch: Path) -> str:
    output = "".join((scratch / name).read_text(errors="replace") for name in ("stdout", "stderr"))
    return without_keys(output).strip()[-600:]


def _with_date_fixed(model: Path, links: Path) -> Path:
    """Return a folder for this model whose chat template does not read the clock."""
    template = read_template(model)
    if with_fixed_date(template) == template:
        return model
    links.mkdir()
    for path in model.iterdir():
        if path.name != TEMPLATE_FILE:
            (links / path.name).symlink_to(path.resolve())
    (links / TEMPLATE_FILE).write_text(with_fixed_date(template), "utf-8")
    return links


@dataclass
class LaunchedServers:
    """Keeps a limited number of servers running, and stops the least recently used first."""

    command: list[str]  # with {model} and {port}
    most: int  # the most servers that may run at once
    start_s: float
    folder: Path
    builder: Worker
    check: Check
    api_key: str | None = field(repr=False)
    variables: dict[str, str] = field(default_factory=dict)  # besides the user's own
    adapters_only: bool = False
    # The least recently used comes first.
    _running: dict[str, tuple[SupervisedProcess, Endpoint]] = field(default_factory=dict)
    _lock: threading.Lock = field(default_factory=threading.Lock)
    _closed: bool = False

    def endpoint(self, weights: Weights) -> Endpoint:
        with self._lock:
            if weights.id in self._running:
                status = self._running[weights.id][0].status(0)
                if status is not None:
                    logger.info(
                        "The server for checkpoint %s died with status %d.", weights.id, status
                    )
                    self._stop(weights.id)
            if weights.id not in self._running and len(self._running) >= self.most:
                self._stop(next(iter(self._running)))
            running = self._running.pop(weights.id, None)
            self._running[weights.id] = running or self._start(weights)
            return self._running[weights.id][1]

    def _start(self, weights: Weights) -> tuple[SupervisedProcess, Endpoint]:
        self.folder.mkdir(parents=True, exist_ok=True)
        scratch, model, port = Path(tempfile.mkdtemp(dir=self.folder)), weights.model, free_port()
        with contextlib.ExitStack() as failing:
            failing.callback(shutil.rmtree, scratch, ignore_errors=True)
            if weights.adapter:
                model = scratch / weights.id
                job = Fold(model=weights.model, adapter=weights.adapter, out=model)
                self.builder.call_alone(job, Done, self.check)
            model = _with_date_fixed(model, scratch / "model")
            command = [
                w.replace("{model}", str(model)).replace("{port}", str(port)) for w in self.command
            ]
            logger.info("Starting a server for checkpoint %s on port %d.", weights.id, port)
            root, started = f"http://127.0.0.1:{port}", active_time()
            environment = os.environ | self.variables
            program = SupervisedProcess(command, environment, scratch, scratch, Path(os.devnull))
            failing.callback(program.close)
            self._wait(program, root, scratch)
            failing.pop_all()
        logger.info("The server on port %d is up after %.0f s.", port, active_time() - started)
        make = _server_kind(f"{root}/v1", self.api_key)
        return program, Endpoint(f"{root}/v1", str(model), make, self.api_key)

    def _wait(self, program: SupervisedProcess, root: str, scratch: Path) -> None:
        deadline = active_time() + self.start_s
        while not _is_up(root, self.api_key):
            self.check()
            if self._closed:
                raise Stopped("the run is shutting down")
            if (status := program.status(POLL_S)) is not None:
                logger.info("The server at %s exited with status %d while starting.", root, status)
                raise AttemptFailed(
                    f"policy.command ended with status {status}. {_output_tail(scratch)}"
                )
            if active_time() > deadline:
                logger.info("The server at %s did not start within %g s.", root, self.start_s)
                raise AttemptFailed(
                    f"policy.command did not answer at /health within policy.outage_minutes. "
                    f"{_output_tail(scratch)}"
                )

    def _stop(self, key: str) -> None:
        self._running.pop(key)[0].close()
        logger.info("Stopped the server for checkpoint %s.", key)

    def forget(self, weights: Weights) -> None:
        """Do nothing, since a server that has died is noticed at its next use."""

    def vacate(self) -> None:
        with self._lock:
            for key in list(self._running):
                self._stop(key)

    def close(self) -> None:
        self._closed = True
        self.vacate()
        shutil.rmtree(self.folder, ignore_errors=True)
