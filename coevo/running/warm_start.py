"""Starts a campaign from another run's archive, if that run has not seen this one's test."""

import logging
import shutil
from collections.abc import Collection, Iterable
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from archive.database import Database
from archive.episode_log import EpisodeLog
from archive.episodes import Split, Task
from archive.errors import InputError
from archive.index import design_of
from archive.records import Attempt, Checkpoint, Design, Harness, Note, Pairing, content_id
from archive.results import Provenance
from archive.store import Store, leader
from evaluators.data.near_duplicates.grouping import NearDuplicates, stock_prompts
from evaluators.data.overlap import seen_keys
from evaluators.data.splits import Splits
from evaluators.sandbox import mounts
from harness_gen.checks.pasting import quotes_any
from harness_gen.checks.secrets import without_secrets
from model_ops.checkpoints.hub import copy_weights
from model_ops.checkpoints.manager import CHECKPOINT_FOLDER, SCRATCH
from model_ops.checkpoints.model_files import folder_id

logger = logging.getLogger(__name__)

PAIRINGS = 3  # how many of the earlier run's best pairings become seeds


@dataclass(frozen=True)
class EarlierRun:
    """Holds what a warm start takes from the run that search.start_from names."""

    path: Path
    seen: Provenance  # the tasks seen by it, and by the runs that it started from
    best: list[Attempt]
    harnesses: dict[str, Harness]
    checkpoints: dict[str, Checkpoint]
    designs: list[Design]
    notes: list[Note]
    identity: dict[str, str]
    trained_on_dev: Collection[str] = ()  # the ids of this campaign's dev tasks that it trained on


def _among(tasks: list[Task], known: Iterable[str], stock: Collection[str]) -> set[str]:
    """Return the ids of the tasks whose text or group is known.

    A stock prompt, which many tasks share, is matched by its group alone.
    """
    seen = set(known)
    return {
        task.id
        for task in tasks
        if seen & ({task.group} if task.text in stock else seen_keys([task]))
    }


def _stock(splits: Splits) -> set[str]:
    return stock_prompts([task.text for tasks in splits.by_name.values() for task in tasks])


def _stored_tasks(runs: Iterable[str], split: Split) -> list[Task]:
    """Return that split's tasks from each run that still exists. The others left only hashes."""
    tasks: list[Task] = []
    for run in runs:
        with suppress(InputError), closing(Database(Path(run))) as database:
            tasks += EpisodeLog(database).tasks(split)
    return tasks


def _seen_as_near_duplicates(earlier_run: EarlierRun, splits: Splits) -> dict[str, set[str]]:
    """Return the ids of the tasks with a near-duplicate in the earlier run's train, and in its dev.

    Tasks that both runs have were compared when the splits were drawn. A second look, with other
    word counts, might find more, and refuse a run on the very same data.
    """
    seen: dict[str, set[str]] = {"train": set(), "dev": set()}
    if splits.fingerprints.items() <= earlier_run.identity.items():
        return seen
    own = [task for tasks in splits.by_name.values() for task in tasks]
    ids = {task.id for task in own}
    names: tuple[Split, ...] = ("train", "dev")
    theirs = [
        (name, task)
        for name in names
        for task in _stored_tasks(earlier_run.seen.runs, name)
        if task.id not in ids
    ]
    if not theirs:
        return seen
    for family in NearDuplicates([*own, *(task for _, task in theirs)]).families:
        members = {own[index].id for index in family if index < len(own)}
        for name in {theirs[index - len(own)][0] for index in family if index >= len(own)}:
            seen[name] |= members
    return seen


def _joined(first: Provenance, second: Provenance) -> Provenance:
    return Provenance(**{name: sorted({*seen, *getattr(second, name)}) for name, seen in first})


def _read(path: Path) -> EarlierRun:
    with closing(Database(path)) as database:
        store, log = Store(database), EpisodeLog(database)
        own = Provenance(
            runs=[str(path)],
            trained_on=list(seen_keys(log.tasks("train"))),
            selected_with=list(seen_keys(log.tasks("dev"))),
            tested_on=list(seen_keys(log.tasks("test"))),  # stored only once it has been opened
        )
        ended = [attempt for attempt in store.attempts.all() if attempt.outcome != "unfinished"]
        winner, contenders = leader(ended), (attempt for attempt in ended if attempt.contends)
        best = sorted(
            contenders, key=lambda a: (a != winner, bool(a.passed_over), -(a.dev_score or 0))
        )
        return EarlierRun(
            path=path,
            seen=_joined(own, store.provenance),
            best=best[:PAIRINGS],
            harnesses={a.child.harness: store.harnesses[a.child.harness] for a in best[:PAIRINGS]},
            checkpoints={checkpoint.id: checkpoint for checkpoint in store.checkpoints.all()},
            designs=[*store.inherited_designs.all(), *(design_of(store, a) for a in ended)],
            notes=store.notes.all(),
            identity=store.setup.identity if store.setup else {},
        )


def _has_inherited(run: Path, path: Path) -> bool:
    try:
        with closing(Database(run)) as database:
            return str(path) in Store(database).provenance.runs
    except InputError:  # the run has not begun
        return False


def _check_mounted_files(earlier_run: EarlierRun) -> None:
    manifests = (mounts.manifest_in(harness.files) for harness in earlier_run.harnesses.values())
    for name in {manifest.folder for manifest in manifests if manifest}:
        folder = earlier_run.path / mounts.MOUNTS_FOLDER / name
        if mounts.files_id(mounts.files_in(folder)) != name:
            raise InputError(f"search.start_from: {folder} is missing, or its files have changed.")


def read_earlier_run(path: Path, run: Path, splits: Splits) -> EarlierRun | None:
    """Read the run to start from, and refuse it if it has seen this campaign's test.

    Return None if it has been read before, so that a resumed run does not depend on it any more.
    """
    if _has_inherited(run, path):
        return None
    if path == run.resolve():
        raise InputError(f"search.start_from is {run} itself. Remove it to resume that run.")
    earlier_run = _read(path)
    if not earlier_run.best:
        raise InputError(f"search.start_from: {path} has no pairing scored on dev yet.")
    _check_mounted_files(earlier_run)
    near, stock = _seen_as_near_duplicates(earlier_run, splits), _stock(splits)
    counted = {task.id for task in splits.test} - splits.leaked_test
    trained = _among(splits.test, earlier_run.seen.trained_on, stock) | (near["train"] & counted)
    selected = _among(splits.test, earlier_run.seen.selected_with, stock) | (near["dev"] & counted)
    if trained or selected:
        raise InputError(
            f"search.start_from: {path} has seen this campaign's test. Of its {len(splits.test)} "
            f"tasks, {len(trained)} were in that run's train and {len(selected)} in its dev, "
            "counting near-duplicates and the runs that it started from. Use the same data, seed "
            "and split sizes as it did, or give suite.test a file of new tasks."
        )
    copied = near["train"] & {task.id for task in splits.dev}
    return replace(
        earlier_run, trained_on_dev=_among(splits.dev, earlier_run.seen.trained_on, stock) | copied
    )


def opened_elsewhere(store: Store, test: list[Task]) -> bool:
    """Return whether a run that this one started from was tested on any of these tasks."""
    stock = stock_prompts([task.text for task in test])
    return bool(_among(test, store.provenance.tested_on, stock))


def _copy_files(earlier_run: EarlierRun, key: str, run: Path) -> None:
    source, target = (folder / CHECKPOINT_FOLDER / key for folder in (earlier_run.path, run))
    if folder_id(source) != key:
        raise InputError(f"search.start_from: {source} is missing, or its files have changed.")
    if not target.exists():
        partial_copy = target.with_name(SCRATCH)
        shutil.rmtree(partial_copy, ignore_errors=True)
        copy_weights(source, partial_copy).rename(target)


def _adopt_checkpoint(earlier_run: EarlierRun, key: str, store: Store, run: Path) -> None:
    """Copy a checkpoint with its ancestors' records and adapters, so that merges can be redone."""
    family, full = [key], earlier_run.checkpoints[key].applies_to or key
    for member in family:
        family += [
            parent for parent in earlier_run.checkpoints[member].parents if parent not in family
        ]
    for member in reversed(family):
        checkpoint = earlier_run.checkpoints[member]
        is_on_disk = member == full and (earlier_run.path / CHECKPOINT_FOLDER / member).exists()
        if checkpoint.parents and (is_on_disk or not checkpoint.droppable):
            _copy_files(earlier_run, member, run)
        if store.checkpoints.get(member) is None:
            store.checkpoints.put(member, checkpoint)


def _adopt_designs(earlier_run: EarlierRun, store: Store) -> None:
    """Copy what the earlier run tried, for briefs to recall. Ids recur, so each gets a prefix."""
    prefix = content_id(str(earlier_run.path))[:4]
    names = {design.attempt.id: f"{prefix}-{design.attempt.id}" for design in earlier_run.designs}
    for design in earlier_run.designs:
        attempt = design.attempt.changed(
            id=names[design.attempt.id], resembles=None, requested_by=None
        )
        store.inherited_designs.put(attempt.id, design.changed(attempt=attempt))
    for note in earlier_run.notes:
        if name := names.get(note.attempt):
            store.notes.put(f"{name}/{note.kind}", note.changed(attempt=name))


def _without_dev_text(earlier_run: EarlierRun, dev: list[Task]) -> EarlierRun:
    """Drop whatever quotes a dev task, because proposers are shown what is inherited."""
    texts = {
        key: " ".join(harness.files.values()) for key, harness in earlier_run.harnesses.items()
    }
    return replace(
        earlier_run,
        best=[a for a in earlier_run.best if not quotes_any(texts[a.child.harness], dev)],
        designs=[d for d in earlier_run.designs if not quotes_any(d.model_dump_json(), dev)],
    )


def inherit(earlier_run: EarlierRun, store: Store, run: Path, base: str, splits: Splits) -> None:
    """Add the earlier run's best pairings as seeds, with its designs and its provenance."""
    same_model = base in earlier_run.checkpoints
    if not same_model and any(
        earlier_run.checkpoints[a.child.checkpoint].parents for a in earlier_run.best
    ):
        store.warn(
            f"{earlier_run.path} had another policy model, so only its harnesses were taken."
        )
    if count := len(earlier_run.trained_on_dev):
        store.warn(
            f"{count} dev tasks were in the train of {earlier_run.path}, so dev overrates what "
            "came from there. Anything that quotes one was left out. The test is unaffected."
        )
        earlier_run = _without_dev_text(earlier_run, splits.dev)
    for attempt in earlier_run.best:
        checkpoint = attempt.child.checkpoint if same_model else base
        if same_model:
            _adopt_checkpoint(earlier_run, checkpoint, store, run)
        harness = store.add_harness(without_secrets(earlier_run.harnesses[attempt.child.harness]))
        pairing = Pairing(harness=harness, checkpoint=checkpoint)
        if all(known.pairing != pairing for known in store.attempts.all()):
            name = f"Attempt {attempt.id} of {earlier_run.path.name}"
            store.next_attempt(operator="seed", pairing=pairing, hypothesis=name, origin=attempt.id)
            logger.info("Warm start: attempt %s of %s is a seed.", attempt.id, earlier_run.path)
    _adopt_designs(earlier_run, store)
    store.set_provenance(_joined(store.provenance, earlier_run.seen))
