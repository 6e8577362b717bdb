"""Implements the `command` proposer: any program that edits the files in its working folder."""

import logging
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO

from archive.clock import active_time
from archive.concurrency import CancelToken, check_after_child_exit
from archive.errors import AttemptFailed, InputError
from archive.records import Harness, Turn
from archive.secrets import private_values, without_keys
from evaluators.sandbox.hide import hiding
from harness_gen.assignment import Assignment
from harness_gen.briefs.attachment import ABOUT, attach_train_tasks
from harness_gen.briefs.fitting import write_out
from harness_gen.checks.secrets import redacted
from harness_gen.files import read_harness, write_harness
from harness_gen.proposal import Proposal
from harness_gen.proposers.command_faults import likely_cause
from harness_gen.proposers.environment import minimal_environment, writable_home
from harness_gen.proposers.screening import refuse_secrets
from harness_gen.replies.editing import NO_HYPOTHESIS, stated_hypothesis
from harness_gen.tools import lookup_service
from model_ops.process.supervised import SupervisedProcess

logger = logging.getLogger(__name__)

_HOW_TO_ANSWER = """\
The current folder is `harness/`. Edit its files in place, and leave no others there.
You cannot reach the policy model, so you cannot run the harness against it. End your output with
one line that starts with `HYPOTHESIS:` and says what is wrong and how your change fixes it."""
_KEPT_OUTPUT = 1 << 20
_POLL_S = 0.05


def _tail(file: IO[bytes]) -> str:
    file.seek(max(file.seek(0, os.SEEK_END) - _KEPT_OUTPUT, 0))
    return file.read().decode(errors="replace")


@contextmanager
def workspace(parent: Harness, brief: str) -> Iterator[Path]:
    """Yield a new folder that holds `harness/` and `brief.md`, inside a scratch folder."""
    with tempfile.TemporaryDirectory(prefix="coevo-proposal-") as name:
        work = Path(name).resolve() / "work"  # An agent that explores it finds only its assignment.
        write_harness(parent, work / "harness")
        (work / "brief.md").write_bytes(brief.encode())
        yield work


def edited_harness(work: Path) -> Harness:
    """Read what the program has left in its workspace. Raises AttemptFailed if that is invalid."""
    if os.path.realpath(work / "harness") != str(work / "harness"):
        raise AttemptFailed("harness/ is a link. Edit its files in place.", "invalid")
    try:
        return read_harness(work / "harness")
    except (InputError, OSError) as error:
        raise AttemptFailed(str(error).replace(f"{work}/", ""), "invalid") from error


@dataclass
class Output:
    """Holds the end of what a program printed, without keys."""

    stdout: str = ""
    stderr: str = ""


@dataclass(frozen=True)
class CommandProposer:
    """Runs the user's program on a copy of the parent, and proposes the files that it leaves."""

    command: list[str]
    timeout_s: float
    hidden: list[Path] | None = None  # paths that it may not read; None if it is not confined
    context_tokens: int | None = None
    env: Sequence[str] = ()  # the names of the variables that it gets, besides the basic ones
    # Files that the user's suite opened, which are hidden too.
    opened_files: Callable[[], list[Path]] = list
    tries = 1
    writes_code = True
    metered = False

    def propose(self, assignment: Assignment) -> Proposal:
        exchange = assignment.dialogue.current
        if exchange is None or exchange.files is None:
            exchange = self._run_command(assignment)
        reply = exchange.reply or ""
        last_line = reply.strip().rpartition("\n")[2][:600]
        hypothesis = stated_hypothesis(reply) or last_line or NO_HYPOTHESIS
        return Proposal(Harness(files=exchange.files or {}), hypothesis)

    def _without_keys(self, text: str, parent: Harness) -> str:
        """Replace the environment's keys and the values of `env` with their variables' names."""
        # What the parent already holds, such as a model's name, is the user's own code.
        private = {
            name: value
            for name, value in private_values(self.env).items()
            if not any(value in source for source in parent.files.values())
        }
        return without_keys(without_keys(text), private)

    def _run_command(self, assignment: Assignment) -> Turn:
        how = f"{ABOUT}\n\n{lookup_service.about(assignment.lookups)}{_HOW_TO_ANSWER}"
        screen = partial(self._without_keys, parent=assignment.brief.parent)
        brief = screen(write_out(assignment.brief, how, self.context_tokens))
        assignment.dialogue.ask(Path(self.command[0]).name, brief)
        parent, dialogue, output = assignment.brief.parent, assignment.dialogue, Output()
        with workspace(parent, brief) as work:
            attach_train_tasks(assignment.brief, work)
            lookup_service.install(work)
            with ExitStack() as stack:
                serve = stack.enter_context(
                    lookup_service.serving(work, assignment.lookups, dialogue, screen)
                )
                started = active_time()
                try:
                    running = self.run_in(work, parent, output, assignment.cancel, serve)
                    status = stack.enter_context(running)
                finally:
                    dialogue.amend(reply=output.stdout)
                logger.info(
                    "Attempt %s: the proposer command exited with status %d after %.0f s.",
                    assignment.attempt.id,
                    status,
                    active_time() - started,
                )
                if status:
                    check_after_child_exit(assignment.cancel.check)
                    raise AttemptFailed(self._failure(status, output))
                return self._collect(assignment, work)

    def _failure(self, status: int, output: Output) -> str:
        last = (output.stderr.strip() or output.stdout.strip())[-500:]
        cause = likely_cause(self.command, last, confined=self.hidden is not None)
        failure = f"The proposer exited with status {status}. {last}".strip()
        return f"{failure}\n{cause}" if cause else failure

    @contextmanager
    def run_in(
        self,
        work: Path,
        parent: Harness,
        output: Output,
        cancel: CancelToken,
        serve: Callable[[], None] = lambda: None,
    ) -> Iterator[int]:
        """Run the program to its end, and yield its exit status. Leaving removes the workspace.

        `output` is filled in even if the program times out, which raises AttemptFailed.
        """
        scratch = work.parent
        # These are opened first, because the program could replace them with links, and the
        # engine can read files that the program may not.
        with (
            (scratch / "stdout").open("w+b") as stdout,
            (scratch / "stderr").open("w+b") as stderr,
            closing(self._start(scratch, work)) as program,
        ):
            try:
                status = self._wait(program, cancel, serve)
            finally:
                program.end()
                output.stdout = redacted(self._without_keys(_tail(stdout), parent))
                output.stderr = redacted(self._without_keys(_tail(stderr), parent))
            yield status

    def _collect(self, assignment: Assignment, work: Path) -> Turn:
        parent, harness = assignment.brief.parent, edited_harness(work)
        files = {name: self._without_keys(text, parent) for name, text in harness.files.items()}
        refuse_secrets(Harness(files=files))  # before the files are stored
        return assignment.dialogue.amend(files=files)

    def _start(self, scratch: Path, work: Path) -> SupervisedProcess:
        (work / "tmp").mkdir()
        places = {"COEVO_BRIEF": "brief.md", "PWD": "harness", "TMPDIR": "tmp"}
        environment = minimal_environment(self.env)
        environment |= {name: str(work / place) for name, place in places.items()}
        command = self.command
        if self.hidden is not None:
            words = [shutil.which(command[0]) or "", *command[1:]]
            named = [Path(word) for word in words if word.startswith("/") and os.path.isfile(word)]  # noqa: PTH113
            hidden = [*self.hidden, *filter(Path.exists, self.opened_files())]
            command = hiding(hidden, [scratch, *named], command, scratch / "paths.json")
            environment["HOME"] = str(writable_home(hidden, scratch))
        return SupervisedProcess(command, environment, scratch, work / "harness", work / "brief.md")

    def _wait(
        self, program: SupervisedProcess, cancel: CancelToken, serve: Callable[[], None]
    ) -> int:
        deadline = active_time() + self.timeout_s
        while (status := program.status(_POLL_S)) is None:
            cancel.check()
            serve()
            if active_time() > deadline:
                logger.info("Ending the proposer command, which ran for over %g s.", self.timeout_s)
                raise AttemptFailed(f"The proposer ran for over {self.timeout_s:g} s.")
        return status
