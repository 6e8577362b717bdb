"""Runs episodes, or finds them already run, and commits each as it finishes."""

import itertools
from collections import Counter, deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from archive.clock import active_time
from archive.episode_log import EpisodeLog
from archive.episodes import TRIED_AGAIN, Episode, EpisodeOutcome, Split, Task
from archive.errors import Stopped
from archive.ledger import Ledger
from archive.receipts import keeping_receipts
from archive.records import Harness, Pairing, Spend, content_id
from archive.store import Store
from evaluators.broker import Broker, Limits
from evaluators.examples import ExamplePool
from evaluators.parallel import as_finished
from evaluators.sandbox.pool import Sandboxes, SandboxLost
from evaluators.seeds import episode_seed
from evaluators.suite import Grade, ResetFailed, Suite, SuiteError
from model_ops.gateway import Gateway, Outage

_SANDBOX_TRIES = 3
_OUTAGES_TO_STOP = 8  # in a row
_OUTAGES_TO_GIVE_UP = 2  # of one episode; a continued run tries it again


class _Killed(Exception):
    """The episode's process died. Unless that happens twice, it may be no fault of the harness:
    Linux kills episodes first when memory runs out, and a shutdown signals every process."""


@dataclass(frozen=True)
class _Job:
    id: str
    pairing: Pairing
    harness: Harness
    task: Task
    split: Split
    repeat: int
    temperature: float | None


@dataclass
class Runner:
    suite: Suite
    store: Store
    log: EpisodeLog
    ledger: Ledger
    sandbox: Sandboxes
    gateway: Gateway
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
    ) -> _Job:
        setting = (self.suite.version, self.examples.id, self.limits.model_dump(), self.seed)
        key = content_id(pairing.id, task.id, setting, repeat, temperature)
        return _Job(key, pairing, harness, task, split, repeat, temperature)

    def _episodes(self, jobs: list[_Job]) -> list[Episode]:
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

    def _run_all(self, jobs: list[_Job]) -> list[Episode]:
        self.ledger.require(Spend(episodes=len(jobs)))
        for checkpoint in dict.fromkeys(job.pairing.checkpoint for job in jobs):
            self.prepare(checkpoint)
        finished: list[Episode] = []
        last = active_time()
        for episode in as_finished(self._run_one, jobs, self.concurrency):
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
            self.ledger.receipts.discard(episode.id)

    def _run_one(self, job: _Job) -> Episode:
        forgive_death = True
        for _ in range(_SANDBOX_TRIES + 1):
            # Each try finds the replies of the one before in the cache, and pays for none again.
            try:
                with keeping_receipts(job.id):
                    episode = self._play(job, forgive_death)
                    if episode.outcome == "suite_error":
                        return self._play(job, forgive_death)
                    return episode
            except _Killed:
                forgive_death = False
            except SandboxLost:
                pass
        raise Stopped(f"The sandbox keeps dying. See {self.sandbox.log}.")

    def _turn(
        self, broker: Broker, harness: Harness, forgive_death: bool
    ) -> tuple[EpisodeOutcome, str]:
        """Each has a fresh process, so nothing passes between turns but memory and the world."""
        with self.sandbox.episode() as process:
            ending = broker.serve(process, harness)
        if process.excess:
            return "over_limit", f"The harness was ended for {process.excess}."
        if broker.process_died and forgive_death:
            raise _Killed
        return ending

    def _play(self, job: _Job, forgive_death: bool) -> Episode:
        self.ledger.require(Spend())
        broker = Broker(
            gateway=self.gateway,
            checkpoint=job.pairing.checkpoint,
            task=job.task,
            tools=self.suite.environment(job.task),
            examples=self.examples,
            limits=self.limits,
            seed=episode_seed(self.seed, job.task.prompt, job.repeat),
            seeds_sampling=self.store.checkpoints[job.pairing.checkpoint].kind != "hosted",
            check=self.ledger.check,
            temperature=job.temperature,
        )
        episode = Episode(
            id=job.id,
            pairing=job.pairing,
            task=job.task.id,
            split=job.split,
            repeat=job.repeat,
            temperature=job.temperature,
            outcome="answered",
            score=None,
            environment=job.task.environment,
            verifier=self.suite.verifier(job.task),
        )
        try:
            with broker.tools:
                outcome, text = self._turn(broker, job.harness, forgive_death)
                while outcome == "answered" and broker.next_turn(text):
                    outcome, text = self._turn(broker, job.harness, forgive_death)
                if outcome == "answered":
                    episode = episode.changed(answer=text)
                    grade = self.suite.grade(job.task, text, broker.tools)
                else:
                    episode = episode.changed(outcome=outcome)
                    failure = Grade(0.0, text, metrics=self.suite.unanswered(job.task))
                    grade = self.suite.observe(job.task, broker.tools, failure)
            episode = episode.changed(**vars(grade))
        except Outage as error:
            episode = episode.changed(outcome="outage", feedback=str(error))
        except SuiteError as error:
            outcome = "reset_failed" if isinstance(error, ResetFailed) else "suite_error"
            episode = episode.changed(outcome=outcome, feedback=str(error))
        # Token ids are kept only where they may be trained on.
        steps = [
            step.changed(sampled=None) if step.kind == "model" and job.split != "train" else step
            for step in broker.steps
        ]
        return episode.changed(steps=steps, simulated=broker.tools.spent)
