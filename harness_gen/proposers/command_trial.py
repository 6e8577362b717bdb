"""Tries a `command` proposer once, on a brief so short that it costs little."""

import json
import os
from collections.abc import Sequence

from archive.concurrency import CancelToken, check_after_child_exit
from archive.episodes import Task
from archive.errors import AttemptFailed, InputError
from archive.records import Harness, Record
from harness_gen.proposers.command import CommandProposer, Output, edited_harness, workspace
from harness_gen.proposers.command_faults import likely_cause, likely_cause_of_inaction

_BRIEF = """\
This is a quick test of your set-up, so do only these two things, and do both even if one fails.

1. Run `python3 ../lookup.py` in the current folder.
2. Add the line `# The proposer can edit this file.` to the end of `harness.py`, in that folder.

Quote any error that you meet. End your output with the line `HYPOTHESIS: The set-up works.`
"""
_MARKER = "looked_up"
# It has the real script's name and needs the same rights, so the same permission rules apply.
_LOOKUP = f"""\
from pathlib import Path

folder = Path(__file__).resolve().parent
tasks = (folder / "train.jsonl").read_bytes().splitlines()
(folder / "{_MARKER}").touch()
print("There are", len(tasks), "train tasks in this test.")
"""
_TASKS = 3
_SHOWN_CHARACTERS = 600  # of each output stream


class CommandTrial(Record):
    """Holds what a command did in a trial from which it exited normally."""

    confined: bool
    ran_python: bool  # The script that it ran could read train.jsonl and write a file.
    changed_harness: bool
    output: str  # the end of what it printed


def _last_output(output: Output) -> str:
    ends = (text.strip()[-_SHOWN_CHARACTERS:] for text in (output.stderr, output.stdout))
    return "\n".join(dict.fromkeys(filter(None, ends)))


def _with_output(problem: str, output: str, advice: str | None) -> str:
    printed = f"Its last output was:\n{output}" if output else "It printed nothing."
    return "\n".join(filter(None, [f"{problem} {printed}", advice]))


def try_command(
    proposer: CommandProposer, seed: Harness, train: Sequence[Task], cancel: CancelToken
) -> CommandTrial:
    """Run the command as a campaign would. Raise InputError if it fails or times out."""
    confined, output = proposer.hidden is not None, Output()
    rows = (task.model_dump(include={"prompt", "inputs", "answer"}) for task in train[:_TASKS])
    with workspace(seed, _BRIEF) as work:
        (work / "train.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        (work / "lookup.py").write_text(_LOOKUP)
        try:
            with proposer.run_in(work, seed, output, cancel) as status:
                if status:
                    check_after_child_exit(cancel.check)
                    raise AttemptFailed(f"It exited with status {status}.")
                return CommandTrial(
                    confined=confined,
                    ran_python=os.path.lexists(work / _MARKER),
                    changed_harness=edited_harness(work).files != seed.files,
                    output=_last_output(output),
                )
        except AttemptFailed as error:
            last = _last_output(output)
            advice = likely_cause(proposer.command, last, confined=confined)
            problem = f"proposer.command failed on a short test brief. {error}"
            raise InputError(_with_output(problem, last, advice)) from None


def trial_warning(trial: CommandTrial, command: Sequence[str]) -> str | None:
    """Return a warning if the command left part of its test brief undone."""
    if not trial.changed_harness:
        problem = "The proposer did not change the harness when a short test brief asked it to."
    elif not trial.ran_python:
        problem = (
            "The proposer did not run python3 when a short test brief asked it to, so it may be "
            "unable to use the look-ups or to try its code."
        )
    else:
        return None
    advice = likely_cause_of_inaction(command, trial.output, confined=trial.confined)
    return _with_output(problem, trial.output, advice)
