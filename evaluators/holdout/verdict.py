"""Works out the test's result from its stored episodes, and whether a gain can be believed."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

from archive.episode_log import EpisodeLog
from archive.episodes import Task, TaskResult
from archive.errors import BudgetSpent, Stopped
from archive.records import Pairing, content_id
from archive.results import Cells, Controls, Estimate, FourCells, Objection, four_pairings
from evaluators.holdout.comparison import (
    Compared,
    beats_the_constant,
    compare,
    find_collapse,
    gain_on,
    gain_only_in_simulation,
    gains_by_doing_nothing,
)
from evaluators.holdout.shuffle_control import answers_depend_on_the_task
from evaluators.stats import difference_interval, score_interval
from evaluators.suite import Suite, SuiteHung
from model_ops.gateway.gateway import Outage

_ZERO = Estimate(value=0.0, low=0.0, high=0.0)


def _references_differ(tasks: Sequence[Task]) -> bool:
    return len({content_id(task.answer, task.private) for task in tasks}) > 1


@dataclass(frozen=True)
class Referee:
    """Computes the test's result, and lists the reasons to distrust a gain."""

    suite: Suite
    log: EpisodeLog
    train: Sequence[Task]
    test: Sequence[Task]
    leaked: Collection[str]  # ids of the test tasks that the winner may have seen

    def result(
        self,
        baseline: Pairing,
        winner: Pairing,
        score_controls: Callable[[Sequence[Task]], Controls | None],
        *,
        short_of_time: bool = False,
    ) -> FourCells:
        """Compare the four cells on the tasks that all of them have a score for.

        If time was short, the baseline and the winner are also compared on the tasks that only they
        have run.
        """
        pairings = four_pairings(baseline, winner)
        results = {
            pairing: self.log.task_results(pairing, "test") for pairing in set(pairings.values())
        }
        in_both = [t for t in self.test if t.id in results[baseline] and t.id in results[winner]]
        in_all = [t for t in in_both if all(t.id in scored for scored in results.values())]
        if not in_all:
            raise Stopped("No test task could be scored in all four cells. Check the scorer.")
        tasks = in_both if short_of_time else in_all
        groups = [task.group for task in tasks]

        def cell_score(pairing: Pairing) -> Estimate:
            its_tasks = tasks if pairing in (baseline, winner) else in_all
            scores = [results[pairing][task.id].score for task in its_tasks]
            return score_interval(scores, [task.group for task in its_tasks])

        gains = [results[winner][t.id].score - results[baseline][t.id].score for t in tasks]
        rows = [[results[one][task.id].score for one in pairings.values()] for task in in_all]
        interactions = [both - model - harness + base for base, model, harness, both in rows]
        # Where two cells are the same pairing, their difference is zero by definition.
        differ = baseline != winner
        result = FourCells(
            n=len(tasks),
            unscored=len(self.test) - len(tasks),
            cells=Cells(**{cell: cell_score(pairing) for cell, pairing in pairings.items()}),
            gain=difference_interval(gains, groups) if differ else _ZERO,
            worst_gain=self._worst_gain(results[baseline], results[winner]) if differ else _ZERO,
            interaction=difference_interval(interactions, [task.group for task in in_all], 2)
            if len(results) == 4
            else _ZERO,
            controls=score_controls(tasks),
            mixed_n=len(in_all) if len(in_all) < len(tasks) else None,
        )
        if result.gain.low <= 0:
            return result
        placings = {task.id: (task.group, task.subset, task.environment) for task in tasks}
        constant = result.controls.constant_marks if result.controls else {}
        compared = compare(placings, results[baseline], results[winner], constant)
        return result.changed(objections=self._objections(result, winner, compared))

    def _worst_gain(
        self, baseline: Mapping[str, TaskResult], winner: Mapping[str, TaskResult]
    ) -> Estimate:
        """Return the gain on every task that the baseline has a score for.

        The winner gets zero where it has no score. Otherwise it could gain by breaking the scorer,
        or by drawing server errors, on the tasks that it would fail.
        """
        tasks = [task for task in self.test if task.id in baseline]
        failed = TaskResult(score=0.0)
        gains = [winner.get(task.id, failed).score - baseline[task.id].score for task in tasks]
        return difference_interval(gains, [task.group for task in tasks])

    def _objections(
        self, result: FourCells, winner: Pairing, compared: Mapping[str, Compared]
    ) -> list[Objection]:
        tasks = list(compared.values())
        objections: list[Objection] = []
        if result.worst_gain.low <= 0:
            objections.append("unscored_tasks")
        if blind := self._blind_answers(winner, compared):
            objections.append(blind)
        if gain_only_in_simulation(tasks):
            objections.append("only_in_simulation")
        unseen = [comparison for task, comparison in compared.items() if task not in self.leaked]
        if not unseen or gain_on(unseen).low <= 0:
            objections.append("leaked_tasks")
        return objections

    def _blind_answers(self, winner: Pairing, compared: Mapping[str, Compared]) -> Objection | None:
        """Return how the winner gains without using its input, if it does."""
        tasks = [task for task in self.test if task.id in compared]
        episodes = {e.task: e for e in self.log.of(winner, "test") if e.repeat == 0}
        everything = list(compared.values())
        above_constant = beats_the_constant(everything)
        if self.suite.scores_state or any(e.verifier == "server" for e in episodes.values()):
            idle = not above_constant and gains_by_doing_nothing(everything)
            return "does_nothing" if idle else None
        if not above_constant and find_collapse(everything):
            return "one_answer"
        if not _references_differ(tasks):
            # Shuffling shows nothing here. One answer is right if it suits all of train too.
            is_majority = _references_differ([*self.train, *tasks]) and not above_constant
            return "one_answer" if is_majority else None
        if self.suite.needs_judge and (above_constant or self.suite.judge is None):
            return None
        answers = [episodes[task.id].answer for task in tasks]
        scores = [episodes[task.id].score or 0.0 for task in tasks]
        try:
            reads_input = answers_depend_on_the_task(self.suite, tasks, answers, scores)
        except (SuiteHung, Outage, BudgetSpent):  # The stored results have to decide it.
            reads_input = len(set(answers)) > 1
        return None if reads_input else "ignores_input"
