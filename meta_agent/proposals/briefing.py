"""Diagnoses a parent on train, and gathers what its proposer is told."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from statistics import median_low

from archive.index import DesignIndex, Recalled
from archive.records import Attempt, Spend
from evaluators.arena import Arena
from evaluators.racing.race import CHEAP_CHILD_EPISODES
from harness_gen.briefs.answer_form import AnswerForm, learn_form
from harness_gen.briefs.brief import Brief, Mate
from harness_gen.briefs.causes import find_causes
from harness_gen.briefs.demonstrations import Demonstration, from_solutions, from_traces
from harness_gen.briefs.diagnosis import Diagnosis, diagnose
from harness_gen.briefs.tool_samples import sample_calls
from meta_agent.selection.population import Population
from meta_agent.training.pacing import Pacing
from model_ops.checkpoints.facts import ModelFacts

_BATCH, _SMALL_BATCH, _MOST_DIAGNOSED = 24, 8, 96  # train tasks
_FAILURES_WANTED = 4
_COMPARED = 12  # other harnesses, whose train episodes show what can be solved
_FAILED_EDITS = 8
_MATE_TASKS = 8
_PRICED = 100  # recent proposals, which show what the next will cost


def _is_failed_edit(attempt: Attempt) -> bool:
    not_failures = ("improved", "too_costly", "exhausted", "held_back")
    return attempt.is_finished_edit and attempt.outcome not in not_failures


@dataclass(frozen=True)
class Briefer:
    population: Population
    arena: Arena
    index: DesignIndex
    policy: ModelFacts
    protected: list[str]
    pacing: Pacing | None = None

    @cached_property
    def form(self) -> AnswerForm:
        return learn_form(self.arena.train)

    @cached_property
    def solutions(self) -> list[Demonstration]:
        """The train tasks' own solutions, played out with their tools."""
        return from_solutions(self.arena)

    def cost_of_diagnosis(self, parent: Attempt) -> Spend:
        """Estimate its least cost. A better parent needs more tasks before it fails enough."""
        failing = max(1 - (parent.dev_score or 0.0), _FAILURES_WANTED / _MOST_DIAGNOSED)
        wanted = min(round(_FAILURES_WANTED / failing), len(self.arena.train))
        lacking = wanted - len(self.arena.solved_on_train(parent.child))
        return self.arena.cost(parent.child, max(lacking, 0))

    def diagnose(self, parent: Attempt) -> Diagnosis:
        """Run the parent on batches of train tasks, until there are enough failures to read."""
        arena, mutations = self.arena, reversed(self.population.by_operator["mutate"])
        costs = list(islice((one.worth for one in mutations if one.worth is not None), _PRICED))
        # Evidence should not cost more than the proposals that it informs.
        is_cheap = costs and median_low(costs) <= CHEAP_CHILD_EPISODES
        batch = _SMALL_BATCH if is_cheap or (self.pacing and self.pacing.is_starved()) else _BATCH
        # The flywheel's latest tasks were aimed at failures, so they are the next place to look.
        made = arena.all_train()[len(arena.train) :][::-1][:_BATCH]
        tasks = arena.train[:_BATCH] + made + arena.train[_BATCH:_MOST_DIAGNOSED]
        for size in range(batch, _MOST_DIAGNOSED + 1, batch):
            traces = arena.run_train(parent.child, tasks[:size])
            if sum(not trace.solved for trace in traces) >= _FAILURES_WANTED:
                break
        return diagnose(traces, self.form, arena.tools_to_try)

    def brief(self, parent: Attempt, recalled: list[Recalled]) -> Brief:
        arena, population, store = self.arena, self.population, self.population.store
        harness, diagnosis = store.harnesses[parent.child.harness], self.diagnose(parent)
        children = population.edits_of[parent.id]
        same_weights = reversed(population.by_checkpoint[parent.child.checkpoint])
        scored = (one.child for one in same_weights if one.dev_n and one.id != parent.id)
        others = list(islice(scored, _COMPARED))
        unrelated = (one for one in reversed(population.attempts) if one.parents[:1] != [parent.id])
        failed = filter(_is_failed_edit, chain(reversed(children), unrelated))
        demonstrations = (
            self.solutions + from_traces(diagnosis.traces) if arena.scores_state else []
        )
        return Brief(
            parent=harness,
            attempt=parent,
            cost_of_100=arena.cost(parent.child, 100),
            policy=self.policy,
            fine_tuned=bool(store.checkpoints[parent.child.checkpoint].parents),
            limits=arena.limits,
            instruction=arena.instruction,
            scoring=arena.scoring,
            train=arena.train,
            has_examples=arena.has_examples,
            tool_schemas=arena.schemas(arena.train),
            tool_samples=sample_calls(diagnosis, self.form, arena.tools_to_try),
            form=self.form,
            diagnosis=diagnosis,
            causes=find_causes(diagnosis, harness, arena, others[::-1]),
            recalled=recalled,
            failed=[self.index.recalled(one.id, 0.0) for one in islice(failed, _FAILED_EDITS)],
            children=list(children),
            tried=frozenset(
                a.child.harness for a in population.by_checkpoint[parent.child.checkpoint]
            ),
            protected=self.protected,
            scores_state=arena.scores_state,
            demonstrations=demonstrations,
            least_gain=self.pacing.least_gain() if self.pacing else -math.inf,
        )

    def mate(self, other: Attempt, diagnosis: Diagnosis) -> Mate:
        """Describe a crossover's second parent, with the first one's failures that it solves."""
        tasks = [trace.task for _, trace in diagnosis.failures[:_MATE_TASKS]]
        wins = [trace for trace in self.arena.run_train(other.child, tasks) if trace.solved]
        return Mate(other, self.population.store.harnesses[other.child.harness], wins)
