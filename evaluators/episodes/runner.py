"""Turns requests for episodes into jobs, reuses the stored ones, and queues the rest."""

import itertools
import logging
import threading
from collections import Counter, deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from archive.concurrency import CancelToken
from archive.episode_log import EpisodeLog
from archive.episodes import TRIED_AGAIN, Episode, Split, Task
from archive.errors import Stopped
from archive.ledger import Ledger
from archive.records import Harness, Pairing, content_id
from archive.search_lock import waiting
from archive.store import Store
from evaluators.data.examples import ExamplePool
from evaluators.episodes.limits import Limits
from evaluators.episodes.player import Job, Player
from evaluators.episodes.queue import EpisodeQueue, Handlers
from evaluators.episodes.script import Script
from evaluators.suite import Suite
from model_ops.checkpoints.device import Device

logger = logging.getLogger(__name__)

_OUTAGES_TO_STOP = 8  # The run stops after this many different episodes fail in a row.
_OUTAGES_TO_GIVE_UP = 2  # One episode is tried this often, and again if the run is resumed.


@dataclass
class Runner:
    """Runs batches of episodes. An episode is cached by everything that can change its result."""

    suite: Suite
    store: Store
    log: EpisodeLog
    ledger: Ledger
    player: Player
    examples: ExamplePool
    limits: Limits
    concurrency: int
    seed: int
    prepare: Callable[[str], object] = lambda checkpoint: None  # gets a checkpoint ready to serve
    device: Device | None = None  # set if only one checkpoint can be served at a time
    on_episode: Callable[[int, int], None] = lambda done, total: None

    def __post_init__(self) -> None:
        self._outages, self._outages_in_a_row = Counter[str](), 0
        self._preparing: dict[str, threading.Lock] = {}  # by checkpoint
        handlers = Handlers(
            find=self._reusable,
            play=lambda job: self.player.play(job),
            store=self._commit,
            review=self._count_outages,
            progress=lambda done, total: self.on_episode(done, total),
        )
        self.queue = EpisodeQueue(self.ledger, handlers, lambda: self.concurrency)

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

    def run_each(self, tasks: Mapping[Pairing, Sequence[Task]], split: Split) -> list[Episode]:
        """Run each pairing on its own tasks, all at once."""
        harnesses = {pairing: self.store.harnesses[pairing.harness] for pairing in tasks}
        return self._episodes(
            [
                self._job(pairing, harnesses[pairing], task, split, 0, None)
                for pairing in tasks
                for task in tasks[pairing]
            ]
        )

    def replay(self, pairing: Pairing, scripted: Sequence[tuple[Task, Script]]) -> list[Episode]:
        """Play each train task with its script. Only a replay that asks the model is billed."""
        harness, jobs = self.store.harnesses[pairing.harness], []
        for task, script in scripted:
            # If every reply is given, the result is the same under any checkpoint.
            played_by = pairing if script.asks_the_model else pairing.changed(checkpoint="")
            job = self._job(played_by, harness, task, "train", 0, None)
            key = content_id(job.id, script.model_dump())
            jobs.append(replace(job, id=key, pairing=pairing, script=script))
        return self._episodes(jobs)

    def what_if(self, episode: Episode, task: Task, script: Script) -> Episode:
        """Play the episode again with other replies. The result is neither scored nor stored."""
        harness = self.store.harnesses[episode.pairing.harness]
        job = self._job(episode.pairing, harness, task, "train", episode.repeat, None)
        # Another reply may give a tool other arguments, and those would be coevo's guess.
        may_guess = self.suite.allows_guessed_calls and not self.limits.allow_hosts
        earlier_calls = None if may_guess else episode.steps
        unscored = script.changed(scored=False)
        with waiting():
            return self.player.play(replace(job, script=unscored, earlier_calls=earlier_calls))

    def run_interleaved(
        self, repeats: Mapping[Pairing, int], tasks: Sequence[Task], split: Split
    ) -> None:
        """Run several pairings task by task, so that a provider's bad spell affects all alike."""
        lineup = deque(
            (pairing, repeat) for pairing, times in repeats.items() for repeat in range(times)
        )
        harnesses = {pairing: self.store.harnesses[pairing.harness] for pairing in repeats}
        jobs = []
        for task in tasks:
            jobs += [
                self._job(pairing, harnesses[pairing], task, split, repeat, None)
                for pairing, repeat in lineup
            ]
            lineup.rotate()  # No pairing always goes first.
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
        setting = (self.suite.version, self.examples.id, self.limits.in_force, self.seed)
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
        by_id = {job.id: episode for job in jobs if (episode := self._reusable(job))}
        if missing := [job for job in jobs if job.id not in by_id]:
            logger.debug(
                "Running %d %s episodes; %d more are cached.",
                len(missing),
                missing[0].split,
                len(jobs) - len(missing),
            )
            if retried := sum(self.log.get(job.id) is not None for job in missing):
                logger.info("Retrying %d episodes after an outage or a failed reset.", retried)
            self.ledger.check_time()
            with waiting() as cancel:
                played = self._play(missing, cancel)
            _log_unscored(list(played.values()))
            by_id |= played
        return [by_id[job.id] for job in jobs]

    def _reusable(self, job: Job) -> Episode | None:
        episode = self.log.get(job.id)
        failed = episode and episode.outcome in TRIED_AGAIN
        return None if failed and self._outages[job.id] < _OUTAGES_TO_GIVE_UP else episode

    def _play(self, jobs: list[Job], cancel: CancelToken) -> dict[str, Episode]:
        """Play the jobs, one checkpoint after another if they have to share a device."""
        if self.device is None:
            return self._prepare_and_play(jobs, cancel)
        episodes: dict[str, Episode] = {}
        for checkpoint in dict.fromkeys(job.pairing.checkpoint for job in jobs):
            group = [job for job in jobs if job.pairing.checkpoint == checkpoint]
            with self.device.serving(checkpoint, cancel.check):
                episodes |= self._prepare_and_play(group, cancel)
        return episodes

    def _prepare_and_play(self, jobs: list[Job], cancel: CancelToken) -> dict[str, Episode]:
        asking = (job.pairing.checkpoint for job in jobs if job.asks_the_model)
        for checkpoint in dict.fromkeys(asking):
            with self._preparing.setdefault(checkpoint, threading.Lock()):
                self.prepare(checkpoint)
        return self.queue.run(jobs, cancel)

    def _count_outages(self, episode: Episode) -> None:
        if episode.score is None:
            logger.debug("Episode %s was left unscored: %s.", episode.id, episode.outcome)
        if episode.outcome not in TRIED_AGAIN:
            self._outages_in_a_row = 0
            return
        self._outages[episode.id] += 1
        if self._outages[episode.id] == 1:
            self._outages_in_a_row += 1
        if self._outages_in_a_row >= _OUTAGES_TO_STOP:
            is_the_model = episode.outcome == "outage" and not episode.met_a_host_that_is_down
            what = "model" if is_the_model else "environment"
            raise Stopped(f"The {what} keeps failing: {episode.feedback}", episode.outcome)

    def _commit(self, episode: Episode) -> None:
        self.log.add(episode)
        # After an outage the cached calls stay, so that the retry does not pay for them again.
        if episode.outcome != "outage":
            self.ledger.call_cache.discard(episode.id)


def _log_unscored(batch: Sequence[Episode]) -> None:
    """Log only the outcomes, since an error's text may quote a held-out task."""
    outcomes = Counter(episode.outcome for episode in batch if episode.score is None)
    if outcomes:
        logger.info(
            "%d of %d %s episodes were left unscored (%s).",
            outcomes.total(),
            len(batch),
            batch[0].split,
            ", ".join(f"{outcome}: {count}" for outcome, count in outcomes.items()),
        )
