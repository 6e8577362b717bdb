"""The `command` proposer: any program that edits the files in its working folder."""

import os
import shutil
import tempfile
import time
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from threading import Event

from archive.errors import AttemptFailed, InputError, Stopped
from archive.keys import without_keys
from archive.ledger import Ledger
from archive.records import Harness, Spend, Turn
from evaluators.sandbox.hide import hiding
from harness_gen.briefs.attachment import ABOUT, attach_train_tasks
from harness_gen.briefs.fitting import write_out
from harness_gen.files import read_harness, write_harness
from harness_gen.proposal import Assignment, Proposal
from harness_gen.replies.editing import NO_HYPOTHESIS, stated_hypothesis
from model_ops.tether import Tethered

_HOW_TO_ANSWER = """\
The current folder is `harness/`. Edit its files in place, and leave no others there.
The policy model is not within your reach, so the harness cannot be run against it. End your output
with one line that starts with `HYPOTHESIS:` and says what is wrong and how your change mends it."""
_KEPT_OUTPUT = 1 << 20
_POLL_S = 0.05


def _tail(path: Path) -> str:
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - _KEPT_OUTPUT, 0))
        return without_keys(file.read().decode(errors="replace"))


@dataclass(frozen=True)
class CommandProposer:
    command: list[str]
    timeout_s: float
    ledger: Ledger
    hidden: list[Path] | None = None  # None where it is not confined
    context_tokens: int | None = None
    tries = 1
    writes_code = True
    metered = False

    def propose(self, assignment: Assignment) -> Proposal:
        turn = assignment.dialogue.current
        if turn is None or turn.files is None:
            turn = self._take_a_turn(assignment)
        reply = turn.reply or ""
        last_line = reply.strip().rpartition("\n")[2][:600]
        hypothesis = stated_hypothesis(reply) or last_line or NO_HYPOTHESIS
        return Proposal(Harness(files=turn.files or {}), hypothesis)

    def _take_a_turn(self, assignment: Assignment) -> Turn:
        brief = write_out(assignment.brief, f"{ABOUT}\n\n{_HOW_TO_ANSWER}", self.context_tokens)
        assignment.dialogue.ask(Path(self.command[0]).name, brief)
        with tempfile.TemporaryDirectory(prefix="coevo-proposal-") as name:
            scratch = Path(name)
            write_harness(assignment.brief.parent, scratch / "harness")
            (scratch / "brief.md").write_bytes(brief.encode())
            attach_train_tasks(assignment.brief, scratch)
            with closing(self._start(scratch)) as program:
                return self._collect(assignment, program, scratch)

    def _collect(self, assignment: Assignment, program: Tethered, scratch: Path) -> Turn:
        try:
            status = self._wait(program, assignment.cancelled)
        finally:
            program.end()
            reply = _tail(scratch / "stdout")
            assignment.dialogue.amend(reply=reply)
        if status:
            said = (_tail(scratch / "stderr").strip() or reply.strip())[-500:]
            raise AttemptFailed(f"The proposer exited with status {status}. {said}".strip())
        try:
            harness = read_harness(scratch / "harness")
        except (InputError, OSError) as error:
            raise AttemptFailed(str(error).replace(f"{scratch}/", ""), "invalid") from error
        files = {name: without_keys(text) for name, text in harness.files.items()}
        return assignment.dialogue.amend(files=files)

    def _confined(self, scratch: Path) -> list[str]:
        if self.hidden is None:
            return self.command
        words = [shutil.which(self.command[0]) or "", *self.command[1:]]
        named = [Path(word) for word in words if word.startswith("/") and os.path.isfile(word)]  # noqa: PTH113
        return hiding(self.hidden, [scratch, *named], self.command)

    def _start(self, scratch: Path) -> Tethered:
        (scratch / "tmp").mkdir()
        (scratch / "stdout").touch()
        (scratch / "stderr").touch()
        places = {"COEVO_BRIEF": "brief.md", "PWD": "harness", "TMPDIR": "tmp"}
        environment = os.environ | {name: str(scratch / place) for name, place in places.items()}
        command = self._confined(scratch)
        return Tethered(command, environment, scratch, scratch / "harness", scratch / "brief.md")

    def _wait(self, program: Tethered, cancelled: Event) -> int:
        deadline = time.monotonic() + self.timeout_s
        while (status := program.status(_POLL_S)) is None:
            if cancelled.is_set():
                raise Stopped("The search has ended.")
            self.ledger.require(Spend())
            if time.monotonic() > deadline:
                raise AttemptFailed(f"The proposer ran for over {self.timeout_s:g} s.")
        return status
