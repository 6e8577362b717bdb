"""Plays one episode: runs the harness in the sandbox, and has the suite score it."""

from dataclasses import dataclass
from typing import Protocol

from archive.call_cache import caching_calls
from archive.concurrency import CancelToken
from archive.episodes import Episode, EpisodeOutcome, Split, Task
from archive.errors import Stopped
from archive.records import Harness, Pairing
from archive.store import Store
from evaluators.data.examples import ExamplePool
from evaluators.episodes.broker import Broker, Limits
from evaluators.runtime.seeds import episode_seed
from evaluators.sandbox.pool import Sandboxes, SandboxLost
from evaluators.suite import Grade, ResetFailed, Suite, SuiteError
from model_ops.gateway.gateway import Gateway, Outage

_SANDBOX_TRIES = 3


@dataclass(frozen=True)
class Job:
    """An episode that is yet to be played."""

    id: str
    pairing: Pairing
    harness: Harness
    task: Task
    split: Split
    repeat: int
    temperature: float | None  # set to override the harness's own
    examples: ExamplePool
    limits: Limits
    seed: int


class Player(Protocol):
    """Plays episodes for the runner. The benchmarks put a simulated agent in this place."""

    def play(self, job: Job) -> Episode: ...


class _Killed(Exception):
    """The episode's process died. Unless that happens twice, it may be no fault of the harness:
    Linux kills episodes first when memory runs out, and a shutdown signals every process."""


@dataclass
class SandboxPlayer:
    suite: Suite
    store: Store
    sandbox: Sandboxes
    gateway: Gateway
    cancel: CancelToken

    def play(self, job: Job) -> Episode:
        forgive_death = True
        for _ in range(_SANDBOX_TRIES + 1):
            # Each try finds the replies of the one before in the cache, and pays for none again.
            try:
                with caching_calls(job.id):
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

    def _play(self, job: Job, forgive_death: bool) -> Episode:
        self.cancel.check()
        broker = Broker(
            gateway=self.gateway,
            checkpoint=job.pairing.checkpoint,
            task=job.task,
            tools=self.suite.environment(job.task),
            examples=job.examples,
            limits=job.limits,
            seed=episode_seed(job.seed, job.task.prompt, job.repeat),
            seeds_sampling=self.store.checkpoints[job.pairing.checkpoint].kind != "hosted",
            check=self.cancel.check,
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
