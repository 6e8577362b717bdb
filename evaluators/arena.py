"""Gives the search its only access to tasks: it may read train, and gets only scores on dev.

The search names a dev task by its position in dev, and never sees its text.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from archive.episodes import LAPSES, TRIED_AGAIN, Episode, EpisodeOutcome, PinnedCall, Task
from archive.records import Pairing, Spend, Verifier
from evaluators.data.overlap import HeldOut
from evaluators.data.workshop import Workshop
from evaluators.episodes.blocked import alteration
from evaluators.episodes.limits import Limits
from evaluators.episodes.runner import Runner
from evaluators.episodes.script import Script
from evaluators.scoring.collapse import Answered, one_answer_share
from evaluators.scoring.mismatch import mismatches
from evaluators.stats import Array
from evaluators.suite import Toolbox

_EFFICIENT_BATCH = 24
_STORED_SAMPLE = 32


class _DevRecord:
    """Holds all that the search may know of one pairing's episodes on dev."""

    def __init__(self, size: int) -> None:
        self.scores: Array = np.full(size, np.nan)
        self.outcomes: dict[int, EpisodeOutcome] = {}
        # Tokens, usd, wall seconds, compute seconds, model calls, and calls with a format error.
        self.usage = np.zeros(6)
        self.tokens: dict[int, int] = {}
        self.latencies: dict[int, float] = {}
        self.temperatures: set[float | None] = set()
        self.pinned_model_sampled = False
        self.lapses: dict[int, int] = {}
        self.called_model: set[int] = set()  # the positions at which it did
        self.answers: dict[int, Answered] = {}

    def add(self, position: int, episode: Episode, answered: Answered) -> None:
        if episode.score is not None:
            self.answers[position] = answered
        if position not in self.outcomes:
            cost, mismatched = episode.cost, mismatches(episode)
            compute_s = sum(call.compute_s for call in episode.model_calls)
            calls = len(mismatched)
            self.usage += (cost.tokens, cost.usd, cost.seconds, compute_s, calls, sum(mismatched))
        self.temperatures |= {
            call.request.get("temperature") for call in episode.model_calls if not call.error
        }
        self.pinned_model_sampled |= any(
            step.call.request.get("temperature") != 0
            for step in episode.steps
            if isinstance(step, PinnedCall) and not (step.embeds or step.call.error)
        )
        self.lapses[position] = sum(bool(episode.metric(name)) for name in LAPSES)
        if episode.model_calls:
            self.called_model.add(position)
        self.tokens[position] = episode.cost.tokens
        if episode.latency_s and episode.score is not None:  # Format 1 did not record it.
            self.latencies[position] = episode.latency_s
        self.outcomes[position] = episode.outcome
        self.scores[position] = np.nan if episode.score is None else episode.score


@dataclass(frozen=True)
class Trace:
    """Pairs a train task with an episode on it."""

    task: Task
    episode: Episode

    @property
    def solved(self) -> bool:
        return self.episode.score == 1


class Arena:
    """Runs pairings on train and dev for the search, and summarises their results on dev."""

    def __init__(
        self,
        runner: Runner,
        train: Sequence[Task],
        dev: Sequence[Task],
        held_out: HeldOut | None = None,
    ) -> None:
        self.workshop = Workshop(runner.suite, runner.log, held_out or HeldOut(dev))
        self.scores_state = runner.suite.scores_state
        self.train = list(train)
        self.dev_size = len(dev)
        self._runner, self._dev = runner, list(dev)
        self._positions = {task.id: position for position, task in enumerate(dev)}
        self._train_by_id: dict[str, Task] = {}
        self._records: dict[Pairing, _DevRecord] = {}

    @property
    def smallest_batch(self) -> int:
        """Return the fewest episodes that are worth running at once.

        If time is what is scarce, a batch takes the room that would otherwise stay idle.
        """
        if not self._runner.ledger.time_is_scarcest:
            return 1
        return max(min(self.spare_capacity, _EFFICIENT_BATCH), 1)

    @property
    def spare_capacity(self) -> int:
        """Return how many more episodes could start now. It is negative if some are waiting."""
        return self._runner.queue.spare

    def wait_for_episodes(self, timeout_s: float) -> None:
        """Wait for the episodes that nobody needs any more, so that they are stored and billed."""
        self._runner.queue.wait_until_idle(timeout_s)

    @property
    def has_examples(self) -> bool:
        return bool(self._runner.examples.tasks)

    @property
    def instruction(self) -> str:
        return self._runner.suite.instruction

    @property
    def scoring(self) -> str:
        return self._runner.suite.scoring

    @property
    def limits(self) -> Limits:
        return self._runner.limits

    def tools(self, task: Task) -> Toolbox:
        """Return the suite's own tools. Unlike a stand-in, they may be tried outside episodes."""
        return self._runner.suite.tools(task)

    def tools_to_try(self, task: Task) -> Toolbox:
        """Return the tools that may be called with guessed arguments, which may be none."""
        return self.tools(task) if self._runner.suite.allows_guessed_calls else Toolbox()

    def alteration(self, pairing: Pairing) -> str | None:
        """Say how the pairing's episodes differ from how it runs outside. This is for the user.

        It may quote a dev task, so no proposer may see it.
        """
        log = self._runner.log
        return alteration([*log.of(pairing, "train"), *log.of(pairing, "dev")], self.limits)

    def schemas(self, tasks: Sequence[Task]) -> list[dict[str, Any]]:
        """Return the tool schemas of each kind of environment among these tasks."""
        first_of_kind = {task.environment: task for task in reversed(tasks)}
        by_name = {}
        for task in first_of_kind.values():
            for schema in self._runner.suite.environment(task).schemas:
                by_name[schema["function"]["name"]] = schema
        return list(by_name.values())

    def verifier(self, task: Task) -> Verifier:
        return self._runner.suite.verifier(task)

    def all_train(self) -> list[Task]:
        """Return the train tasks, with the generated tasks that have been accepted."""
        return self.train + [
            made.task for made in self.workshop.made() if made.status == "accepted"
        ]

    def find(self, ids: Sequence[str]) -> list[Task]:
        """Return the train tasks with these ids."""
        if not self._train_by_id.keys() >= set(ids):
            self._train_by_id = {task.id: task for task in self.all_train()}
        return [self._train_by_id[key] for key in ids]

    def run_train(
        self,
        pairing: Pairing,
        tasks: Sequence[Task],
        repeats: Sequence[int] = (0,),
        temperature: float | None = None,
    ) -> list[Trace]:
        """Run the pairing on train tasks, and return one trace for each task and repeat."""
        episodes = self._runner.run(pairing, tasks, "train", repeats, temperature)
        return [
            Trace(tasks[index // len(repeats)], episode) for index, episode in enumerate(episodes)
        ]

    def replay(self, pairing: Pairing, scripted: Sequence[tuple[Task, Script]]) -> list[Trace]:
        """Play train tasks with replies that are given in advance, and score the results."""
        episodes = self._runner.replay(pairing, scripted)
        return [Trace(task, episode) for (task, _), episode in zip(scripted, episodes, strict=True)]

    def what_if(self, episode: Episode, script: Script) -> Episode:
        """Return what the harness would have done in a train episode, given other replies."""
        return self._runner.what_if(episode, self.task_of(episode), script)

    def task_of(self, episode: Episode) -> Task:
        return self.find([episode.task])[0]

    def trained_on(self, episodes: Sequence[str]) -> set[str]:
        """Return the ids of the tasks of these train episodes."""
        return self._runner.log.tasks_of(episodes)

    def _record(self, pairing: Pairing) -> _DevRecord:
        if pairing not in self._records:
            self._records[pairing] = record = _DevRecord(self.dev_size)
            for episode in self._runner.log.of(pairing, "dev"):
                self._add(record, episode)
        return self._records[pairing]

    def _add(self, record: _DevRecord, episode: Episode) -> None:
        position = self._positions[episode.task]
        record.add(position, episode, Answered.of(self._runner.suite, self._dev[position], episode))

    def run_dev(self, pairing: Pairing, positions: Sequence[int] | None = None) -> Array:
        """Run the pairing on these positions of dev, or on all, and return its `dev_scores`."""
        self.run_dev_together([pairing], range(self.dev_size) if positions is None else positions)
        return self.dev_scores(pairing)

    def run_dev_together(self, pairings: Sequence[Pairing], positions: Sequence[int]) -> None:
        """Run the pairings on these positions of dev, all at once.

        Tasks that one has already run are skipped, unless they ended in a failure that is retried.
        """
        missing = {}
        for pairing in pairings:
            outcomes = self._record(pairing).outcomes
            unrun = (at for at in positions if outcomes.get(at, "outage") in TRIED_AGAIN)
            missing[pairing] = [self._dev[position] for position in unrun]
        try:
            episodes = self._runner.run_each(missing, "dev")
        except BaseException:
            for pairing in pairings:  # Some episodes may have finished, so reread the log.
                self._records.pop(pairing, None)
            raise
        for episode in episodes:
            self._add(self._record(episode.pairing), episode)

    def dev_scores(self, pairing: Pairing) -> Array:
        """Return the scores so far by position in dev, with NaN where there is none."""
        return self._record(pairing).scores.copy()

    def dev_tried(self, pairing: Pairing) -> int:
        """Return the number of dev tasks that the pairing has run, scored or not."""
        return len(self._record(pairing).outcomes)

    def unscored(self, pairing: Pairing) -> dict[int, EpisodeOutcome]:
        """Return the outcome of each dev episode that has no score, by position."""
        record = self._record(pairing)
        return {
            position: outcome
            for position, outcome in record.outcomes.items()
            if np.isnan(record.scores[position])
        }

    def has_unscored_episodes(self, pairing: Pairing) -> bool:
        on_train = self._runner.log.of(pairing, "train")
        return bool(self.unscored(pairing)) or any(episode.score is None for episode in on_train)

    def stored_on_train(self, pairing: Pairing, most: int = _STORED_SAMPLE) -> list[Trace]:
        """Return the pairing's latest first tries on train tasks, without running any."""
        log = self._runner.log
        first_tries = islice(log.first_episodes(pairing, "train").values(), most)
        return [Trace(self.task_of(one), one) for one in filter(None, map(log.get, first_tries))]

    def train_trace(self, episode_id: str) -> Trace | None:
        """Return a stored train episode. An id from dev or the test is like any unknown one."""
        episode = self._runner.log.get(episode_id)
        return (
            Trace(self.task_of(episode), episode) if episode and episode.split == "train" else None
        )

    def solved_on_train(self, pairing: Pairing) -> dict[str, bool]:
        """Return, by task id, whether the pairing solved each train task that it has run."""
        return self._runner.log.solved_by(pairing, "train")

    def rejects_reference(self, task: Task) -> bool:
        """Return whether the scorer rejects the reference. Skips judges, which cost money."""
        suite = self._runner.suite
        if suite.verifier(task) != "program" or suite.scores_state or not task.answer:
            return False
        return not self.workshop.passes(task, task.answer)

    def forget(self, pairing: Pairing) -> None:
        """Remove the pairing's stored episodes."""
        self._runner.log.remove(pairing)
        self._records.pop(pairing, None)

    def samples(self, pairing: Pairing) -> bool:
        """Return whether the pairing's model calls on dev used sampling, not greedy decoding.

        If a call has no temperature, a hosted model samples and the inference worker does not. A
        call's record leaves out a temperature that the model ignored.
        """
        hosted = self._runner.store.checkpoints[pairing.checkpoint].kind == "hosted"
        record = self._record(pairing)
        return record.pinned_model_sampled or any(
            hosted if temperature is None else temperature for temperature in record.temperatures
        )

    def train_rates(self) -> dict[str, tuple[float, int]]:
        """Return, by task id, the solve rate over all pairings and the number of episodes."""
        return self._runner.log.solve_rates("train")

    def mismatch_rate(self, pairing: Pairing) -> float | None:
        """Return the share of the pairing's model calls on dev that had a format error."""
        *_, calls, mismatched = self._record(pairing).usage.tolist()
        return mismatched / calls if calls else None

    def asking_rate(self, pairing: Pairing) -> float:
        """Return the share of the pairing's dev episodes in which the harness called the model."""
        record = self._record(pairing)
        return len(record.called_model) / max(len(record.outcomes), 1)

    def one_answer_share(self, pairing: Pairing, least_evidence: int) -> float:
        """Return the share of the dev score that comes from giving one answer to most tasks."""
        return one_answer_share(list(self._record(pairing).answers.values()), least_evidence)

    def lapses_per_task(self, pairing: Pairing) -> float:
        """Return the mean number of lapses (the metrics in `LAPSES`) in a dev episode."""
        lapses = self._record(pairing).lapses
        return sum(lapses.values()) / max(len(lapses), 1)

    def tokens_per_task(self, pairing: Pairing) -> float:
        return self.cost(pairing, 100).tokens / 100

    def tokens_of_episodes(self, pairing: Pairing) -> Array:
        return np.array([*self._record(pairing).tokens.values()], dtype=float)

    def latencies(self, pairing: Pairing) -> Array:
        """Return how long each of the pairing's dev episodes took from start to end."""
        return np.array([*self._record(pairing).latencies.values()])

    def cost(self, pairing: Pairing, episodes: int) -> Spend:
        """Estimate the cost of that many new episodes from the pairing's episodes on dev."""
        record = self._record(pairing)
        usage = record.usage * episodes / max(len(record.outcomes), 1)
        tokens, usd, seconds, compute_s, *_ = usage.tolist()
        # Wall time understates the cost wherever the inference worker had a reply cached.
        return Spend(
            episodes=episodes, tokens=round(tokens), usd=usd, seconds=max(seconds, compute_s)
        )
