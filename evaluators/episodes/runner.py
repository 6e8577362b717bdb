"""Runs episodes, or finds them already run, and commits each as it finishes."""

import itertools
from collections import Counter, deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from archive.clock import active_time
from archive.concurrency import as_finished
from archive.episode_log import EpisodeLog
from archive.episodes import TRIED_AGAIN, Episode, Split, Task
from archive.errors import Stopped
from archive.ledger import Ledger
from archive.records import Harness, Pairing, Spend, content_id
from archive.store import Store
from evaluators.data.examples import ExamplePool
from evaluators.episodes.broker import Limits
from evaluators.episodes.player import Job, Player
from evaluators.suite import Suite

_OUTAGES_TO_STOP = 8  # in a row
_OUTAGES_TO_GIVE_UP = 2  # of one episode; a continued run tries it again


@dataclass
class Runner:
    suite: Suite
    store: Store
    log: EpisodeLog
    ledger: Ledger
    player: Player
    examples: ExamplePool
    limits: Limits
    concurrency: int
    seed: int
    prepare: Callable[[str], object] = lambda checkpoint: None  # so that it can be served
    swaps_weights: bool = False  # whether only one checkpoint can be served at a time
    on_episode: Callable[[int, int], None] = lambda done, total: None
    _outages: Counter[str] = field(default_factory=Counter)
    _outages_in_a_row: int = 0

    def run(
        self,
        pairing: Pairing,
        tasks: Sequence[Task],
        split: Split,
        repeats: Sequence[int] = (0,),
        temperature: float | None = None,
    ) -> list[Episode]:
        """Return, for each task in order, one episode for each repeat. Stored ones cost nothing."""
        harness = self.store.harnesses[pairing.harness]
        wanted = itertools.product(tasks, repeats)
        return self._episodes(
            [self._job(pairing, harness, task, split, n, temperature) for task, n in wanted]
        )

    def run_interleaved(
        self, repeats: Mapping[Pairing, int], tasks: Sequence[Task], split: Split
    ) -> None:
        """Run several pairings task by task, so that a bad minute falls on all of them alike."""
        turns = deque((pairing, n) for pairing, times in repeats.items() for n in range(times))
        harnesses = {pairing: self.store.harnesses[pairing.harness] for pairing in repeats}
        jobs = []
        for task in tasks:
            jobs += [self._job(one, harnesses[one], task, split, n, None) for one, n in turns]
            turns.rotate()  # No pairing always goes first.
        self._episodes(jobs)

    def _job(
        self,
        pairing: Pairing,
        harness: Harness,
        task: Task,
        split: Split,
        repeat: int,
        temperature: float | None,
    ) -> Job:
        setting = (self.suite.version, self.examples.id, self.limits.model_dump(), self.seed)
        key = content_id(pairing.id, task.id, setting, repeat, temperature)
        return Job(
            key,
            pairing,
            harness,
            task,
            split,
            repeat,
            temperature,
            self.examples,
            self.limits,
            self.seed,
        )

    def _episodes(self, jobs: list[Job]) -> list[Episode]:
        stored = (self.log.get(job.id) for job in jobs)
        found = {e.id: e for e in stored if e and not self._worth_retrying(e)}
        if missing := [job for job in jobs if job.id not in found]:
            found |= {episode.id: episode for episode in self._run_all(missing)}
        return [found[job.id] for job in jobs]

    def _worth_retrying(self, episode: Episode) -> bool:
        return episode.outcome in TRIED_AGAIN and self._outages[episode.id] < _OUTAGES_TO_GIVE_UP

    def _count_outages(self, episode: Episode) -> None:
        if episode.outcome not in TRIED_AGAIN:
            self._outages_in_a_row = 0
            return
        self._outages[episode.id] += 1
        self._outages_in_a_row += self._outages[episode.id] == 1
        if self._outages_in_a_row >= _OUTAGES_TO_STOP:
            what = "model" if episode.outcome == "outage" else "environment"
            raise Stopped(f"The {what} keeps failing: {episode.feedback}", episode.outcome)

    def _run_all(self, jobs: list[Job]) -> list[Episode]:
        self.ledger.require(Spend(episodes=len(jobs)))
        for checkpoint in dict.fromkeys(job.pairing.checkpoint for job in jobs):
            self.prepare(checkpoint)
        finished: list[Episode] = []
        last = active_time()
        for episode in as_finished(self.player.play, jobs, self.concurrency):
            now = active_time()
            finished.append(episode.changed(seconds=now - last))
            last = now
            self.ledger.charge(Spend(episodes=1), lambda: self._commit(finished[-1]))
            self.on_episode(len(finished), len(jobs))
            self._count_outages(episode)
        return finished

    def _commit(self, episode: Episode) -> None:
        self.log.add(episode)
        if episode.outcome != "outage":  # which is tried again, from where it had got to
            self.ledger.call_cache.discard(episode.id)
