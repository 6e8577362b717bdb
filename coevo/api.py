"""The Python API: `check` tries a campaign, `run` starts or resumes it, and `open` reads a run."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from inspect import iscoroutinefunction
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from archive.errors import InputError
from coevo.display import Displayed
from coevo.inspection.reader import Reader
from coevo.report_views import Report
from coevo.running.signals import stopping_on_ctrl_c
from coevo.text import printable
from coevo.views import Attempt, Checkpoint, Episode, Harness, Task, Turn
from model_ops.process.streams import reserve_standard_descriptors

if TYPE_CHECKING:
    import networkx as nx
    import pandas as pd

    from coevo.check_view import Check


class Run(Displayed):
    """A run folder, opened for reading. Its campaign may still be running.

    Wherever a method asks for an attempt, give its id, a prefix of the id, `best` or `baseline`.
    Printing it, or ending a notebook's cell with it, shows its report.
    """

    def __init__(self, path: str | PathLike[str]) -> None:
        self.path = Path(path)
        self._reader = Reader(self.path)

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    _repr_pretty_ = Displayed._repr_pretty_  # IPython would take this class's __repr__ instead.

    def __str__(self) -> str:
        from coevo.terminal.report import report_text

        try:
            return printable(report_text(self._reader.report()))
        except InputError as error:  # It has nothing to report yet.
            return str(error)

    @property
    def settings(self) -> dict[str, Any]:
        """Return the campaign that the run last used, with its defaults filled in."""
        return self._reader.settings

    @property
    def judged_by(self) -> str | None:
        """Return the name of the judge model that gave the scores, or None if code gave them."""
        return self._reader.judged_by

    def report(self) -> Report:
        """Return the verdict, scores and costs, with the fields of `coevo report --json`."""
        return Report.model_validate(self._reader.report(), from_attributes=True)

    def attempts(self) -> list[Attempt]:
        """Return every attempt, oldest first."""
        return [Attempt.model_validate(attempt) for attempt in self._reader.attempts()]

    def attempt(self, name: str = "best") -> Attempt:
        """Return one attempt. Raises InputError unless the name matches exactly one."""
        return Attempt.model_validate(self._reader.attempt(name))

    def frame(self) -> pd.DataFrame:
        """Return a row for each attempt, indexed by id, with the fields of `coevo ls --json`."""
        import pandas as pd

        from coevo.inspection.listing import COLUMNS, flat_rows

        rows = flat_rows(self._reader.attempts(), self.judged_by)
        return pd.DataFrame(rows, columns=COLUMNS).set_index("id")

    def harness(self, attempt: str = "best") -> Harness:
        """Return the code of an attempt's pairing."""
        return Harness.model_validate(self._reader.harness(attempt))

    def checkpoint(self, attempt: str = "best") -> Checkpoint:
        """Return the description of an attempt's weights, and of how they were made."""
        return Checkpoint.model_validate(self._reader.checkpoint(attempt))

    def episodes(self, attempt: str = "best", split: str = "dev") -> list[Episode]:
        """Return the episodes that an attempt's pairing ran on train, dev or test."""
        return [Episode.model_validate(stored) for stored in self._reader.episodes(attempt, split)]

    def dialogue(self, attempt: str = "best") -> list[Turn]:
        """Return each request to the proposer with its reply. The first message is the brief."""
        return [Turn.model_validate(exchange) for exchange in self._reader.dialogue(attempt)]

    def task(self, episode: Episode) -> Task:
        """Return the task that an episode ran."""
        return Task.model_validate(self._reader.log.task(episode.task))

    def lineage(self) -> nx.DiGraph[str]:
        """Return a graph of harnesses, checkpoints and pairings. Edges go from parent to child."""
        from archive.lineage import lineage

        return lineage(self._reader.store)

    def export(
        self, to: str | PathLike[str], attempt: str = "best", *, with_dev: bool = False
    ) -> Path:
        """Write an attempt's pairing to a new folder, from which it runs without coevo.

        `with_dev` adds dev tasks and their answers, so that it can be verified away from the run.
        """
        from coevo.exporting.data import read_export_data
        from coevo.exporting.export import export
        from coevo.terminal.report import report_text

        return export(read_export_data(self._reader, attempt, report_text), Path(to), with_dev)


def _source(campaign: object) -> Path | Mapping[str, Any]:
    if isinstance(campaign, str | PathLike):
        return Path(campaign)
    if isinstance(campaign, Mapping):
        return campaign
    raise InputError(
        f"A campaign cannot be a {type(campaign).__name__}. Give the path of its file, or a dict "
        "with that file's keys."
    )


def check(campaign: str | PathLike[str] | Mapping[str, Any], *, progress: bool = True) -> Check:
    """Try every part of a campaign on a few real tasks, and estimate its cost.

    It takes what `run` takes, keeps no folder, and raises InputError if the run would fail.
    """
    reserve_standard_descriptors()
    with stopping_on_ctrl_c():
        from coevo.check_view import Check
        from coevo.running.check import check_campaign

        return Check.model_validate(
            check_campaign(_source(campaign), progress=progress), from_attributes=True
        )


def run(
    campaign: str | PathLike[str] | Mapping[str, Any],
    out: str | PathLike[str],
    *,
    test: bool = True,
    progress: bool = True,
    on_attempt: Callable[[Attempt], object] | None = None,
) -> Run:
    """Run the search that a campaign describes, and then the frozen test.

    The campaign is a file, or a dict with the file's keys. In a dict, data may be a list of dicts,
    a data frame or a `Dataset`, the scorer a callable, and a seed a function or a module.
    `on_attempt` is called once with each finished attempt, on the calling thread.

    Call it again to resume. Raises InputError for bad input, and Stopped if the run was cut short
    but can be resumed.
    """
    if on_attempt is not None and (not callable(on_attempt) or iscoroutinefunction(on_attempt)):
        raise InputError("on_attempt has to be a function that takes an attempt, and not async.")
    listener = (lambda stored: on_attempt(Attempt.model_validate(stored))) if on_attempt else None
    reserve_standard_descriptors()
    try:
        with stopping_on_ctrl_c():
            from coevo.running.campaign import run_campaign

            source = _source(campaign)
            run_campaign(source, Path(out), test=test, progress=progress, on_attempt=listener)
    except KeyboardInterrupt:
        raise KeyboardInterrupt(f"The run has stopped. The same call resumes {out}.") from None
    return Run(out)


def open(run: str | PathLike[str]) -> Run:
    """Open a run folder for reading, whether or not the run has finished."""
    return Run(run)
