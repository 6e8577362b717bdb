"""Runs TRL's GRPO update on rollouts that were sampled and scored outside the trainer.

TRL's own loop generates and rewards single completions. An episode is many calls, made through a
harness, so the rows come here with their advantages, and TRL supplies the clipped loss and steps.
"""

from statistics import fmean
from typing import Any

import torch
from datasets import Dataset
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader
from transformers import AutoTokenizer
from trl import GRPOConfig, GRPOTrainer

from archive.episodes import Sampled
from model_ops.jobs import PolicyGradient, Train, Trained
from model_ops.local.training.labels import labelled, labelled_logits, parts_of
from model_ops.local.training.trainable import Deadline, arguments, finish, trainable

_RATE_SHARE = 0.1  # the learning rate, as a share of SFT's
_BATCHES_IN_AN_UPDATE = 4


def _logprobs(model: Any, rows: list[Sampled]) -> tuple[torch.Tensor, torch.Tensor]:
    """Return each completion token's log-probability and entropy, padded on the right."""
    outputs = [labelled_logits(model, **part) for part in parts_of(model, [*map(labelled, rows)])]
    logits, tokens = (torch.cat(side) for side in zip(*outputs, strict=True))
    all_logprobs, lengths = logits.log_softmax(-1), [len(row.completion_ids) for row in rows]
    chosen = all_logprobs.gather(1, tokens[:, None])[:, 0]
    entropy = -(all_logprobs.detach().exp() * all_logprobs.detach()).sum(-1)
    return pad_sequence(chosen.split(lengths), True), pad_sequence(entropy.split(lengths), True)


def _batch(model: Any, rows: list[Sampled], advantages: list[float]) -> dict[str, torch.Tensor]:
    batch = {"advantages": torch.tensor(advantages)}
    for part, side in (("prompt", "left"), ("completion", "right")):
        ids = [torch.tensor(getattr(row, f"{part}_ids")) for row in rows]
        batch[f"{part}_ids"] = pad_sequence(ids, True, padding_side=side)
        batch[f"{part}_mask"] = pad_sequence([*map(torch.ones_like, ids)], True, padding_side=side)
    with torch.no_grad():
        return batch | {"old_per_token_logps": _logprobs(model, rows)[0].cpu()}


class _Trainer(GRPOTrainer):
    batches: list[dict[str, torch.Tensor]]

    def get_train_dataloader(self) -> Any:
        # Rows stay in order, so that a task's rollouts are compared in the same update.
        return DataLoader(self.batches, batch_size=None)

    def _prepare_inputs(self, batch: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        return {name: tensor.to(self.model.device) for name, tensor in batch.items()}

    def _get_per_token_logps_and_entropies(
        self, model: Any, ids: torch.Tensor, mask: torch.Tensor, length: int, **_: Any
    ) -> tuple[torch.Tensor, torch.Tensor, None]:
        rows = [
            Sampled(
                prompt_ids=row[:-length][real[:-length]].tolist(),
                completion_ids=row[-length:][real[-length:]].tolist(),
            )
            for row, real in zip(ids, mask.bool(), strict=True)
        ]
        return *_logprobs(model, rows), None


def _unused_reward(**_: Any) -> list[float]:
    raise AssertionError("the rows come with their advantages")


def train(job: Train) -> Trained:
    assert isinstance(job.loss, PolicyGradient)
    deadline, model, size = Deadline(job.max_seconds), trainable(job), job.settings.batch_size
    config = GRPOConfig(
        **arguments(job, model, _RATE_SHARE),
        lr_scheduler_type="constant",
        per_device_train_batch_size=1,  # of the batches below
        gradient_accumulation_steps=_BATCHES_IN_AN_UPDATE,
        # Nothing is generated, but TRL needs this to divide the batch.
        num_generations=_BATCHES_IN_AN_UPDATE,
        beta=0.0,
        # This has a constant divisor. Dividing by a reply's length would penalise long failures
        # less.
        loss_type="dr_grpo",
        max_completion_length=round(fmean(len(row.completion_ids) for row in job.rows)),
    )
    config._n_gpu = min(config.n_gpu, 1)  # a flat row cannot be scattered over several GPUs
    trainer = _Trainer(
        model=model,
        args=config,
        reward_funcs=_unused_reward,
        train_dataset=Dataset.from_dict({"prompt": [""] * len(job.rows)}),
        processing_class=AutoTokenizer.from_pretrained(job.parent.model),
        callbacks=[deadline],
    )
    starts = range(0, len(job.rows), size)
    trainer.batches = [
        _batch(
            model.eval(), job.rows[start : start + size], job.loss.advantages[start : start + size]
        )
        for start in starts
    ]
    trainer.train()
    used = job.rows[: trainer.state.global_step * _BATCHES_IN_AN_UPDATE * size]
    return finish(trainer, job, used)
