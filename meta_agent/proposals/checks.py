"""The checks that a child must pass before it costs a dev episode."""

from dataclasses import dataclass
from functools import cached_property

from archive.episodes import TRIED_AGAIN
from archive.errors import AttemptFailed, InputError, Stopped
from archive.records import Attempt
from evaluators.arena import Arena
from harness_gen.checks.pasting import Pasting
from harness_gen.checks.protection import protection_problem
from harness_gen.checks.static import static_problem
from meta_agent.proposals.diagnosing import Diagnoser
from meta_agent.selection.population import Population
from model_ops.checkpoints.facts import ModelFacts

SMOKE_TEST_TASKS = 2  # the first of train, whose episodes the diagnosis then reuses


@dataclass(frozen=True)
class ChildChecks:
    population: Population
    arena: Arena
    diagnoser: Diagnoser
    policy: ModelFacts
    protected: list[str]

    @cached_property
    def _pasting(self) -> Pasting:
        return Pasting(self.arena.train)

    def check(self, attempt: Attempt, *, must_be_new: bool = True) -> None:
        """Raise AttemptFailed at the first check that fails. The cheapest come first.

        A harness that is about to be trained under need not be new with its present weights.
        """
        harnesses = self.population.store.harnesses
        harness = harnesses[attempt.child.harness]
        parents = [harnesses[one.child.harness] for one in self.population.parents_of(attempt)]
        if parents:  # Seeds are the user's own, and each is scored as it is.
            if problem := protection_problem(parents[0], harness, self.protected):
                raise AttemptFailed(problem, "invalid")
            if must_be_new:
                self._refuse_a_repeat(attempt)
            if harness in parents:
                return  # Only the weights are new, and this harness has passed before.
        problem = static_problem(harness)
        if parents and not problem:
            problem = self._pasting.problem(parents, harness)
        if problem:
            raise AttemptFailed(problem, "invalid")
        self._smoke_test(attempt)

    def refuse_an_altered_seed(self, attempt: Attempt) -> None:
        """Raise AttemptFailed if one of the user's seeds has not run as it was written."""
        is_the_users = not attempt.parents and not attempt.origin
        if is_the_users and (problem := self.arena.alteration(attempt.child)):
            raise AttemptFailed(problem, "invalid")

    def _refuse_a_repeat(self, attempt: Attempt) -> None:
        index = self.population.by_behaviour
        alike = (other for other in index[index.key(attempt)] if other.id != attempt.id)
        # One that began later may have been scored first.
        earlier = (other for other in alike if other.number < attempt.number or other.dev_n)
        same = [other for other in earlier if other.outcome not in ("invalid", "duplicate")]
        if any(other.id in attempt.parents[:1] for other in same):
            raise AttemptFailed("It changes nothing that the parent does.", "no_change")
        if same:
            raise AttemptFailed(f"It does just what attempt {same[0].id} does.", "duplicate")

    def _smoke_test(self, attempt: Attempt) -> None:
        trial = self.arena.run_train(attempt.child, self.diagnoser.trial_tasks(attempt))
        if any(trace.episode.outcome == "answered" for trace in trial):
            return
        traces = self.arena.run_train(attempt.child, self.arena.train[:SMOKE_TEST_TASKS])
        episodes, is_seed = [trace.episode for trace in traces], not attempt.parents
        feedback = episodes[0].feedback
        self.refuse_an_altered_seed(attempt)
        if all(one.score is None and one.met_a_host_that_is_down for one in episodes):
            raise AttemptFailed(feedback, "invalid")
        if is_seed and all(episode.outcome == "outage" for episode in episodes):
            if not self.policy.hosted:
                raise InputError(f'"{self.policy.name}" cannot be run. {feedback}')
            raise Stopped(f"The model fails on the first tasks: {feedback}", "outage")
        if is_seed and all(episode.score is None for episode in episodes):
            raise AttemptFailed(f"None of its first answers could be scored. {feedback}", "invalid")
        if all(episode.outcome not in ("answered", *TRIED_AGAIN) for episode in episodes):
            raise AttemptFailed(f"It failed on the first train tasks. {feedback}", "invalid")
