"""Chooses the train tasks that a parent runs, so that its proposer has failures to read."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, zip_longest
from statistics import median_low

from archive.episodes import Task
from archive.records import Attempt, Spend
from evaluators.arena import Arena, Trace
from harness_gen.briefs.answer_form import AnswerForm, learn_form
from harness_gen.briefs.diagnosis import Diagnosis, diagnose
from meta_agent.selection.population import Population
from meta_agent.training.pacing import Pacing

_BATCH, _SMALL_BATCH, _SMALLEST_BATCH, _MOST_DIAGNOSED = 24, 8, 2, 96  # train tasks
_FAILURES_WANTED = 4
_NEW_FAILURES = 3  # for each further child of one parent
_PRICED = 100  # recent proposals, which show what the next will cost
# Evidence should cost much less than the proposal that it informs. These are shares of that cost:
# for a batch of the diagnosis, for new failures to show a further child, and for a child's own try.
_BATCH_SHARE, _NEW_FAILURES_SHARE, _TRIAL_SHARE = 0.2, 0.05, 0.04
_LARGEST_TRIAL = 8


@dataclass(frozen=True)
class Diagnoser:
    population: Population
    arena: Arena
    # The builtin proposer counts kinds of failure, so it needs a fair sample. A proposer that reads
    # the failures needs only to be shown some, and new ones each time.
    needs_a_fair_sample: bool
    pacing: Pacing | None = None

    @cached_property
    def form(self) -> AnswerForm:
        return learn_form(self.arena.train)

    @cached_property
    def _train_ids(self) -> list[str]:
        return [task.id for task in self.arena.train]

    def least_cost(self, parent: Attempt) -> Spend:
        """Estimate a diagnosis's cost. A better parent needs more tasks before it fails enough."""
        failing = max(1 - (parent.dev_score or 0.0), _FAILURES_WANTED / _MOST_DIAGNOSED)
        wanted = min(round(_FAILURES_WANTED / failing), len(self.arena.train))
        lacking = wanted - len(self.arena.solved_on_train(parent.child))
        return self.arena.cost(parent.child, max(lacking, 0))

    def earlier_children(self, attempt: Attempt) -> int:
        """Count the edits of the attempt's parent that began before it, ended or not."""
        population, parent = self.population, attempt.parents[0]
        in_flight = (
            one for one in population.by_outcome["unfinished"] if parent in one.parents[:1]
        )
        return sum(
            one.number < attempt.number for one in (*population.edits_of[parent], *in_flight)
        )

    def diagnose(self, attempt: Attempt) -> Diagnosis:
        """Run the attempt's parent on batches of train tasks, until it has failed enough."""
        parent = self.population.parents_of(attempt)[0]
        if self.needs_a_fair_sample:
            traces = self._fair_sample(parent)
        else:
            traces = self._failures_to_read(parent, self.earlier_children(attempt))
        return diagnose(traces, self.form, self.arena.tools_to_try)

    def trial_tasks(self, attempt: Attempt) -> list[Task]:
        """Return the train tasks that a new child tries first, to show what its edit flips."""
        if self.needs_a_fair_sample or not attempt.parents:
            return []
        solved = self._solved(self.population.parents_of(attempt)[0])
        failures, successes = (
            [k for k in reversed(solved) if solved[k] is s] for s in (False, True)
        )
        alternating = (key for pair in zip_longest(failures, successes) for key in pair if key)
        count = min(max(int(_TRIAL_SHARE * self._proposal_cost()), 1), _LARGEST_TRIAL)
        return self.arena.find(list(islice(alternating, count)))

    def _proposal_cost(self) -> float:
        """Return what a proposal usually costs, in episodes."""
        mutations = reversed(self.population.by_operator["mutate"])
        costs = list(islice((one.worth for one in mutations if one.worth is not None), _PRICED))
        return median_low(costs) if costs else _SMALL_BATCH / _BATCH_SHARE

    def _generated(self) -> list[Task]:
        """Return the flywheel's latest tasks, which were aimed at failures."""
        return self.arena.all_train()[len(self.arena.train) :][::-1][:_BATCH]

    def _fair_sample(self, parent: Attempt) -> list[Trace]:
        train = self.arena.train
        batch = _SMALL_BATCH if self.pacing and self.pacing.is_starved() else _BATCH
        tasks = train[:_BATCH] + self._generated() + train[_BATCH:_MOST_DIAGNOSED]
        for size in range(batch, _MOST_DIAGNOSED + 1, batch):
            traces = self.arena.run_train(parent.child, tasks[:size])
            if sum(not trace.solved for trace in traces) >= _FAILURES_WANTED:
                break
        return traces

    def _failures_to_read(self, parent: Attempt, earlier_children: int) -> list[Trace]:
        arena, cost = self.arena, self._proposal_cost()
        tasks, stored = self._in_order(parent), len(arena.solved_on_train(parent.child))
        batch = min(max(round(_BATCH_SHARE * cost), _SMALLEST_BATCH), _BATCH)
        wanted = _FAILURES_WANTED + _NEW_FAILURES * earlier_children
        allowance, size = _NEW_FAILURES_SHARE * cost * earlier_children, stored
        while True:
            traces = arena.run_train(parent.child, tasks[: max(size, batch)])
            size, failed = len(traces), [at for at, one in enumerate(traces, 1) if not one.solved]
            if len(failed) >= wanted or size == len(tasks):
                return traces
            if len(failed) >= _FAILURES_WANTED:
                # The allowance comes on top of the batches that the first child's failures took.
                first = batch * math.ceil(failed[_FAILURES_WANTED - 1] / batch)
                if size >= first + allowance:
                    return traces
            size += max(batch, _FAILURES_WANTED - len(failed), arena.smallest_batch)

    def _in_order(self, parent: Attempt) -> list[Task]:
        """First come the tasks that the parent has run, and then some that its own parent failed.

        Those are the likeliest to fail, and show what the last edit fixed. The rest are a stretch
        of train that differs from parent to parent.
        """
        known = list(self._solved(parent))[:_MOST_DIAGNOSED]
        for grandparent in self.population.parents_of(parent)[:1]:
            solved = self._solved(grandparent)
            known += [key for key in reversed(solved) if not solved[key]][: _FAILURES_WANTED - 1]
        known += [task.id for task in self._generated()]
        return self.arena.find(list(dict.fromkeys(known + self._stretch(parent)))[:_MOST_DIAGNOSED])

    def _stretch(self, parent: Attempt) -> list[str]:
        ids, start = self._train_ids, _BATCH * parent.number % len(self._train_ids)
        return (ids[start:] + ids[:start])[:_MOST_DIAGNOSED]

    def _solved(self, attempt: Attempt) -> dict[str, bool]:
        """Return its results on train, with those of its own stretch last and in their order."""
        solved = self.arena.solved_on_train(attempt.child)
        places = {key: place for place, key in enumerate(self._stretch(attempt))}
        return dict(sorted(solved.items(), key=lambda item: places.get(item[0], -1)))
