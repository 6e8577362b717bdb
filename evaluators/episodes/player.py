"""Plays one episode: runs the harness in the sandbox, and has the suite score it."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

from archive.call_cache import caching_calls
from archive.concurrency import CancelToken
from archive.episodes import Episode, EpisodeOutcome, Split, Step, Task
from archive.errors import Stopped
from archive.records import Harness, Pairing
from archive.secrets import without_private_values
from archive.store import Store
from evaluators.data.examples import ExamplePool
from evaluators.episodes.broker import Broker
from evaluators.episodes.limits import Limits
from evaluators.episodes.model_calls import ModelCalls, PinnedModel
from evaluators.episodes.script import Script
from evaluators.runtime.addresses import address_of
from evaluators.runtime.seeds import episode_seed
from evaluators.sandbox.pool import Sandboxes, SandboxLost
from evaluators.suite import Grade, ResetFailed, Suite, SuiteError, Toolbox
from model_ops.gateway.gateway import Gateway, Outage

logger = logging.getLogger(__name__)

_SANDBOX_TRIES = 3


@dataclass(frozen=True)
class Job:
    """Describes an episode that has not been played yet."""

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
    script: Script | None = None  # for a replay
    earlier_calls: list[Step] | None = None  # if the user's tools and hosts may not be called

    @property
    def asks_the_model(self) -> bool:
        return self.script is None or self.script.asks_the_model


class Player(Protocol):
    """Plays episodes for the runner. The benchmarks put a simulated agent in this place."""

    def play(self, job: Job) -> Episode: ...


class _ProcessDied(Exception):
    """Signals that the episode's process died.

    Unless that happens twice, the harness may not be at fault: Linux kills episodes first when
    memory runs out, and a shutdown signals every process.
    """


@dataclass
class SandboxPlayer:
    """Plays episodes in the sandbox, and retries failures that may not be the harness's."""

    suite: Suite
    store: Store
    sandbox: Sandboxes
    gateway: Gateway
    cancel: CancelToken
    pinned: Mapping[str, PinnedModel] = field(default_factory=dict)
    left_out: Mapping[str, list[str]] = field(default_factory=dict)  # by a seed's harness id

    def play(self, job: Job) -> Episode:
        return _without_variables(self._play_with_retries(job), job.limits.env)

    def _play_with_retries(self, job: Job) -> Episode:
        retry_if_killed = True
        for _ in range(_SANDBOX_TRIES + 1):
            # A retry finds the earlier replies in the call cache, so none is paid for twice.
            try:
                with caching_calls(job.id):
                    episode = self._play(job, retry_if_killed)
                    if episode.outcome == "suite_error":
                        # The error may quote a held-out task, so it is not logged.
                        logger.debug("Retrying episode %s: the scorer or a tool failed.", job.id)
                        return self._play(job, retry_if_killed)
                    return episode
            except _ProcessDied:
                logger.info("Retrying episode %s: its process died without an answer.", job.id)
                retry_if_killed = False
            except SandboxLost:
                logger.info("Episode %s was interrupted because its sandbox died.", job.id)
        raise Stopped(f"The sandbox keeps dying. See {self.sandbox.log}.")

    def _play_turn(
        self, broker: Broker, harness: Harness, retry_if_killed: bool
    ) -> tuple[EpisodeOutcome, str]:
        """Play one turn in a fresh process, so that only memory and tool state carry over."""
        with self.sandbox.episode() as process:
            ending = broker.serve(process, harness)
        if process.tried_to_connect:
            broker.note_native_connection()
        _raise_if_a_host_was_down(broker.steps)
        if process.excess:
            return "over_limit", f"The harness was ended for {process.excess}."
        if broker.process_died and retry_if_killed:
            raise _ProcessDied
        return ending

    def _broker(self, job: Job, tools: Toolbox) -> Broker:
        models = ModelCalls(
            policy=self.gateway,
            checkpoint=job.pairing.checkpoint,
            pinned=self.pinned,
            limits=job.limits,
            seed=episode_seed(job.seed, job.task.prompt, job.repeat),
            is_local=self.store.checkpoints[job.pairing.checkpoint].kind != "hosted",
            temperature=job.temperature,
            script=job.script,
        )
        left_out, check = self.left_out.get(job.pairing.harness, []), self.cancel.check
        return Broker(models, job.task, tools, job.examples, check, job.earlier_calls, left_out)

    def _play(self, job: Job, retry_if_killed: bool) -> Episode:
        self.cancel.check()
        tools = self.suite.environment(job.task)
        broker = self._broker(job, tools)
        episode = Episode(
            id=job.id,
            pairing=job.pairing,
            task=job.task.id,
            split=job.split,
            repeat=job.repeat,
            temperature=job.temperature,
            replayed=job.script is not None,
            outcome="answered",
            score=None,
            environment=job.task.environment,
            verifier=self.suite.verifier(job.task),
        )
        try:
            with tools:
                outcome, text = self._play_turn(broker, job.harness, retry_if_killed)
                while outcome == "answered" and broker.next_turn(text):
                    outcome, text = self._play_turn(broker, job.harness, retry_if_killed)
                if job.script and not job.script.scored:
                    return episode.changed(outcome=outcome, answer=text, steps=broker.steps)
                if outcome == "answered":
                    episode = episode.changed(answer=text)
                    grade = self.suite.grade(job.task, text, tools)
                else:
                    episode = episode.changed(outcome=outcome)
                    failure = Grade(0.0, text, metrics=self.suite.unanswered(job.task))
                    grade = self.suite.observe(job.task, tools, failure)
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
        return episode.changed(steps=steps, simulated=tools.spent, modules=sorted(broker.modules))


def _raise_if_a_host_was_down(steps: list[Step]) -> None:
    """Raise Outage, since an agent that does without its service is not the one to be scored."""
    latest = {address_of(step.url): step for step in steps if step.kind == "host"}
    for address, call in latest.items():
        if call.unreachable:
            raise Outage(f"{address}, in harness.allow_hosts, cannot be reached. {call.received}")


def _without_variables(episode: Episode, names: list[str]) -> Episode:
    """Replace the values of `harness.env` by their names, wherever the harness has put them."""
    if not names:
        return episode
    steps = []
    for step in episode.steps:
        cleaned = without_private_values(step, names)
        # Token ids spell the value out too, and training on them would put it in the weights.
        if step.kind == "model" and cleaned.changed(asked_for=step.asked_for) != step:
            cleaned = cleaned.changed(sampled=None)
        steps.append(cleaned)
    texts = ("answer", "feedback", "read_as", "judgement", "modules")
    cleaned = {name: without_private_values(getattr(episode, name), names) for name in texts}
    stored = episode.changed(steps=steps, **cleaned)
    return stored.changed(masked=_seen_by_the_scorer(stored) != _seen_by_the_scorer(episode))


def _seen_by_the_scorer(episode: Episode) -> tuple[str, list[Step]]:
    return episode.answer, [step for step in episode.steps if step.kind in ("tool", "memory")]
