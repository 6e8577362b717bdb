"""All that the search may do with tasks: read train, and get bare scores on dev."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from archive.episodes import LAPSES, TRIED_AGAIN, Episode, EpisodeOutcome, Task
from archive.records import Pairing, Spend, Verifier
from evaluators.data.overlap import HeldOut
from evaluators.data.workshop import Workshop
from evaluators.episodes.broker import Limits
from evaluators.episodes.runner import Runner
from evaluators.scoring.collapse import Answered, one_answer_share
from evaluators.scoring.mismatch import mismatches
from evaluators.stats import Array
from evaluators.suite import Toolbox

_EFFICIENT_BATCH = 24


class _DevRecord:
    """All that the search may know of one pairing's episodes on dev."""

    def __init__(self, size: int) -> None:
        self.scores: Array = np.full(size, np.nan)
        self.outcomes: dict[int, EpisodeOutcome] = {}
        self.usage = np.zeros(6)  # tokens, usd, seconds, computing, model turns and bad ones
        self.temperatures: set[float | None] = set()
        self.lapses: dict[int, int] = {}
        self.asked: set[int] = set()  # where the harness called the model
        self.answers: dict[int, Answered] = {}

    def add(self, position: int, episode: Episode, answered: Answered) -> None:
        if episode.score is not None:
            self.answers[position] = answered
        if position not in self.outcomes:
            cost, turns = episode.cost, mismatches(episode)
            computing = sum(call.compute_s for call in episode.model_calls)
            self.usage += (cost.tokens, cost.usd, cost.seconds, computing, len(turns), sum(turns))
        self.temperatures |= {
            c.request.get("temperature") for c in episode.model_calls if not c.error
        }
        self.lapses[position] = sum(bool(episode.metric(name)) for name in LAPSES)
        if episode.model_calls:
            self.asked.add(position)
        self.outcomes[position] = episode.outcome
        self.scores[position] = np.nan if episode.score is None else episode.score


@dataclass(frozen=True)
class Trace:
    """A train task and an episode on it."""

    task: Task
    episode: Episode

    @property
    def solved(self) -> bool:
        return self.episode.score == 1


class Arena:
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
        self._positions = {task.id: at for at, task in enumerate(dev)}
        self._records: dict[Pairing, _DevRecord] = {}

    @property
    def smallest_batch(self) -> int:
        """Where time is the budget, a few episodes take nearly as long as many at once."""
        timed = "seconds" in self._runner.ledger.caps
        return min(self._runner.concurrency, _EFFICIENT_BATCH) if timed else 1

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
        """The suite's own, which may be tried outside an episode, as no stand-in may."""
        return self._runner.suite.tools(task)

    def schemas(self, tasks: Sequence[Task]) -> list[dict[str, Any]]:
        """Of the tools of each kind of environment among these."""
        kinds = {task.environment: task for task in reversed(tasks)}.values()
        every = (one for task in kinds for one in self._runner.suite.environment(task).schemas)
        return list({schema["function"]["name"]: schema for schema in every}.values())

    def verifier(self, task: Task) -> Verifier:
        return self._runner.suite.verifier(task)

    def all_train(self) -> list[Task]:
        return self.train + [one.task for one in self.workshop.made() if one.status == "accepted"]

    def find(self, ids: Sequence[str]) -> list[Task]:
        by_id = {task.id: task for task in self.all_train()}
        return [by_id[key] for key in ids]

    def run_train(
        self,
        pairing: Pairing,
        tasks: Sequence[Task],
        repeats: Sequence[int] = (0,),
        temperature: float | None = None,
    ) -> list[Trace]:
        episodes = self._runner.run(pairing, tasks, "train", repeats, temperature)
        return [Trace(tasks[at // len(repeats)], episode) for at, episode in enumerate(episodes)]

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
        """Run what it lacks of these tasks, or of all. Returns `dev_scores`."""
        record = self._record(pairing)
        wanted = range(self.dev_size) if positions is None else positions
        lacking = [at for at in wanted if record.outcomes.get(at, "outage") in TRIED_AGAIN]
        try:
            episodes = self._runner.run(pairing, [self._dev[at] for at in lacking], "dev")
        except BaseException:
            del self._records[pairing]  # some may have finished, and are in the log
            raise
        for episode in episodes:
            self._add(record, episode)
        return record.scores.copy()

    def dev_scores(self, pairing: Pairing) -> Array:
        """By position in dev, with NaN where it has not run or was not scored. It runs nothing."""
        return self._record(pairing).scores.copy()

    def dev_tried(self, pairing: Pairing) -> int:
        return len(self._record(pairing).outcomes)

    def unscored(self, pairing: Pairing) -> dict[int, EpisodeOutcome]:
        record = self._record(pairing)
        return {at: end for at, end in record.outcomes.items() if np.isnan(record.scores[at])}

    def has_unscored_episodes(self, pairing: Pairing) -> bool:
        on_train = self._runner.log.of(pairing, "train")
        return bool(self.unscored(pairing)) or any(one.score is None for one in on_train)

    def solved_on_train(self, pairing: Pairing) -> dict[str, bool]:
        """By task id, for the tasks that it has been run on already."""
        return self._runner.log.solved_by(pairing, "train")

    def rejects_reference(self, task: Task) -> bool:
        """As far as that can be told for nothing."""
        suite = self._runner.suite
        if suite.verifier(task) != "program" or suite.scores_state or not task.answer:
            return False
        return not self.workshop.passes(task, task.answer)

    def forget(self, pairing: Pairing) -> None:
        self._runner.log.remove(pairing)
        self._records.pop(pairing, None)

    def samples(self, pairing: Pairing) -> bool:
        """A hosted model does unless it is told not to, and the local engine only if told to."""
        hosted = self._runner.store.checkpoints[pairing.checkpoint].kind == "hosted"
        return any(hosted if heat is None else heat for heat in self._record(pairing).temperatures)

    def train_rates(self) -> dict[str, tuple[float, int]]:
        """By task id: the share of all pairings' episodes that solved it, and their number."""
        return self._runner.log.solve_rates("train")

    def mismatch_rate(self, pairing: Pairing) -> float | None:
        *_, turns, bad = self._record(pairing).usage.tolist()
        return bad / turns if turns else None

    def asking_rate(self, pairing: Pairing) -> float:
        """The share of its episodes in which the harness called the model."""
        record = self._record(pairing)
        return len(record.asked) / max(len(record.outcomes), 1)

    def one_answer_share(self, pairing: Pairing, least_evidence: int) -> float:
        """Return the share of its dev score that it earns by giving nearly one answer to all."""
        return one_answer_share(list(self._record(pairing).answers.values()), least_evidence)

    def lapses_per_task(self, pairing: Pairing) -> float:
        lapses = self._record(pairing).lapses
        return sum(lapses.values()) / max(len(lapses), 1)

    def cost(self, pairing: Pairing, episodes: int) -> Spend:
        """What that many new episodes should cost, going by the pairing's episodes on dev."""
        record = self._record(pairing)
        usage = record.usage * episodes / max(len(record.outcomes), 1)
        tokens, usd, seconds, computing, *_ = usage.tolist()
        # Wall time understates it wherever the local engine remembered a reply.
        return Spend(
            episodes=episodes, tokens=round(tokens), usd=usd, seconds=max(seconds, computing)
        )
