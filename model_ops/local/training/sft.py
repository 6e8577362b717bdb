"""Trains a LoRA or all the weights with TRL, on tokens exactly as they were served and sampled."""

from typing import Any

import torch
from datasets import Dataset
from torch.nn.functional import cross_entropy
from transformers import AutoTokenizer
from trl import SFTConfig, SFTTrainer

from model_ops.jobs import Train, Trained
from model_ops.local.training.labels import labelled, labelled_logits, parts_of
from model_ops.local.training.trainable import Deadline, arguments, finish, trainable


class _Collator:
    def __init__(self, model: Any) -> None:
        self._model = model
        self.tokens = 0

    def __call__(self, rows: list[dict[str, list[int]]]) -> dict[str, Any]:
        self.tokens += sum(len(row["input_ids"]) for row in rows)
        return {"parts": parts_of(self._model, rows)}


class _Trainer(SFTTrainer):
    def compute_loss(self, model: Any, inputs: dict[str, Any], *_: Any, **__: Any) -> torch.Tensor:
        outputs = [labelled_logits(model, **part) for part in inputs["parts"]]
        summed = sum(cross_entropy(logits, labels, reduction="sum") for logits, labels in outputs)
        return summed / sum(len(labels) for _, labels in outputs)


def train(job: Train) -> Trained:
    deadline, model = Deadline(job.max_seconds), trainable(job)
    config = SFTConfig(
        **arguments(job, model),
        lr_scheduler_type="linear",
        per_device_train_batch_size=job.settings.batch_size,
        max_length=None,
        dataset_kwargs={"skip_prepare_dataset": True},
    )
    config._n_gpu = min(config.n_gpu, 1)  # a flat row cannot be scattered over several GPUs
    collator = _Collator(model)
    trainer = _Trainer(
        model=model,
        args=config,
        train_dataset=Dataset.from_list([labelled(row) for row in job.rows]),
        data_collator=collator,
        processing_class=AutoTokenizer.from_pretrained(job.parent.model),
        callbacks=[deadline],
    )
    trainer.train()
    return finish(trainer, job, collator.tokens)
