"""Reads the stored records of a run folder, even while its campaign is running. It never writes."""

import weakref
from datetime import UTC, datetime
from os import PathLike
from pathlib import Path
from typing import Any, cast, get_args

from archive.database import Database
from archive.dialogue import Dialogue
from archive.episode_log import EpisodeLog
from archive.episodes import Episode, Split, Task
from archive.errors import InputError
from archive.records import Attempt, Checkpoint, Harness, Pairing, Turn
from archive.results import Setup
from archive.store import Store, baseline, leader
from coevo.reporting.attempts import reported_attempts
from coevo.reporting.fields import Report
from coevo.reporting.report import build_report
from coevo.reporting.stops import set_up_advice, true_state
from coevo.run_lock import is_running

_BY_ROLE = {"best": leader, "baseline": baseline}


def split_named(name: str) -> Split:
    """Check a split's name that the user gave."""
    if name not in get_args(Split):
        raise InputError(f'There is no split "{name}". Use train, dev or test.')
    return cast(Split, name)


class Reader:
    """All of coevo's own code reads a run through this. Users get `coevo.Run`, which wraps it.

    Wherever a method asks for an attempt, give its id, a prefix of the id, `best` or `baseline`.
    """

    def __init__(self, path: str | PathLike[str]) -> None:
        self.path = Path(path)
        self.database = Database(self.path)
        self.store, self.log = Store(self.database), EpisodeLog(self.database)
        self._attempts: tuple[int | None, list[Attempt]] = None, []
        weakref.finalize(self, self.database.close)

    @property
    def setup(self) -> Setup:
        setup = self.store.setup
        if setup is None:
            advice = set_up_advice(true_state(self.store, is_running(self.path)), self.path)
            raise InputError(f"{self.path} has not got past its set-up. {advice}")
        return setup

    @property
    def settings(self) -> dict[str, Any]:
        """Return the campaign that the run last used, with its defaults filled in."""
        return self.setup.campaign

    @property
    def judged_by(self) -> str | None:
        """Return the name of the judge model that gave the scores, or None if code gave them."""
        setup = self.store.setup
        return setup.judge if setup else None

    @property
    def date(self) -> datetime:
        """Return when the run entered its present phase. Format 1 has only its file's time."""
        since = self.store.state.phase_since
        return since or datetime.fromtimestamp(self.database.path.stat().st_mtime, UTC)

    def report(self) -> Report:
        return build_report(self.database, self.setup, self.attempts(), is_running(self.path))

    def attempts(self) -> list[Attempt]:
        """Return the attempts. A page asks several times, so they are kept until the next write."""
        revision = self.database.revision()
        known_at, attempts = self._attempts
        if revision != known_at:
            attempts = reported_attempts(self.database, self.store)
            self._attempts = revision, attempts
        return list(attempts)

    def attempt(self, name: str = "best") -> Attempt:
        if name in _BY_ROLE:
            attempt = _BY_ROLE[name](self.attempts())
            if attempt is None:
                raise InputError(f"{self.path} has no pairing scored on dev yet.")
            return attempt
        matches = self._attempts_starting_with(name)
        if not matches:
            raise InputError(f'{self.path} has no attempt starting with "{name}". See `coevo ls`.')
        if len(matches) > 1:
            examples = ", ".join(attempt.id for attempt in matches[:5])
            raise InputError(
                f'{self.path} has {len(matches)} attempts starting with "{name}". '
                f"Give a longer prefix. The ids include {examples}."
            )
        return matches[0]

    def pairing(self, name: str) -> Pairing:
        attempt = self.attempt(name)
        if attempt.pairing is None:
            raise InputError(f"Attempt {attempt.id} produced no pairing. {attempt.detail}")
        return attempt.pairing

    def harness(self, attempt: str = "best") -> Harness:
        return self.store.harnesses[self.pairing(attempt).harness]

    def checkpoint(self, attempt: str = "best") -> Checkpoint:
        return self.store.checkpoints[self.pairing(attempt).checkpoint]

    def stored_checkpoint(self, prefix: str) -> Checkpoint:
        """Return the one checkpoint whose id starts with the prefix."""
        matches = [
            stored for stored in self.store.checkpoints.all() if stored.id.startswith(prefix)
        ]
        if len(matches) != 1:
            raise InputError(f'{len(matches)} checkpoints start with "{prefix}".')
        return matches[0]

    def episodes(self, attempt: str = "best", split: str = "dev") -> list[Episode]:
        return self.log.of(self.pairing(attempt), split_named(split))

    def dialogue(self, attempt: str = "best") -> list[Turn]:
        """Return each request to the proposer with its reply. The first message is the brief."""
        return Dialogue(self.store, self.attempt(attempt).id).turns

    def task(self, episode: Episode) -> Task:
        return self.log.task(episode.task)

    def episode(self, prefix: str) -> Episode:
        """Return the one episode whose id starts with the prefix."""
        matches = self.log.starting_with(prefix, most=2)
        if len(matches) != 1:
            problem = "several episodes" if matches else "no episode"
            raise InputError(f'{self.path} has {problem} starting with "{prefix}".')
        return matches[0]

    def names_an_episode(self, name: str) -> bool:
        """Return whether the name is a prefix of an episode's id, and matches no attempt."""
        return not self._attempts_starting_with(name) and bool(self.log.starting_with(name, most=1))

    def _attempts_starting_with(self, prefix: str) -> list[Attempt]:
        """Match attempt ids, or else harness and checkpoint ids, which name their first attempt."""
        attempts = self.attempts()
        if matches := [attempt for attempt in attempts if attempt.id.startswith(prefix)]:
            return matches
        first_use: dict[str, Attempt] = {}
        for attempt in attempts:
            if attempt.pairing:
                first_use.setdefault(attempt.pairing.harness, attempt)
                first_use.setdefault(attempt.pairing.checkpoint, attempt)
        return [attempt for part, attempt in first_use.items() if part.startswith(prefix)]
