"""Keeps old and new scores from mixing when a run is resumed.

If the user's scorer now gives stored answers different scores, the run is refused. If a release has
corrected a built-in scorer, the stored answers are scored again, and every figure that depends on
them is recomputed. Neither case runs a harness or calls a model.
"""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from functools import cache, partial
from itertools import chain, zip_longest
from pathlib import Path
from random import Random
from statistics import fmean

from archive.database import Database
from archive.episode_log import EpisodeLog
from archive.episodes import Episode, Split, Task
from archive.errors import InputError
from archive.records import Attempt, Pairing
from archive.results import Controls, FollowUps, Setup
from archive.store import Store
from archive.vectors import stored_embeddings
from coevo.run_lock import run_lock
from coevo.run_log import open_log_file
from coevo.running.inputs import Inputs
from coevo.text import one_line
from evaluators.data.examples import ExamplePool
from evaluators.holdout.controls import score_controls
from evaluators.holdout.verdict import Referee
from evaluators.scoring.collapse import Answered, one_answer_share
from evaluators.scoring.regrading import Drift, can_regrade, find_drift, regrade, scoring_code
from evaluators.suite import Suite
from meta_agent.selection.ranking import Ranking

logger = logging.getLogger(__name__)

_MOST_SAMPLED = 1000  # distinct answers of each split
_SPLITS: tuple[Split, ...] = ("test", "dev", "train")


def _sample(suite: Suite, log: EpisodeLog) -> Iterator[tuple[Task, Episode]]:
    """Yield stored answers in random order, alternating between the splits."""
    splits = [log.distinct_answers(split) for split in _SPLITS]
    drawn = [Random(0).sample(ids, min(len(ids), _MOST_SAMPLED)) for ids in splits]
    for key in filter(None, chain(*zip_longest(*drawn))):
        if (episode := log.get(key)) and can_regrade(suite, episode):
            yield log.task(episode.task), episode


def _refusal(run: Path, drift: Drift) -> InputError:
    _, episode, regraded = drift.changed[0]
    now = f"scores {regraded.grade.score:g}" if regraded.grade else "makes it fail"
    return InputError(
        f"{run} cannot be resumed, because the scorer has changed since it started: "
        f"{len(drift.changed)} of {drift.sampled} stored answers now score differently. For "
        f'example, "{one_line(episode.answer, 60)}" in episode {episode.id} scored '
        f"{episode.score:g}, and now {now}. Restore the files and modules that the scorer reads, "
        "or start a new run with another --out."
    )


def _rescore_episodes(suite: Suite, log: EpisodeLog) -> list[Episode]:
    """Store every answer's current grade, and return the episodes whose scores changed."""
    changed, task_of = [], cache(log.task)
    for episode in log.every_episode():
        if not can_regrade(suite, episode):
            continue
        regraded = regrade(suite, task_of(episode.task), episode)
        if regraded.grade is None:
            continue
        updated = episode.changed(**vars(regraded.grade))
        if updated != episode:
            log.add(updated)
            if not regraded.scores(episode.score):
                changed.append(updated)
    return changed


def _dev_scores(log: EpisodeLog, pairing: Pairing) -> dict[str, float]:
    episodes = log.of(pairing, "dev")
    return {episode.task: episode.score for episode in episodes if episode.score is not None}


def _with_new_scores(
    attempt: Attempt, parent: Attempt | None, log: EpisodeLog, dev_size: int
) -> Attempt:
    """Recompute an attempt's dev score, gain and outcome from its rescored episodes."""
    own = _dev_scores(log, attempt.child)
    if attempt.complete:
        attempt = attempt.changed(dev_score=fmean(own.values()))
    if parent is None:
        return attempt
    # A race ran the tasks that were likeliest to differ, so the others are taken to be the same.
    theirs = _dev_scores(log, parent.child)
    gain = sum(own[task] - theirs[task] for task in own.keys() & theirs.keys()) / dev_size
    if attempt.outcome in ("improved", "not_improved", "raced_out") and gain > 0:
        return attempt.changed(dev_gain=gain, outcome="improved")
    outcome = "not_improved" if attempt.outcome == "improved" else attempt.outcome
    return attempt.changed(dev_gain=gain, outcome=outcome)


def _update_attempts(
    store: Store, log: EpisodeLog, suite: Suite, dev: Mapping[str, Task], rescored: set[Pairing]
) -> None:
    for attempt in store.attempts.all():
        if attempt.dev_score is None:
            continue
        parent = store.attempts[attempt.parents[0]] if attempt.parents else None
        if attempt.child in rescored or (parent and parent.child in rescored):
            attempt = _with_new_scores(attempt, parent, log, len(dev))
        if attempt.complete:
            episodes = log.of(attempt.child, "dev")
            scored = (episode for episode in episodes if episode.score is not None)
            answers = [Answered.of(suite, dev[episode.task], episode) for episode in scored]
            attempt = attempt.changed(one_answer_share=one_answer_share(answers))
        store.save(attempt)
    if rescored:
        for key, score in Ranking(store.attempts.all()).scores.items():
            store.save(store.attempts[key].changed(dev_score=min(max(score, 0.0), 1.0)))


def _update(database: Database, setup: Setup, inputs: Inputs) -> None:
    """Rescore the episodes, and then the attempts, controls and verdict that depend on them."""
    store, log, suite, splits = Store(database), EpisodeLog(database), inputs.suite, inputs.splits
    changed = _rescore_episodes(suite, log) if suite.is_built_in else []
    dev = {task.id: task for task in splits.dev}
    rescored = {episode.pairing for episode in changed if episode.split == "dev"}
    _update_attempts(store, log, suite, dev, rescored)
    train = [task for task in splits.train if task.answer]
    pool = ExamplePool(train, stored_embeddings(database, setup.identity["search.embedder"]))

    def controls(old: Controls | None, tasks: Sequence[Task]) -> Controls | None:
        return score_controls(suite, pool, tasks) if old and changed else old

    # The latest verdict is recomputed, which does not count as another opening of the test.
    opening = next(reversed(store.openings.all()), None)
    if opening and opening.result:
        start, winner = (store.attempts[key].child for key in (opening.baseline, opening.winner))
        leaked = inputs.leaked_test(store.harnesses[winner.harness])
        referee = Referee(suite, log, train, splits.test, leaked)
        result = referee.result(
            start,
            winner,
            partial(controls, opening.result.controls),
            short_of_time=opening.short_of_time,
        )
        follow_ups = opening.follow_ups
        if changed and follow_ups:  # Voting and transfer rest on the old scores.
            follow_ups = FollowUps(off_task=follow_ups.off_task)
        store.openings.put(
            str(opening.number), opening.changed(result=result, follow_ups=follow_ups)
        )
    if changed:
        warning = (
            f"This release corrects the scorer, so the stored answers were scored again, and "
            f"{len(changed):,} scores changed."
        )
        logger.warning("%s", warning)
        store.warn(warning)
    dev_controls = controls(setup.dev_controls, splits.dev)
    store.set_setup(setup.changed(scored_by=scoring_code(), dev_controls=dev_controls))


def reconcile_scores(run: Path, inputs: Inputs) -> bool:
    """Make a run's stored scores match the current scorer. Return whether the run was updated."""
    try:
        database = Database(run)
    except InputError:  # There is no run yet, or starting it will say what is wrong.
        return False
    with closing(database):
        store = Store(database)
        setup = store.setup
        if setup is None or not inputs.identity.items() <= setup.identity.items():
            return False  # The engine refuses other data or code, and says which has changed.
        drift = None
        if not inputs.suite.is_built_in:
            # The scorer's source is fingerprinted, but its data files and lazy imports cannot be.
            drift = find_drift(inputs.suite, _sample(inputs.suite, EpisodeLog(database)))
        if drift and store.has_scores:
            raise _refusal(run, drift)
    if not drift and setup.scored_by == scoring_code():
        return False
    with run_lock(run), closing(Database(run, writable=True)) as database, database.transaction():
        open_log_file(run)  # The engine may not start after this, if the run has finished.
        if drift:  # Nothing has been compared yet, so the few scores can be discarded.
            database.start_over()
        else:
            _update(database, setup, inputs)
    return True
