"""Samples the parent on train, and trains a LoRA on its own verified episodes."""

from collections.abc import Iterator
from statistics import fmean

from archive.episodes import Task
from archive.errors import AttemptFailed
from archive.index import Recalled
from archive.records import Attempt, Pairing, Spend
from evaluators.arena import Trace
from meta_agent.curation import kept_calls, training_rows
from meta_agent.search import Search

_BATCH = 32
_FEWEST_ROWS = 4
_SHARE = 0.65  # of the budget that is left; the rest scores the child, merges and re-pairs it
_SETTLED_AFTER = 0.3  # of the search's budget
_TRAINING_OVER_SERVING = 1.8  # the time to train on a call, against the time to serve it


def _harness_has_settled(search: Search) -> bool:
    """Training is dear and fits one harness, so it waits until edits stall or time presses."""
    if "mutate" not in search.operators or search.ledger.progress() >= _SETTLED_AFTER:
        return True
    edits = [a for a in search.store.attempts.all() if a.operator in ("mutate", "crossover")]
    return len(edits) >= 2 and all(attempt.outcome != "improved" for attempt in edits[-2:])


def parents(search: Search, parent: Attempt, archive: list[Attempt]) -> list[Attempt] | None:
    if search.checkpoints is None or not parent.complete or not parent.dev_score:
        return None
    least = search.arena.cost(parent.child, search.arena.dev_size + 2 * _BATCH)
    return [parent] if _harness_has_settled(search) and search.ledger.affords(least) else None


def _batches(search: Search, attempt: Attempt) -> Iterator[list[Task]]:
    """The first round starts with the tasks already diagnosed; later ones draw afresh."""
    tasks = list(search.arena.train)
    if any(a.operator == "sft" and a.id != attempt.id for a in search.store.attempts.all()):
        search.random("sft", attempt.number).shuffle(tasks)
    tasks = tasks[: search.sampling.max_tasks]
    return (tasks[start : start + _BATCH] for start in range(0, len(tasks), _BATCH))


def _sample(search: Search, pairing: Pairing, tasks: list[Task]) -> list[Trace]:
    """Each task as the pairing would do it; those that it fails, again with some randomness."""
    latest = traces = search.arena.run_train(pairing, tasks)
    for repeat in range(1, search.sampling.retries + 1):
        failed = [trace.task for trace in latest if not trace.solved]
        if not search.ledger.affords(Spend(episodes=len(failed) + search.arena.dev_size)):
            break
        latest = search.arena.run_train(pairing, failed, repeat, search.sampling.temperature)
        traces = traces + latest
    return traces


def _training_cost(search: Search, traces: list[Trace]) -> Spend:
    rows = [row for rows in training_rows(traces).values() for row in rows]
    # First tries only: a retry finds its prompt in the cache.
    first = [c for t in traces if not t.episode.repeat for c in kept_calls(t.episode)]
    serving_s = fmean(call.compute_s for call in first) if first else 0.0
    tokens = sum(len(row.prompt_ids) + len(row.completion_ids) for row in rows)
    one_epoch = Spend(tokens=tokens, seconds=_TRAINING_OVER_SERVING * serving_s * len(rows))
    return one_epoch * search.sft.epochs


def _sample_within_budget(search: Search, attempt: Attempt, pairing: Pairing) -> list[Trace]:
    traces: list[Trace] = []
    for done, tasks in enumerate(_batches(search, attempt), start=1):
        traces += _sample(search, pairing, tasks)
        spent = search.ledger.account_total()
        with_one_more = (spent + _training_cost(search, traces)) * ((done + 0.5) / done)
        if any(
            getattr(with_one_more, unit) > _SHARE * (left + getattr(spent, unit))
            for unit, left in search.ledger.left().items()
        ):
            break
    return traces


def apply(search: Search, attempt: Attempt, recalled: list[Recalled]) -> Attempt:
    (parent,) = search.parents_of(attempt)
    traces = _sample_within_budget(search, attempt, parent.child)
    by_episode = training_rows(traces)
    rows = [row for rows in by_episode.values() for row in rows]
    if len(rows) < _FEWEST_ROWS:
        raise AttemptFailed(
            f"{len(traces)} train episodes gave only {len(rows)} verified replies to train on."
        )
    search.on_phase(f"sft: training on {len(rows)} replies")
    assert search.checkpoints is not None
    checkpoint = search.checkpoints.train(
        parent.child.checkpoint, rows, list(by_episode), search.sft, search.seed + attempt.number
    )
    return attempt.changed(
        pairing=parent.child.changed(checkpoint=checkpoint.id),
        hypothesis=f"Training on {len(rows)} of its own verified replies makes them likelier.",
        detail=f"{len(by_episode)} of {len(traces)} sampled train episodes were admitted.",
    )
