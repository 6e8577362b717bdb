"""Gathers what a proposer is told about a parent."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice

import numpy as np

from archive.index import DesignIndex, Recalled
from archive.ledger import Ledger
from archive.records import Attempt
from evaluators.arena import Arena
from harness_gen.briefs.answer_form import AnswerForm
from harness_gen.briefs.brief import Aims, Brief, Flips, Mate
from harness_gen.briefs.causes import find_causes
from harness_gen.briefs.demonstrations import Demonstration, from_solutions, from_traces
from harness_gen.briefs.diagnosis import Diagnosis
from harness_gen.briefs.tool_samples import sample_calls
from meta_agent.proposals.diagnosing import Diagnoser
from meta_agent.selection.population import Population
from meta_agent.training.pacing import Pacing
from model_ops.checkpoints.facts import ModelFacts

_COMPARED = 12  # other harnesses, whose train episodes show what can be solved
_FAILED_EDITS = 8
_MATE_TASKS = 8


def _is_failed_edit(attempt: Attempt) -> bool:
    not_failures = ("improved", "too_costly", "exhausted", "held_back", "delegated")
    return attempt.is_finished_edit and attempt.outcome not in not_failures


@dataclass(frozen=True)
class Briefer:
    population: Population
    arena: Arena
    index: DesignIndex
    ledger: Ledger
    diagnoser: Diagnoser
    policy: ModelFacts
    protected: list[str]
    aims: Aims
    pacing: Pacing | None = None

    @property
    def form(self) -> AnswerForm:
        return self.diagnoser.form

    @cached_property
    def solutions(self) -> list[Demonstration]:
        """The train tasks' own solutions, played out with their tools."""
        return from_solutions(self.arena)

    def brief(self, attempt: Attempt, recalled: list[Recalled]) -> Brief:
        arena, population, store = self.arena, self.population, self.population.store
        diagnosis = self.diagnoser.diagnose(attempt)
        parent, *mates = population.parents_of(attempt)
        is_trained = attempt.operator == "adapt"
        mate = self._mate(mates[0], diagnosis) if mates and not is_trained else None
        harness, children = store.harnesses[parent.child.harness], population.edits_of[parent.id]
        same_weights = reversed(population.by_checkpoint[parent.child.checkpoint])
        scored = (one.child for one in same_weights if one.dev_n and one.id != parent.id)
        others = list(islice(scored, _COMPARED))
        unrelated = (one for one in reversed(population.attempts) if one.parents[:1] != [parent.id])
        failed = list(
            islice(filter(_is_failed_edit, chain(reversed(children), unrelated)), _FAILED_EDITS)
        )
        shown = {one.id for one in (*failed, *children[-_FAILED_EDITS:])}
        shown |= {memory.attempt.id for memory in recalled}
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
            failed=[self.index.recalled(one.id, 0.0) for one in failed],
            children=list(children),
            tried=frozenset(
                a.child.harness for a in population.by_checkpoint[parent.child.checkpoint]
            ),
            flips={key: flips for key in shown if (flips := self.flips(key))},
            protected=self.protected,
            aims=self.aims,
            budget_left=self.ledger.left(),
            scores_state=arena.scores_state,
            demonstrations=demonstrations,
            mate=mate,
            will_be_trained=is_trained,
            least_gain=self.pacing.least_gain() if self.pacing else -math.inf,
            earlier_children=self.diagnoser.earlier_children(attempt),
            request=attempt.move.reason if attempt.move else "",
        )

    def flips(self, key: str) -> Flips | None:
        """Compare an attempt with its parent, on the tasks that both have run."""
        arena, attempt = self.arena, self.population.by_id.get(key)
        if attempt is None or not attempt.dev_n or not attempt.parents:
            return None
        parent = self.population.parents_of(attempt)[0]
        changes = arena.dev_scores(attempt.child) - arena.dev_scores(parent.child)
        after, before = (arena.solved_on_train(one.child) for one in (attempt, parent))
        both = [task for task in after if task in before]
        return Flips(
            held_out=int((~np.isnan(changes)).sum()),
            won=int((changes > 0).sum()),
            lost=int((changes < 0).sum()),
            on_train=len(both),
            fixed=arena.find([task for task in both if after[task] > before[task]]),
            broken=arena.find([task for task in both if after[task] < before[task]]),
            parent_tokens=parent.tokens_per_task or 0.0,
        )

    def _mate(self, other: Attempt, diagnosis: Diagnosis) -> Mate:
        """Describe a second parent, with the first one's failures that it solves."""
        tasks = [trace.task for _, trace in diagnosis.failures[:_MATE_TASKS]]
        wins = [trace for trace in self.arena.run_train(other.child, tasks) if trace.solved]
        return Mate(other, self.population.store.harnesses[other.child.harness], wins)
