"""Finds the runs that the viewer serves, and follows each folder when its run is replaced."""

import threading
from pathlib import Path
from typing import NamedTuple

from archive.database import FILE_NAME
from archive.errors import InputError
from archive.records import content_id
from coevo.inspection.compare import compare, comparison_notes, comparison_rows
from coevo.inspection.reader import Reader
from coevo.inspection.status import Status, status
from coevo.run_lock import is_running
from coevo.viewer.paging import Values


class RunFolder:
    """Gives a reader of whichever run the folder holds now."""

    def __init__(self, path: Path) -> None:
        self.path, self._lock = path, threading.Lock()
        self._reader: Reader | None = None
        self._openings = 0

    def reader(self) -> Reader:
        """Raises InputError if the folder holds no run at the moment."""
        with self._lock:
            if self._reader is None or self._reader.database.is_stale():
                self._reader = None  # A request that is still using the old one keeps it open.
                self._reader = Reader(self.path)
                self._openings += 1
            return self._reader

    def revision(self) -> str:
        """Return a text that changes whenever the run's pages may have."""
        try:
            writes = self.reader().database.revision()
        except InputError:
            return "none"
        return f"{self._openings}-{writes}-{is_running(self.path):d}"


class Listed(NamedTuple):
    """This is one row of the list of runs."""

    name: str
    run: Reader | None = None
    status: Status | None = None
    problem: str | None = None  # why it cannot be opened


class Folders:
    """Holds what `coevo view` was given: one run folder, or a folder with runs directly in it."""

    def __init__(self, path: Path) -> None:
        self.path, self._known = path, dict[str, RunFolder]()
        self._rows: dict[str, tuple[str, Listed]] = {}  # by name, with the revision that it is of
        self.single = None if self._has_several() else RunFolder(path)
        if self.single:
            self.single.reader()  # so that a wrong folder is refused at once

    def _has_several(self) -> bool:
        return not (self.path / FILE_NAME).exists() and bool(self._names())

    def _names(self) -> list[str]:
        return sorted(store.parent.name for store in self.path.glob(f"*/{FILE_NAME}"))

    def named(self, name: str) -> RunFolder:
        """Return a run folder. One that was there before may be empty now, and fill again."""
        if name not in self._known and name not in self._names():
            raise InputError(f'{self.path} has no run named "{name}".')
        return self._known.setdefault(name, RunFolder(self.path / name))

    def revision(self) -> str:
        return content_id([(ascii(name), self.named(name).revision()) for name in self._names()])

    def _row(self, name: str) -> Listed:
        """Summarise a run, but only if it has changed, since that reads all of its attempts."""
        if not name.isprintable():
            shown = name.encode(errors="replace").decode()
            return Listed(shown, problem="No address can hold its name. Rename the folder.")
        folder = self.named(name)
        revision = folder.revision()
        if name not in self._rows or self._rows[name][0] != revision:
            try:
                run = folder.reader()
                self._rows[name] = revision, Listed(name, run, status(run))
            except InputError as error:
                self._rows[name] = revision, Listed(name, problem=str(error))
        return self._rows[name][1]

    def listing(self) -> Values:
        return {"rows": [self._row(name) for name in self._names()]}

    def comparison(self, names: list[str]) -> Values:
        if len(names) < 2:
            raise InputError("Choose two or more runs to compare.")
        compared = compare([self.named(name).reader() for name in names])
        entries = [entry.changed(run=name) for entry, name in zip(compared, names, strict=True)]
        _, *rows = comparison_rows(entries)
        return {"names": names, "rows": rows, "notes": comparison_notes(entries)}
