"""All that the search may do with tasks: read train, and get bare scores on dev."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from archive.episodes import Episode, Task
from archive.records import Pairing, Spend
from evaluators.broker import Limits
from evaluators.mismatch import mismatch_rate
from evaluators.runner import Runner
from evaluators.suite import SuiteError, Toolbox

Scores = list[float | None]  # by position in dev; None where an episode could not be scored


@dataclass(frozen=True)
class Trace:
    """A train task and an episode on it."""

    task: Task
    episode: Episode

    @property
    def solved(self) -> bool:
        return self.episode.score == 1


class Arena:
    def __init__(self, runner: Runner, train: Sequence[Task], dev: Sequence[Task]) -> None:
        self.train = list(train)
        self.dev_size = len(dev)
        self._runner, self._dev = runner, list(dev)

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
        return self._runner.suite.tools(task)

    def run_train(
        self,
        pairing: Pairing,
        tasks: Sequence[Task],
        repeats: Sequence[int] = (0,),
        temperature: float | None = None,
    ) -> list[Trace]:
        episodes = self._runner.run(pairing, tasks, "train", repeats, temperature)
        return [Trace(tasks[at // len(repeats)], episode) for at, episode in enumerate(episodes)]

    def dev_scores(self, pairing: Pairing, n: int | None = None) -> Scores:
        """Scores on the first n dev tasks, which are the same for every pairing."""
        return [episode.score for episode in self._runner.run(pairing, self._dev[:n], "dev")]

    def solved_on_train(self, pairing: Pairing) -> dict[str, bool]:
        """By task id, for the tasks that it has been run on already."""
        return self._runner.log.solved_by(pairing, "train")

    def rejects_reference(self, task: Task) -> bool:
        """As far as that can be told for nothing."""
        suite = self._runner.suite
        if suite.needs_judge or suite.scores_state or not task.answer:
            return False
        try:
            return suite.grade(task, task.answer).score < 1
        except SuiteError:
            return True

    def forget(self, pairing: Pairing) -> None:
        self._runner.log.remove(pairing)

    def mismatch_rate(self, pairing: Pairing) -> float | None:
        return mismatch_rate(self._runner.log.of(pairing, "dev"))

    def cost(self, pairing: Pairing, episodes: int) -> Spend:
        """What that many new episodes should cost, going by the pairing's episodes on dev."""
        seen = self._runner.log.of(pairing, "dev")
        if not seen:
            return Spend(episodes=episodes)
        # Wall time understates it wherever the local engine remembered a reply.
        computing = fmean(sum(call.compute_s for call in e.model_calls) for e in seen)
        return Spend(
            episodes=episodes,
            tokens=round(episodes * fmean(e.cost.tokens for e in seen)),
            usd=episodes * fmean(e.cost.usd for e in seen),
            seconds=episodes * max(computing, fmean(e.seconds for e in seen)),
        )
