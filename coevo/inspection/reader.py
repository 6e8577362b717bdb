"""A run folder, with the parts that coevo's own commands read and its users do not."""

from typing import Any

from archive.database import Database
from archive.episode_log import EpisodeLog
from archive.episodes import Episode
from archive.errors import InputError
from archive.results import Setup
from archive.store import Store
from coevo.run_folder import Run


class Reader(Run):
    @property
    def database(self) -> Database:
        return self._database

    @property
    def store(self) -> Store:
        return self._store

    @property
    def log(self) -> EpisodeLog:
        return self._log

    @property
    def setup(self) -> Setup:
        return self._setup

    def episode(self, prefix: str) -> Episode:
        found = self.log.starting_with(prefix, most=2)
        if len(found) != 1:
            problem = "several episodes" if found else "no episode"
            raise InputError(f'{self.path} has {problem} starting with "{prefix}".')
        return found[0]

    def names_an_episode(self, name: str) -> bool:
        return not self._named(name) and bool(self.log.starting_with(name, most=1))

    def episode_fields(self, episode: Episode, *, steps: bool = False) -> dict[str, Any]:
        """As JSON gives it. A task's `private` fields are the scorer's, and are left out."""
        hidden = {"__all__": {"sampled"}}
        fields = episode.model_dump(
            exclude={"steps": hidden if steps else True, "judgement": {"calls": hidden}}
        )
        task = self.task(episode).model_dump(
            exclude={"private"} if steps else {"private", "inputs"}
        )
        return fields | {"task": {"id": episode.task, **task}, "tokens": episode.tokens}
