"""The Python API: `run` starts or resumes a campaign, and `open` reads a run folder."""

from __future__ import annotations

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from coevo.inspection.reader import Reader
from coevo.report_views import Report
from coevo.running.signals import stopping_on_ctrl_c
from coevo.views import Attempt, Checkpoint, Episode, Harness, Task, Turn
from model_ops.process.streams import reserve_standard_descriptors

if TYPE_CHECKING:
    import networkx as nx
    import pandas as pd


class Run:
    """A run folder, opened for reading. Its campaign may still be running.

    Wherever a method asks for an attempt, give its id, a prefix of the id, `best` or `baseline`.
    """

    def __init__(self, path: str | PathLike[str]) -> None:
        self.path = Path(path)
        self._reader = Reader(self.path)

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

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


def run(
    campaign: str | PathLike[str],
    out: str | PathLike[str],
    *,
    test: bool = True,
    progress: bool = True,
) -> Run:
    """Run the search that a campaign file describes, and then the frozen test.

    Call it again to resume. Raises InputError for bad input, and Stopped if the run was cut short
    but can be resumed.
    """
    reserve_standard_descriptors()
    with stopping_on_ctrl_c():
        from coevo.running.campaign import run_campaign

        run_campaign(Path(campaign), Path(out), test=test, progress=progress)
    return Run(out)


def open(run: str | PathLike[str]) -> Run:
    """Open a run folder for reading, whether or not the run has finished."""
    return Run(run)
