"""Reads a run folder, also while its campaign is running. It never writes to it."""

from __future__ import annotations

import weakref
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast, get_args

from archive.database import Database
from archive.dialogue import Dialogue
from archive.episode_log import EpisodeLog
from archive.episodes import Episode, Split, Task
from archive.errors import InputError
from archive.records import Attempt, Checkpoint, Harness, Turn
from archive.results import Setup
from archive.store import Store, baseline, leader
from coevo.reporting.fields import Report
from coevo.reporting.report import build_report, reported_attempts
from coevo.run_lock import is_running

if TYPE_CHECKING:
    import networkx as nx
    import pandas as pd

_BY_ROLE = {"best": leader, "baseline": baseline}


def split_named(name: str) -> Split:
    if name not in get_args(Split):
        raise InputError(f'There is no split "{name}". Use train, dev or test.')
    return cast(Split, name)


class Run:
    """Wherever an attempt is asked for, give its id, a prefix of it, `best` or `baseline`."""

    def __init__(self, path: str | PathLike[str]) -> None:
        self.path = Path(path)
        self._database = Database(self.path)
        self._store, self._log = Store(self._database), EpisodeLog(self._database)
        weakref.finalize(self, self._database.close)

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    @property
    def _setup(self) -> Setup:
        if (setup := self._store.setup) is None:
            raise InputError(f"{self.path} has not got past its set-up. Wait, or run it again.")
        return setup

    @property
    def settings(self) -> dict[str, Any]:
        """The campaign that it was last run with, defaults included."""
        return self._setup.campaign

    def report(self) -> Report:
        return build_report(self._database, self._setup, is_running(self.path))

    @property
    def judged_by(self) -> str | None:
        """The model that gave every score in this run, if a model did."""
        return self._store.setup.judge if self._store.setup else None

    def attempts(self) -> list[Attempt]:
        return reported_attempts(self._database, self._store)

    def attempt(self, name: str = "best") -> Attempt:
        if name in _BY_ROLE:
            if (found := _BY_ROLE[name](self.attempts())) is None:
                raise InputError(f"{self.path} has no pairing scored on dev yet.")
            return found
        matches = self._named(name)
        if len(matches) != 1:
            some = ", ".join(attempt.id for attempt in matches[:5])
            problem = f"{len(matches)} attempts" if matches else "no attempt"
            advice = f"Give more of one, such as {some}" if matches else "See `coevo ls`"
            raise InputError(f'{self.path} has {problem} starting with "{name}". {advice}.')
        return matches[0]

    def _named(self, prefix: str) -> list[Attempt]:
        """Failing an attempt's id, that of a harness or checkpoint stands for its first attempt."""
        attempts, makers = self.attempts(), dict[str, Attempt]()
        if own := [attempt for attempt in attempts if attempt.id.startswith(prefix)]:
            return own
        for attempt in attempts:
            for _, part in attempt.pairing or ():
                makers.setdefault(part, attempt)
        return [attempt for part, attempt in makers.items() if part.startswith(prefix)]

    def frame(self) -> pd.DataFrame:
        """A row for each attempt, indexed by id, with the fields of `coevo ls --json`."""
        import pandas as pd

        from coevo.inspection.listing import COLUMNS, flat_rows

        rows = flat_rows(self.attempts(), self.judged_by)
        return pd.DataFrame(rows, columns=COLUMNS).set_index("id")

    def harness(self, attempt: str = "best") -> Harness:
        return self._store.harnesses[self._with_child(attempt).child.harness]

    def checkpoint(self, attempt: str = "best") -> Checkpoint:
        return self._store.checkpoints[self._with_child(attempt).child.checkpoint]

    def episodes(self, attempt: str = "best", split: str = "dev") -> list[Episode]:
        return self._log.of(self._with_child(attempt).child, split_named(split))

    def dialogue(self, attempt: str = "best") -> list[Turn]:
        """Each request to the proposer and its reply, exactly. The first message is the brief."""
        return Dialogue(self._store, self.attempt(attempt).id).turns

    def task(self, episode: Episode) -> Task:
        return self._log.task(episode.task)

    def lineage(self) -> nx.DiGraph[str]:
        """Harnesses, checkpoints and pairings, with edges from parents to children."""
        from archive.lineage import lineage

        return lineage(self._store)

    def export(self, to: str | PathLike[str]) -> Path:
        """Write the best pairing so far to a new folder, from which it runs without coevo."""
        from coevo.exporting.export import export

        return export(self, self._database, self._setup, Path(to))

    def _with_child(self, name: str) -> Attempt:
        attempt = self.attempt(name)
        if attempt.pairing is None:
            raise InputError(f"Attempt {attempt.id} produced no pairing. {attempt.detail}")
        return attempt
