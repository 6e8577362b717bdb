"""Plays the episodes that any number of threads ask for, as many at once as the policy can serve.

An episode is reserved in the ledger before it is queued, so the cap holds however many ask. One
that is already queued or running is shared, and is billed to whoever asked first.
"""

import contextvars
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass, field

from archive.clock import active_time
from archive.concurrency import CancelToken, in_background, wait_for
from archive.episodes import Episode
from archive.ledger import Ledger
from evaluators.episodes.player import Job


@dataclass(eq=False)
class _Batch:
    """Collects the episodes that one caller waits for."""

    unplayed: int = 0
    episodes: dict[str, Episode] = field(default_factory=dict)
    error: BaseException | None = None  # Once it is set, no more of them start.
    done: Future[None] = field(default_factory=Future)


@dataclass(eq=False)
class _Entry:
    job: Job
    context: contextvars.Context  # the first caller's, which says whose account pays
    batches: list[_Batch] = field(default_factory=list)


@dataclass(frozen=True)
class Handlers:
    """Holds what the queue does with a job. Each function may be called from any thread."""

    find: Callable[[Job], Episode | None]  # returns the stored episode, if it can be reused
    play: Callable[[Job], Episode]
    store: Callable[[Episode], None]  # runs in the same transaction as the bill
    review: Callable[[Episode], None]  # may raise, to fail the batches that wait for the episode
    progress: Callable[[int, int], None]  # gets the numbers done and asked for, since it was idle


class EpisodeQueue:
    def __init__(self, ledger: Ledger, handlers: Handlers, width: Callable[[], int]) -> None:
        self._ledger, self._handlers, self._width = ledger, handlers, width
        self._lock = threading.Lock()
        self._entries: dict[str, _Entry] = {}  # by episode id, whether waiting or running
        self._waiting: deque[_Entry] = deque()
        self._workers = self._running = self._done = 0
        # This clock runs at 1/n of the real speed while n episodes run, so it times their shares.
        self._shared_s, self._timed_at = 0.0, active_time()

    @property
    def spare(self) -> int:
        """How many more episodes could start now. It is negative if some are waiting."""
        return self._width() - len(self._entries)

    def run(self, jobs: Sequence[Job], cancel: CancelToken) -> dict[str, Episode]:
        """Return each job's episode by its id. Raise BudgetSpent, playing none, if they do not fit.

        After an error, the episodes that are running are still stored, and then it is raised.
        """
        batch = self._submit(jobs)
        try:
            wait_for(batch.done, cancel.check)
        except BaseException as error:
            with self._lock:
                self._fail(batch, error)
            raise
        if batch.error:
            raise batch.error
        return batch.episodes

    def wait_until_idle(self, timeout_s: float) -> None:
        """Wait for the episodes that were still running when their callers gave up."""
        with self._lock:
            batches = [batch for entry in self._entries.values() for batch in entry.batches]
        wait([batch.done for batch in batches], timeout_s)

    def _submit(self, jobs: Sequence[Job]) -> _Batch:
        batch, wanted = _Batch(), {job.id: job for job in jobs}
        with self._lock:
            # Another caller may have had one played since this one looked in the store.
            for job in wanted.values():
                if job.id not in self._entries and (stored := self._handlers.find(job)):
                    batch.episodes[job.id] = stored
            missing = [job for job in wanted.values() if job.id not in batch.episodes]
            new = [job for job in missing if job.id not in self._entries]
            self._ledger.reserve_episodes(sum(job.asks_the_model for job in new))
            for job in new:
                self._entries[job.id] = _Entry(job, contextvars.copy_context())
                self._waiting.append(self._entries[job.id])
            for job in missing:
                self._entries[job.id].batches.append(batch)
            batch.unplayed = len(missing)
            if not missing:
                batch.done.set_result(None)
            while self._workers < min(self._width(), len(self._entries)):
                self._workers += 1
                in_background(self._work)
        return batch

    def _work(self) -> None:
        while entry := self._take():
            try:
                episode = entry.context.run(self._play, entry.job)
                self._handlers.review(episode)
            except BaseException as error:
                self._finish(entry, error)
            else:
                self._finish(entry, episode)

    def _take(self) -> _Entry | None:
        with self._lock:
            if not self._waiting:
                self._workers -= 1
                return None
            return self._waiting.popleft()

    def _play(self, job: Job) -> Episode:
        reserved, started_s, shared_s = int(job.asks_the_model), active_time(), self._count(+1)
        try:
            played = self._handlers.play(job)
        except BaseException:
            self._count(-1)
            self._ledger.release_episodes(reserved)
            raise
        episode = played.changed(
            seconds=self._count(-1) - shared_s, latency_s=active_time() - started_s
        )
        self._ledger.settle_episodes(
            reserved, episode.cost.episodes, lambda: self._handlers.store(episode)
        )
        return episode

    def _count(self, change: int) -> float:
        """Change the number of running episodes, and return the time on the shared clock."""
        with self._lock:
            now = active_time()
            self._shared_s += (now - self._timed_at) / max(self._running, 1)
            self._timed_at, self._running = now, self._running + change
            return self._shared_s

    def _finish(self, entry: _Entry, result: Episode | BaseException) -> None:
        with self._lock:
            for batch in entry.batches:
                if isinstance(result, Episode):
                    batch.episodes[entry.job.id] = result
                else:
                    self._fail(batch, result)
            self._done += 1
            done, asked_for = self._done, self._done + len(self._entries) - 1
            self._remove(entry)
        self._handlers.progress(done, asked_for)

    def _fail(self, batch: _Batch, error: BaseException) -> None:
        """Record the batch's error, and take out the waiting episodes that nobody else wants."""
        batch.error = batch.error or error
        unwanted = {one for one in self._waiting if all(other.error for other in one.batches)}
        self._waiting = deque(one for one in self._waiting if one not in unwanted)
        self._ledger.release_episodes(sum(entry.job.asks_the_model for entry in unwanted))
        for entry in unwanted:
            self._remove(entry)

    def _remove(self, entry: _Entry) -> None:
        del self._entries[entry.job.id]
        if not self._entries:
            self._done = 0
        for batch in entry.batches:
            batch.unplayed -= 1
            if not batch.unplayed:
                batch.done.set_result(None)
