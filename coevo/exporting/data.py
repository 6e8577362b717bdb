"""Gathers everything that an export is written from."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from archive.episodes import Episode, Task
from archive.records import Attempt, Checkpoint, Harness
from archive.results import Example, Setup
from archive.store import ancestry, by_id
from archive.vectors import Vectors, stored_embeddings
from coevo.inspection.reader import Reader
from coevo.reporting.fields import Report


@dataclass(frozen=True)
class ExportData:
    """This holds one pairing, and the parts of its run that the exported agent needs."""

    run_folder: Path
    setup: Setup
    harness: Harness
    checkpoint: Checkpoint
    full_weights: Checkpoint  # the checkpoint that an adapter applies to, or else `checkpoint`
    lineage: list[Attempt]  # the pairing's attempt and its ancestors, oldest first
    train: list[Task]  # without those that the flywheel made
    dev_episodes: list[tuple[Task, Episode]]
    examples: list[Example]  # the pool that the harness retrieves from
    example_vectors: Vectors | None  # None if the pool is empty
    report: str  # as it goes in the README


def read_export_data(run: Reader, report_text: Callable[[Report], str]) -> ExportData:
    """Read the best pairing. It is chosen once, since a running campaign may find a better one."""
    setup, best = run.setup, run.attempt("best")
    checkpoint = run.checkpoint(best.id)
    train = [task for task in run.log.tasks("train") if not task.made_by]
    examples = setup.example_pool
    if examples is None:
        examples = [
            Example(prompt=task.prompt, answer=task.answer) for task in train if task.answer
        ]
    embed = stored_embeddings(run.database, setup.identity["search.embedder"])
    return ExportData(
        run_folder=run.path,
        setup=setup,
        harness=run.harness(best.id),
        checkpoint=checkpoint,
        full_weights=run.store.checkpoints[checkpoint.applies_to or checkpoint.id],
        lineage=ancestry(by_id(run.attempts()), best),
        train=train,
        dev_episodes=[(run.task(episode), episode) for episode in run.episodes(best.id, "dev")],
        examples=examples,
        example_vectors=embed([example.prompt for example in examples]) if examples else None,
        report=report_text(run.report()),
    )
