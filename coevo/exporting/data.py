"""Gathers everything that an export is written from."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from archive.episodes import Episode, Task
from archive.errors import InputError
from archive.records import Attempt, Checkpoint, Harness
from archive.results import Example, Setup
from archive.store import ancestry, by_id, leader
from archive.vectors import Vectors, stored_embeddings
from coevo.inspection.reader import Reader
from coevo.reporting.fields import Report


@dataclass(frozen=True)
class ExportData:
    """This holds one pairing, and the parts of its run that the exported agent needs."""

    run_folder: Path
    setup: Setup
    attempt: Attempt
    is_best: bool
    harness: Harness
    seed: Attempt  # the end of its line of first parents
    seed_harness: Harness
    checkpoint: Checkpoint
    full_weights: Checkpoint  # the checkpoint that an adapter applies to, or else `checkpoint`
    lineage: list[Attempt]  # the pairing's attempt and its ancestors, oldest first
    train: list[Task]  # without those that the flywheel made
    dev_episodes: list[tuple[Task, Episode]]
    examples: list[Example]  # the pool that the harness retrieves from, if it does
    example_vectors: Vectors | None  # None if the pool is empty
    report: str  # as it goes in the README


def _looks_up_examples(harness: Harness, episodes: list[Episode]) -> bool:
    """Go by the source too, since a harness may look up examples only for some requests."""
    sources = (text for name, text in harness.files.items() if name.endswith(".py"))
    in_source = any(re.search(r"\.examples\b", text) for text in sources)
    return in_source or any(step.kind == "examples" for one in episodes for step in one.steps)


def read_export_data(run: Reader, name: str, report_text: Callable[[Report], str]) -> ExportData:
    """Read an attempt's pairing. Its name is resolved once, since the best may change meanwhile."""
    setup, attempt = run.setup, run.attempt(name)
    checkpoint = run.checkpoint(attempt.id)
    if not attempt.dev_n:
        raise InputError(
            f"Attempt {attempt.id} has no dev score, so it is not exported. See `coevo ls`."
        )
    attempts = run.attempts()
    best, known, seed = leader(attempts), by_id(attempts), attempt
    while seed.parents:
        seed = known[seed.parents[0]]
    train = [task for task in run.log.tasks("train") if not task.made_by]
    harness, episodes = run.harness(attempt.id), run.episodes(attempt.id, "dev")
    examples = setup.example_pool if _looks_up_examples(harness, episodes) else []
    if examples is None:
        examples = [
            Example(prompt=task.prompt, answer=task.answer) for task in train if task.answer
        ]
    embed = stored_embeddings(run.database, setup.identity["search.embedder"])
    return ExportData(
        run_folder=run.path,
        setup=setup,
        attempt=attempt,
        is_best=name == "best" or (best is not None and best.pairing == attempt.pairing),
        harness=harness,
        seed=seed,
        seed_harness=run.harness(seed.id),
        checkpoint=checkpoint,
        full_weights=run.store.checkpoints[checkpoint.applies_to or checkpoint.id],
        lineage=ancestry(known, attempt),
        train=train,
        dev_episodes=[(run.task(one), one) for one in episodes],
        examples=examples,
        example_vectors=embed([example.prompt for example in examples]) if examples else None,
        report=report_text(run.report()),
    )
