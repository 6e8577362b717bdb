"""The `command` proposer: any program that edits the files in its working folder."""

import contextlib
import os
import signal
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from random import Random

from archive.errors import AttemptFailed, InputError
from archive.ledger import Ledger
from archive.records import Spend
from harness_gen.brief import Brief
from harness_gen.files import read_harness, write_harness
from harness_gen.proposal import Proposal
from model_ops.gateway import without_keys

_KEPT_OUTPUT = 100_000


def _tail(path: Path) -> str:
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - _KEPT_OUTPUT, 0))
        return without_keys(file.read().decode(errors="replace")).strip()


@dataclass(frozen=True)
class CommandProposer:
    command: list[str]
    timeout_s: float
    ledger: Ledger

    def propose(self, brief: Brief, random: Random) -> Proposal:
        with tempfile.TemporaryDirectory(prefix="coevo-proposal-") as name:
            scratch = Path(name)
            write_harness(brief.parent, scratch / "harness")
            (scratch / "brief.md").write_text(brief.render(), encoding="utf-8")
            if status := self._run(scratch):
                said = (_tail(scratch / "stderr") or _tail(scratch / "stdout"))[-500:]
                raise AttemptFailed(f"The proposer exited with status {status}. {said}".strip())
            try:
                harness = read_harness(scratch / "harness")
            except (InputError, OSError) as error:
                raise AttemptFailed(str(error).replace(f"{scratch}/", "")) from error
            reply = _tail(scratch / "stdout")
        hypothesis = reply.rpartition("\n")[2][:500] or "The proposer gave no hypothesis."
        return Proposal(harness, hypothesis, reply=reply)

    def _run(self, scratch: Path) -> int:
        with (scratch / "stdout").open("wb") as out, (scratch / "stderr").open("wb") as err:
            try:
                process = subprocess.Popen(
                    self.command,
                    cwd=scratch / "harness",
                    env=os.environ
                    | {"COEVO_BRIEF": str(scratch / "brief.md"), "PWD": str(scratch / "harness")},
                    stdin=subprocess.DEVNULL,
                    stdout=out,
                    stderr=err,
                    start_new_session=True,
                )
            except OSError as error:
                raise AttemptFailed(f"The proposer could not be started: {error}") from error
        try:
            return process.wait(min(self.timeout_s, self.ledger.left().get("seconds", 1e9)))
        except subprocess.TimeoutExpired:
            self.ledger.require(Spend())
            raise AttemptFailed(f"The proposer ran for over {self.timeout_s:g} s.") from None
        finally:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)  # and whatever it left running
            process.wait()
