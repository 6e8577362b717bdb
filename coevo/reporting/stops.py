"""Works out why a run has stopped, and how to resume it."""

import shlex
from pathlib import Path
from typing import Protocol

from archive.results import RunState
from archive.store import Store

_REASONS = {
    "barren": "ten attempts in a row produced nothing to score",
    "perfect_dev_score": "a candidate solved every dev task",
    "no_operator_applies": "no operator had anything left to try",
    "interrupted": "it was interrupted",
    "patience": "search.patience attempts in a row brought no new top-ranked candidate",
    "target_score": "a candidate reached search.target_score on dev",
    "killed": "its process was killed",
    "outage": "a model could not be reached",
    "reset_failed": "the server's reset kept failing",
    "refused": "a provider refused its key, credit or model name",
    "disk_full": "the disk was full",
    "error": "of an error",
}


class ReportOrStatus(Protocol):
    """Names the fields that a run's report and its status both have."""

    @property
    def phase(self) -> str: ...
    @property
    def stop_reason(self) -> str | None: ...
    @property
    def stop_message(self) -> str | None: ...
    @property
    def resume_command(self) -> str | None: ...


def true_state(store: Store, running: bool) -> RunState:
    """Return the run's state, corrected if it was killed before it could record its stop."""
    state = store.state
    if state.phase == "stopped":
        return state.changed(stop_reason=state.halted_by or state.stop_reason)
    state = state.changed(stop_message=None)
    if running and state.phase == "starting":  # It is being resumed.
        return state.changed(stop_reason=None)
    if running or state.phase == "done":
        return state
    return state.changed(phase="stopped", stop_reason="killed")


def resume_command(state: RunState, run: Path) -> str | None:
    """Return the command that resumes a stopped run, unless it was started from a Python dict."""
    launch, folder = state.launch, str(run.absolute())
    if state.phase != "stopped" or launch is None:
        return None
    if launch.work == "test":
        return shlex.join(["coevo", "test", folder])
    if launch.campaign_file is None:
        return None
    flags = ["--no-test"] if launch.work == "search" else []
    return shlex.join(["coevo", "run", launch.campaign_file, "--out", folder, *flags])


def why_it_stopped(reason: str) -> str:
    budget = f"the search used up {reason.replace('_', '.')}, apart from any share kept for a test"
    return f"because {_REASONS.get(reason, budget)}"


def stop_sentence(run: ReportOrStatus) -> str:
    return f"The run stopped {why_it_stopped(run.stop_reason or 'error')}."


def stop_facts(run: ReportOrStatus) -> list[tuple[str, str]]:
    """Return the labelled lines that tell the owner of a stopped run what to do.

    They are left out of the report files, because an error may quote a test task.
    """
    if run.phase != "stopped":
        return []
    error = [("Error", run.stop_message)] if run.stop_message else []
    return [*error, ("Resume", run.resume_command or "Repeat the command or call that started it.")]


def set_up_advice(state: RunState, run: Path) -> str:
    """Say what to do about a run that has not got past its set-up."""
    if state.phase != "stopped":
        return "Wait until it has."
    cause = f"It stopped {why_it_stopped(state.stop_reason or 'error')}."
    command = resume_command(state, run)
    remedy = f"To resume it: {command}" if command else "Run it again."
    return " ".join(filter(None, [cause, state.stop_message, remedy]))
