"""Samples the parent on train, and trains a LoRA on its own admitted episodes."""

import math
from collections.abc import Iterator
from itertools import islice
from statistics import fmean

from archive.curriculum import Intake
from archive.episodes import Task
from archive.errors import AttemptFailed
from archive.index import Recalled
from archive.records import EDITS, Attempt, Pairing, Plan, Spend
from evaluators.arena import Trace
from meta_agent.admission import Lesson
from meta_agent.allowance import afterwards, allowance, exceeds
from meta_agent.curation import targets
from meta_agent.sampling import is_trusted, worth_sampling
from meta_agent.search import Search

_BATCH = 32
_RETRIES_AT_ONCE = 3
_FEWEST_ROWS = 4
_SHORT_ANSWER = 100  # tokens
_SETTLED_AFTER = 0.3  # of the search's budget
_EPISODES_A_TASK = 3  # what sampling one and training on it come to
_PER_DOUBLING = 0.45  # over the root of dev's size: about 1.5 standard errors of a gain
_CONSIDERED = 12
_TRAINING_OVER_SERVING = 2.6  # the time to train on a call, against the time to serve it


def _harness_has_settled(search: Search) -> bool:
    """Training is dear and fits one harness, so it waits until edits stall or time presses."""
    if "mutate" not in search.operators or search.ledger.progress() >= _SETTLED_AFTER:
        return True
    edits = list(
        islice((a for a in reversed(search.population.attempts) if a.operator in EDITS), 2)
    )
    outcomes = [attempt.outcome for attempt in edits]
    return outcomes[:1] == ["exhausted"] or (len(edits) == 2 and "improved" not in outcomes)


def _reach(search: Search, pairing: Pairing) -> float:
    """The share of a whole round that can be afforded under this pairing."""
    tasks = min(len(search.arena.train), search.sampling.max_tasks)
    whole = search.arena.cost(pairing, _EPISODES_A_TASK * tasks)
    caps = allowance(search, pairing, Spend())
    return min(max(cap, 1e-9) / max(getattr(whole, unit), cap, 1e-9) for unit, cap in caps.items())


def _uses_its_model(search: Search, attempt: Attempt) -> bool:
    """A harness that answers in code leaves nothing to train on, and no weights can help it."""
    return search.arena.asking_rate(attempt.child) * _BATCH >= 1


def _best_to_train(search: Search) -> Attempt:
    """The favourite is often a dearer harness that leads by chance. One that can be trained on
    twice as much may stand a little lower, and `select` can hand its weights on."""
    scores, worth = search.standings.credited, _PER_DOUBLING / math.sqrt(search.arena.dev_size)
    able = (a for a in search.standings.ranked if a.outcome != "raced_out" and a.dev_score)
    favourite, *others = islice(able, _CONSIDERED)
    return max(
        [favourite, *(other for other in others if _uses_its_model(search, other))],
        key=lambda one: scores[one.id] + worth * math.log2(_reach(search, one.child)),
    )


def parents(search: Search, parent: Attempt) -> list[Attempt] | None:
    if search.checkpoints is None or not parent.dev_score or not _harness_has_settled(search):
        return None
    chosen = _best_to_train(search)
    return [chosen] if _uses_its_model(search, chosen) else None


def least_cost(search: Search, parent: Attempt) -> Spend:
    batch = min(_BATCH, len(search.arena.train), search.sampling.max_tasks)
    return search.arena.cost(parent.child, search.arena.dev_size + 2 * batch)


def _batches(search: Search, attempt: Attempt, pairing: Pairing) -> Iterator[list[Task]]:
    """The order is stored, since sampling changes what it rests on and a run may be continued."""
    if not (order := search.store.plans.get(attempt.id)):
        random = search.random("sft", attempt.number)
        tasks = worth_sampling(search, pairing, random)[: search.sampling.max_tasks]
        search.store.plans.put(attempt.id, order := Plan(tasks=[task.id for task in tasks]))
    tasks = search.arena.find(order.tasks)
    return (tasks[start : start + _BATCH] for start in range(0, len(tasks), _BATCH))


def _could_be_cheaper(search: Search, trace: Trace) -> bool:
    """One short answer leaves no room for it."""
    written = sum(call.completion_tokens for call in trace.episode.model_calls)
    return trace.solved and (search.arena.scores_state or written > _SHORT_ANSWER)


def _sample(search: Search, pairing: Pairing, tasks: list[Task]) -> list[Trace]:
    """Each task as the pairing would do it. Then again with some randomness, those that it fails,
    and those where more samples could show it mastered and find a cheaper way."""
    traces = search.arena.run_train(pairing, tasks)
    repeats = range(1, search.sampling.retries + 1)
    # Several at a time: they share a cached prompt, and a failure turned right teaches the most.
    for start in range(0, len(repeats), _RETRIES_AT_ONCE):
        settled = {
            t.task.id for t in traces if t.solved and (start or not _could_be_cheaper(search, t))
        }
        again = [task for task in tasks if task.id not in settled and is_trusted(search, task)]
        if start:  # by now, only those that some pairing has solved are worth more tries
            rates = search.arena.train_rates()
            again = [task for task in again if rates.get(task.id, (0, 0))[0]]
        now = repeats[start : start + _RETRIES_AT_ONCE]
        episodes = len(again) * len(now) + afterwards(search, pairing).episodes
        if not search.ledger.affords(Spend(episodes=episodes)):
            break
        traces += search.arena.run_train(pairing, again, now, search.sampling.temperature)
    return traces


def _lesson(search: Search, traces: list[Trace]) -> Lesson:
    return search.gate.for_sft((trace.episode for trace in traces), search.sampling.keep)


def _training_cost(search: Search, traces: list[Trace]) -> Spend:
    rows = [row for _, row in _lesson(search, traces).rows]
    # First tries only: a retry finds its prompt in the cache.
    tries = (trace.episode for trace in traces if not trace.episode.repeat)
    first = [call for one in tries for call in targets(one, search.arena.scores_state).values()]
    serving_s = fmean(call.compute_s for call in first) if first else 0.0
    tokens = sum(len(row.prompt_ids) + len(row.completion_ids) for row in rows)
    one_epoch = Spend(tokens=tokens, seconds=_TRAINING_OVER_SERVING * serving_s * len(rows))
    return one_epoch * search.sft.epochs


def _sample_within_budget(search: Search, attempt: Attempt, pairing: Pairing) -> list[Trace]:
    # From the attempt's start and from stored episodes, so a continued run samples the same.
    caps = allowance(search, pairing, search.ledger.account_total())
    traces: list[Trace] = []
    for done, tasks in enumerate(_batches(search, attempt, pairing), start=1):
        traces += _sample(search, pairing, tasks)
        cost = sum((trace.episode.cost for trace in traces), _training_cost(search, traces))
        with_more = cost * ((done + 0.8) / done)
        if exceeds(with_more, caps):
            break
        if not _lesson(search, traces).rows:
            break
    return traces


def apply(search: Search, attempt: Attempt, recalled: list[Recalled]) -> Attempt:
    (parent,) = search.parents_of(attempt)
    search.on_phase("sft: sampling train")
    traces = _sample_within_budget(search, attempt, parent.child)
    lesson = _lesson(search, traces)
    search.store.intakes.put(attempt.id, Intake(attempt=attempt.id, admissions=lesson.admissions))
    if len(rows := lesson.rows) < _FEWEST_ROWS:
        raise AttemptFailed(
            f"{len(traces)} train episodes gave only {len(rows)} admitted replies to train on."
        )
    search.on_phase(f"sft: training on {len(rows)} replies")
    assert search.checkpoints is not None
    checkpoint = search.checkpoints.train(
        parent.child.checkpoint,
        rows,
        search.sft,
        seed=search.seed + attempt.number,
        max_seconds=allowance(search, parent.child, Spend()).get("seconds"),
    )
    return attempt.changed(
        pairing=parent.child.changed(checkpoint=checkpoint.id),
        hypothesis=f"Training on {len(rows)} of its own admitted replies makes them likelier.",
        detail=f"{len(lesson.admissions)} of {len(traces)} sampled episodes were verified, and "
        f"{sum(not one.refused for one in lesson.admissions)} admitted.",
    )
