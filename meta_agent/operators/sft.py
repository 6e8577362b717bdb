"""Samples the parent on train, and trains a LoRA on its own verified episodes."""

from collections.abc import Iterator
from itertools import islice
from statistics import fmean

from archive.episodes import Task
from archive.errors import AttemptFailed
from archive.index import Recalled
from archive.ledger import Caps
from archive.records import Attempt, Pairing, Plan, Spend
from evaluators.arena import Trace
from evaluators.race import MOST_TASKS
from meta_agent.curation import kept_calls, training_rows
from meta_agent.population import EDITS
from meta_agent.sampling import worth_sampling
from meta_agent.search import Search

_BATCH = 32
_RETRIES_AT_ONCE = 3
_FEWEST_ROWS = 4
_SHARES = (0.35, 0.75)  # the least and the most of what is left that one round may take
_EPISODE_SHARE = 0.2  # of the whole budget: two rounds teach more than one of twice the size
_LOADING = Spend(seconds=60)  # of libraries and checkpoints
_SETTLED_AFTER = 0.3  # of the search's budget
_TRAINING_OVER_SERVING = 2.6  # the time to train on a call, against the time to serve it


def _harness_has_settled(search: Search) -> bool:
    """Training is dear and fits one harness, so it waits until edits stall or time presses."""
    if "mutate" not in search.operators or search.ledger.progress() >= _SETTLED_AFTER:
        return True
    edits = list(
        islice((a for a in reversed(search.population.attempts) if a.operator in EDITS), 2)
    )
    return len(edits) == 2 and all(attempt.outcome != "improved" for attempt in edits)


def parents(search: Search, parent: Attempt) -> list[Attempt] | None:
    able = search.checkpoints is not None and parent.dev_score
    return [parent] if able and _harness_has_settled(search) else None


def least_cost(search: Search, parent: Attempt) -> Spend:
    batch = min(_BATCH, len(search.arena.train), search.sampling.max_tasks)
    return search.arena.cost(parent.child, search.arena.dev_size + 2 * batch)


def _batches(search: Search, attempt: Attempt, pairing: Pairing) -> Iterator[list[Task]]:
    """The order is stored, since sampling changes what it rests on and a run may be continued."""
    if not (order := search.store.plans.get(attempt.id)):
        random = search.random("sft", attempt.number)
        tasks = worth_sampling(search.arena, pairing, random)[: search.sampling.max_tasks]
        search.store.plans.put(attempt.id, order := Plan(tasks=[task.id for task in tasks]))
    by_id = {task.id: task for task in search.arena.train}
    tasks = [by_id[key] for key in order.tasks]
    return (tasks[start : start + _BATCH] for start in range(0, len(tasks), _BATCH))


def _afterwards(search: Search, pairing: Pairing) -> Spend:
    """The cost of scoring the child, and in the first round of racing a merge and a selection."""
    used, dev = search.population.by_operator, search.arena.dev_size
    races = sum(name in search.operators and not used[name] for name in ("merge", "select"))
    episodes = dev + races * min(dev, MOST_TASKS) * (len(used["sft"]) <= 1)
    return search.arena.cost(pairing, episodes) * 1.2 + _LOADING


def _sample(search: Search, pairing: Pairing, tasks: list[Task]) -> list[Trace]:
    """Each task as the pairing would do it; those that it fails, again with some randomness."""
    traces = search.arena.run_train(pairing, tasks)
    repeats = range(1, search.sampling.retries + 1)
    # Several at a time: they share a cached prompt, and a failure turned right teaches the most.
    for start in range(0, len(repeats), _RETRIES_AT_ONCE):
        solved = {trace.task.id for trace in traces if trace.solved}
        failed = [task for task in tasks if task.id not in solved]
        if start:  # by now, only those that some pairing has solved are worth more tries
            rates = search.arena.train_rates()
            failed = [task for task in failed if rates.get(task.id, (0, 0))[0]]
        now = repeats[start : start + _RETRIES_AT_ONCE]
        episodes = len(failed) * len(now) + _afterwards(search, pairing).episodes
        if not search.ledger.affords(Spend(episodes=episodes)):
            break
        traces += search.arena.run_train(pairing, failed, now, search.sampling.temperature)
    return traces


def _training_cost(search: Search, traces: list[Trace]) -> Spend:
    rows = [row for _, row in training_rows(traces, search.sampling.keep)]
    # First tries only: a retry finds its prompt in the cache.
    first = [c for t in traces if not t.episode.repeat for c in kept_calls(t.episode)]
    serving_s = fmean(call.compute_s for call in first) if first else 0.0
    tokens = sum(len(row.prompt_ids) + len(row.completion_ids) for row in rows)
    one_epoch = Spend(tokens=tokens, seconds=_TRAINING_OVER_SERVING * serving_s * len(rows))
    return one_epoch * search.sft.epochs


def _allowance(search: Search, pairing: Pairing, billed: Spend) -> Caps:
    after = _afterwards(search, pairing)
    allowance = {}
    for unit, left in search.ledger.left().items():
        whole = left + getattr(billed, unit)
        spare = whole - getattr(after, unit)
        allowance[unit] = min(max(spare, _SHARES[0] * whole), _SHARES[1] * whole)
    if "episodes" in allowance:
        cap = _EPISODE_SHARE * search.ledger.caps["episodes"]
        allowance["episodes"] = min(allowance["episodes"], cap)
    return allowance


def _sample_within_budget(search: Search, attempt: Attempt, pairing: Pairing) -> list[Trace]:
    # From the attempt's start and from stored episodes, so a continued run samples the same.
    allowance = _allowance(search, pairing, search.ledger.account_total())
    traces: list[Trace] = []
    for done, tasks in enumerate(_batches(search, attempt, pairing), start=1):
        traces += _sample(search, pairing, tasks)
        cost = sum((trace.episode.cost for trace in traces), _training_cost(search, traces))
        with_more = cost * ((done + 0.8) / done)
        if any(getattr(with_more, unit) > most for unit, most in allowance.items()):
            break
        if not training_rows(traces):
            break
    return traces


def apply(search: Search, attempt: Attempt, recalled: list[Recalled]) -> Attempt:
    (parent,) = search.parents_of(attempt)
    search.on_phase("sft: sampling train")
    traces = _sample_within_budget(search, attempt, parent.child)
    rows = training_rows(traces, search.sampling.keep)
    if len(rows) < _FEWEST_ROWS:
        raise AttemptFailed(
            f"{len(traces)} train episodes gave only {len(rows)} verified replies to train on."
        )
    search.on_phase(f"sft: training on {len(rows)} replies")
    assert search.checkpoints is not None
    checkpoint = search.checkpoints.train(
        parent.child.checkpoint,
        rows,
        search.sft,
        seed=search.seed + attempt.number,
        max_seconds=_allowance(search, parent.child, Spend()).get("seconds"),
    )
    return attempt.changed(
        pairing=parent.child.changed(checkpoint=checkpoint.id),
        hypothesis=f"Training on {len(rows)} of its own verified replies makes them likelier.",
        detail=f"{sum(t.solved for t in traces)} of {len(traces)} sampled episodes were verified.",
    )
