"""Trains a LoRA or all the weights with TRL, on tokens exactly as they were served and sampled."""

import math
import time
from random import Random
from typing import Any

import torch
from datasets import Dataset
from torch.nn.functional import cross_entropy
from torch.optim.lr_scheduler import LambdaLR
from torch.utils.data import SequentialSampler
from transformers import AutoTokenizer
from trl import SFTConfig, SFTTrainer

from archive.episodes import Sampled
from model_ops.jobs import Train, Trained
from model_ops.local.training.labels import labelled, labelled_logits, parts_of
from model_ops.local.training.rehearsal import AdapterPenalty, Rehearsal
from model_ops.local.training.trainable import Deadline, arguments, finish, trainable

_WARM_UP_STEPS = 5


class _Trainer(SFTTrainer):
    deadline: Deadline
    rehearsal: Rehearsal
    rehearsals_per_step: float
    penalty: AdapterPenalty | None = None
    computed_tokens = 0

    def _get_train_sampler(self, *_: Any) -> Any:
        return SequentialSampler(self.train_dataset)

    def create_scheduler(self, num_training_steps: int, optimizer: Any = None) -> Any:
        """Decay the rate linearly, to zero at the last step or the deadline, whichever is first."""
        warm_up = min(_WARM_UP_STEPS, 1 + num_training_steps // 10)

        def share(step: int) -> float:
            done = max(step / num_training_steps, self.deadline.share_used() if step else 0.0)
            return min((step + 1) / warm_up, 1.0) * max(1 - done, 0.0)

        self.lr_scheduler = LambdaLR(optimizer or self.optimizer, share)
        return self.lr_scheduler

    def compute_loss(self, model: Any, inputs: dict[str, Any], *_: Any, **__: Any) -> torch.Tensor:
        self.computed_tokens += sum(part["input_ids"].numel() for part in inputs["parts"])
        outputs = [labelled_logits(model, **part) for part in inputs["parts"]]
        summed = sum(cross_entropy(logits, labels, reduction="sum") for logits, labels in outputs)
        loss = summed / sum(len(labels) for _, labels in outputs)
        drift = self.penalty.loss() if self.penalty else torch.zeros(())
        if self.rehearsal.used < int((self.state.global_step + 1) * self.rehearsals_per_step):
            drift = drift + self.rehearsal.next_loss()
        return loss + drift - drift.detach()  # The loss that is reported stays the rows' own.


def _every_epoch(job: Train) -> list[Sampled]:
    """The first epoch keeps the job's order, so that a deadline leaves out only its last rows."""
    random, rows = Random(job.seed), list(job.rows)
    for _ in range(1, job.settings.epochs or 1):
        rows += random.sample(job.rows, len(job.rows))
    return rows


def train(job: Train) -> Trained:
    deadline, model, rows = Deadline(job.max_seconds), trainable(job), _every_epoch(job)
    config = SFTConfig(
        **arguments(job, model),
        per_device_train_batch_size=job.settings.batch_size,
        max_length=None,
        dataset_kwargs={"skip_prepare_dataset": True},
    )
    config._n_gpu = min(config.n_gpu, 1)  # a flat row cannot be scattered over several GPUs
    trainer = _Trainer(
        model=model,
        args=config,
        train_dataset=Dataset.from_list([labelled(row) for row in rows]),
        data_collator=lambda batch: {"parts": parts_of(model, batch)},
        processing_class=AutoTokenizer.from_pretrained(job.parent.model),
        callbacks=[deadline],
    )
    share, size = job.settings.rehearsal, job.settings.batch_size
    count = math.ceil(share * (len(rows) + size))
    trainer.rehearsal = Rehearsal(model, trainer.processing_class, count, job.seed)
    trainer.rehearsals_per_step = share * size
    if share and not job.settings.full:
        trainer.penalty = AdapterPenalty(model, trainer.processing_class)
    trainer.deadline, started = deadline, time.monotonic()
    trainer.train()
    seconds_per_token = (time.monotonic() - started) / trainer.computed_tokens
    trained = finish(trainer, job, rows[: trainer.state.global_step * job.settings.batch_size])
    return trained.changed(seconds_per_token=seconds_per_token)
