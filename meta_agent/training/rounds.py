"""Makes one round of SFT: chooses its tasks, gathers as many rows as it can pay for, and trains."""

import math
import os
from bisect import bisect_right
from collections import Counter
from dataclasses import dataclass, replace
from itertools import accumulate
from statistics import fmean

from archive.episodes import Episode, Task
from archive.errors import AttemptFailed
from archive.ledger import Caps
from archive.records import Attempt, Pairing, Plan, Spend
from evaluators.arena import Arena
from meta_agent.budget import Budget, exceeds
from meta_agent.randomness import seeded_random
from meta_agent.selection.population import Population
from meta_agent.training.filtering import Row
from meta_agent.training.mixing import mixed, task_groups
from meta_agent.training.objectives import Objective, TrainingBatch, replies_to_keep
from meta_agent.training.pacing import ROUNDS
from meta_agent.training.rollouts import TaskOrder, least_trained_first
from meta_agent.training.settings import SamplingSettings
from meta_agent.training.sources import Approach, Sources
from meta_agent.training.trainer import Trainer
from model_ops.jobs import SftSettings

TASKS_AT_ONCE = 32
_REPLAYS_AT_ONCE = 128
_FEWEST_ROWS = 4
# The first round is small, so that the harness is soon edited under trained weights.
_FIRST_ROUND_TASKS = 512
_FIRST_ROUND_SHARE, _LATER_ROUND_SHARE, _LEAST_SHARE = 0.3, 0.9, 0.2  # of the budget that is left
# A round on references makes several passes over a small train set, to take enough steps.
_ENOUGH_ROWS, _MOST_EPOCHS = 512, 4
# If there is time for fewer passes than this, a further round would go mostly on being scored. So
# this one is the last, and trains until its deadline.
_LAST_ROUND_PASSES = 2.5
_TRAINING_OVER_SERVING = 2.6  # the time to train on a call, against the time to serve it


def _length(row: Row) -> int:
    return len(row[1].prompt_ids) + len(row[1].completion_ids)


@dataclass(frozen=True)
class Rounds:
    population: Population
    arena: Arena
    budget: Budget
    order_tasks: TaskOrder
    sources: Sources
    objective: Objective
    trainer: Trainer
    sampling: SamplingSettings
    settings: SftSettings

    def train(self, attempt: Attempt, start: Pairing, piloted: Pairing) -> Attempt:
        """Return the attempt with `start` trained. The pairing `piloted` shows how it replies."""
        parent = self.population.parents_of(attempt)[0]
        self.trainer.on_step(f"{attempt.operator}: collecting rows on train")
        caps = self._caps(attempt, parent)
        approach = self.sources.pilot(parent, piloted)
        episodes = self._gather(attempt, start, approach, caps)
        batch = self.objective.batch(episodes)
        self.trainer.record(attempt.id, attempt, batch)
        left = self._left_for_training(attempt, parent, caps)
        random = seeded_random(self.trainer.seed, "rows", attempt.number)
        rows = self._affordable(random.sample(batch.rows, len(batch.rows)), left)
        if len(rows) < _FEWEST_ROWS:
            raise AttemptFailed(
                f"{len(episodes)} train episodes gave only {len(rows)} replies to train on."
            )
        is_last = self._is_the_last(attempt, episodes, left)
        settings = self.settings.changed(epochs=self._epochs(rows, left, is_last))
        trained = self.trainer.train(
            attempt, start, replace(batch, rows=rows), settings, left.get("seconds")
        )
        training = self.population.store.checkpoints[trained.checkpoint].training
        rows_text = training.rows_text if training else f"{len(rows):,} rows"
        reason = attempt.move.reason if attempt.move else ""
        return attempt.changed(
            pairing=trained,
            hypothesis=f"{reason} Fine-tuning on {rows_text}.".strip(),
            detail=_what_was_kept(episodes, batch),
        )

    def _earlier_rounds(self, attempt: Attempt) -> int:
        rounds = (one for name in ROUNDS for one in self.population.by_operator[name])
        return sum(bool(one.dev_n) and one.number < attempt.number for one in rounds)

    def _caps(self, attempt: Attempt, parent: Attempt) -> Caps:
        """Return the most that the attempt may cost before its race, counted from its start."""
        spent = self.budget.ledger.account(attempt.id).total()
        if not self.sources.references:
            return self.budget.for_training(parent.child, spent)
        share = _LATER_ROUND_SHARE if self._earlier_rounds(attempt) else _FIRST_ROUND_SHARE
        return self.budget.for_training(parent.child, spent, share)

    def _left_for_training(self, attempt: Attempt, parent: Attempt, caps: Caps) -> Caps:
        """Rows are worth training on even if gathering them, or a restart, has used up the caps."""
        spent = self.budget.ledger.account(attempt.id).total()
        least = self.budget.for_training(parent.child, Spend(), _LEAST_SHARE)
        left = {unit: max(cap - getattr(spent, unit), least[unit]) for unit, cap in caps.items()}
        # Attempts beside this one have been spending too.
        most = self.budget.for_training(parent.child, Spend(), _LATER_ROUND_SHARE)
        return {unit: min(amount, most[unit]) for unit, amount in left.items()}

    def _affordable(self, rows: list[Row], left: Caps) -> list[Row]:
        most = left.get("tokens", math.inf) / (self.settings.epochs or 1)
        return rows[: bisect_right(list(accumulate(map(_length, rows))), most)]

    def _gather(
        self, attempt: Attempt, pairing: Pairing, approach: Approach, caps: Caps
    ) -> list[Episode]:
        """Take the planned tasks a group at a time, until no more can be paid for."""
        plan, episodes = self._plan(attempt, pairing, approach), list[Episode]()
        tasks, account = self.arena.find(plan.tasks), self.budget.ledger.account(attempt.id)
        size = TASKS_AT_ONCE if approach.samples_first else _REPLAYS_AT_ONCE
        # Replays are cheap, so time is filled to the end, and the deadline drops the last rows.
        margin = 0.0 if not approach.samples_first and caps.keys() <= {"seconds", "episodes"} else 1
        for done, start in enumerate(range(0, len(tasks), size), start=1):
            episodes += self.sources.gather(pairing, tasks[start : start + size], approach)
            if start + size < plan.taken:
                continue  # A resumed run takes at least the tasks that it has paid for.
            self.population.store.plans.put(attempt.id, plan.changed(taken=start + size))
            training = self._training_cost(episodes)
            cost = account.total() + training
            if not training.tokens or exceeds(cost * ((done + margin) / done), caps):
                break
        return episodes

    def _plan(self, attempt: Attempt, pairing: Pairing, approach: Approach) -> Plan:
        """Choose the tasks and their order, and store them, since sampling would change them."""
        plans = self.population.store.plans
        if plan := plans.get(attempt.id):
            return plan
        random = seeded_random(self.trainer.seed, "sft", attempt.number)
        if approach.samples_first:
            tasks = self.order_tasks(self.arena, pairing, self.sampling.trusted, random)
        else:
            tasks = least_trained_first(self._trusted_tasks(), self._rounds_by_task(), random)
        if attempt.move and attempt.move.mix:
            parent = self.population.parents_of(attempt)[0]
            tasks = mixed(tasks, attempt.move.mix, task_groups(self.arena, parent.child))
        plan = Plan(tasks=[task.id for task in tasks[: self._most_tasks(attempt, approach)]])
        plans.put(attempt.id, plan)
        return plan

    def _most_tasks(self, attempt: Attempt, approach: Approach) -> int:
        most, caps = self.sampling.max_tasks, self.budget.ledger.caps
        if not self._earlier_rounds(attempt):
            most = min(most, _FIRST_ROUND_TASKS)
        if (
            not approach.samples_first
            and "episodes" in caps
            and not caps.keys() & {"seconds", "tokens"}
        ):
            # Replays are not billed as episodes, so nothing else would limit the training.
            unused = int(caps["episodes"]) - self._rounds_by_task().total()
            most = min(most, max(unused, TASKS_AT_ONCE))
        return most

    def _trusted_tasks(self) -> list[Task]:
        return [
            t for t in self.arena.all_train() if self.arena.verifier(t) in self.sampling.trusted
        ]

    def _rounds_by_task(self) -> Counter[str]:
        """Count every checkpoint, so that rounds from one parent train on different shards."""
        trainings = filter(None, (one.training for one in self.population.store.checkpoints.all()))
        return Counter(task for one in trainings for task in self.arena.trained_on(one.episodes))

    def _training_cost(self, episodes: list[Episode]) -> Spend:
        """Estimate the cost of one pass over the rows, before the filter has been applied."""
        calls = [c for one in episodes for c in one.model_calls if c.text or c.tool_calls]
        given = [call for call in calls if call.source != "own"]
        best = {one.task: one for one in sorted(episodes, key=lambda one: one.score or 0.0)}
        own = [
            c for one in best.values() if one.score and not one.replayed for c in one.model_calls
        ]
        own = own[: replies_to_keep([c.sampled for c in own if c.sampled], self.sampling.keep)]
        rows = [call.sampled for call in given + own if call.sampled]
        tokens = sum(len(row.prompt_ids) + len(row.completion_ids) for row in rows)
        trainings = [one.training for one in self.population.store.checkpoints.all()]
        if speeds := [one.seconds_per_token for one in trainings if one and one.seconds_per_token]:
            prefix = len(os.path.commonprefix([row.prompt_ids for row in rows]))  # noqa: RUF071
            shared = prefix * len(rows) * (1 - 1 / self.settings.batch_size)
            seconds = speeds[-1] * (tokens - shared)
        else:
            # Only first tries are timed, because a retry finds its prompt in the cache.
            first_tries = [one for one in episodes if not one.repeat and not one.replayed]
            serving = [call.compute_s for one in first_tries for call in one.model_calls]
            seconds = _TRAINING_OVER_SERVING * fmean(serving or [0.0]) * len(rows)
        return Spend(tokens=tokens, seconds=seconds) * (self.settings.epochs or 1)

    def _is_the_last(self, attempt: Attempt, episodes: list[Episode], left: Caps) -> bool:
        """Return whether the round should pass over its rows again, until its time runs out."""
        if len(self.arena.train) > self.sampling.max_tasks or not self._earlier_rounds(attempt):
            return False
        pass_s = self._training_cost(episodes).seconds
        return left.get("seconds", math.inf) < _LAST_ROUND_PASSES * pass_s

    def _epochs(self, rows: list[Row], left: Caps, is_last: bool) -> int:
        if self.settings.epochs or all(source.source == "own" for source, _ in rows):
            return self.settings.epochs or 1
        epochs = _MOST_EPOCHS if is_last else min(round(_ENOUGH_ROWS / len(rows)), _MOST_EPOCHS)
        return max(int(min(epochs, left.get("tokens", math.inf) / sum(map(_length, rows)))), 1)


def _what_was_kept(episodes: list[Episode], batch: TrainingBatch) -> str:
    kept = Counter(one.source for one in batch.admissions if not one.refused)
    rollouts = [episode for episode in episodes if not episode.replayed]
    clauses = []
    if rollouts:
        solved = sum(episode.score == 1 for episode in rollouts)
        clauses.append(
            f"{solved} of {len(rollouts)} rollouts succeeded, and {kept['own']} were kept"
        )
    if kept["reference"]:
        clauses.append(f"{kept['reference']:,} tasks gave rows from their references")
    if kept["teacher"]:
        clauses.append(f"{kept['teacher']:,} were corrected by the teacher")
    return "; ".join(clauses) + "."
