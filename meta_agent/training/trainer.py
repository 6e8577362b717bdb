"""Records what a training batch was made from, and has a checkpoint trained on it."""

import logging
from collections.abc import Callable
from dataclasses import dataclass

from archive.records import Attempt, Pairing
from archive.store import Store
from archive.training_data import Intake
from meta_agent.training.objectives import TrainingBatch
from model_ops.checkpoints.manager import Checkpoints
from model_ops.jobs import SftSettings

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Trainer:
    store: Store
    checkpoints: Checkpoints
    seed: int
    on_phase: Callable[[str], None]
    on_step: Callable[[str], None]

    def record(self, key: str, attempt: Attempt, batch: TrainingBatch) -> None:
        """Store the decision on each rollout, for the report."""
        self.store.intakes.put(key, Intake(attempt=attempt.id, admissions=batch.admissions))

    def train(
        self,
        attempt: Attempt,
        pairing: Pairing,
        batch: TrainingBatch,
        settings: SftSettings,
        max_seconds: float | None,
    ) -> Pairing:
        """Return the pairing with its checkpoint trained on the batch."""
        self.on_phase(f"{attempt.operator}: training on {len(batch.rows):,} rows")
        logger.info("Attempt %s trains on %d rows.", attempt.id, len(batch.rows))
        checkpoint = self.checkpoints.train(
            pairing.checkpoint,
            batch.rows,
            batch.loss,
            settings,
            seed=self.seed + attempt.number,
            max_seconds=max_seconds,
        )
        return pairing.changed(checkpoint=checkpoint.id)
