"""coevo's training against TRL's plain fp32 LoRA, on the rows that a run trained on."""

import argparse
import os
import tempfile
import time
from pathlib import Path
from statistics import fmean

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

import torch
from datasets import Dataset
from peft import LoraConfig, PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer, set_seed
from trl import SFTConfig, SFTTrainer

from archive.episodes import Sampled
from benchmarks.planted.running import print_row
from coevo.inspection.reader import Reader
from meta_agent.training.credit import targets
from model_ops.checkpoints.hub import fetch_model
from model_ops.jobs import CrossEntropy, SftSettings, Train, Weights
from model_ops.local.logprobs import probe
from model_ops.local.training.labels import labelled
from model_ops.local.training.sft import train
from tests.rig import SMALL_MODEL


def _rows(run: Reader) -> list[Sampled]:
    attempt = next(a for a in run.attempts() if a.operator == "sft" and a.pairing)
    used = set(run.checkpoint(attempt.id).training.episodes)
    episodes = [e for e in run.episodes(attempt.parents[0], "train") if e.id in used]
    return [call.sampled for episode in episodes for call in targets(episode).values()]


def _plain(job: Train) -> None:
    """With the same LoRA, rate and batches, and with TRL's activation checkpointing off."""
    set_seed(job.seed)
    model = AutoModelForCausalLM.from_pretrained(job.parent.model, dtype=torch.float32)
    layers, rank = model.config.num_hidden_layers, job.settings.rank
    lora = LoraConfig(
        r=rank,
        lora_alpha=2 * rank,
        target_modules=[f"{name}_proj" for name in ("q", "k", "v", "o", "gate", "up", "down")],
        layers_to_transform=list(range(layers // 2, layers)),
        task_type="CAUSAL_LM",
    )
    config = SFTConfig(
        output_dir=str(job.out),
        num_train_epochs=1,
        per_device_train_batch_size=job.settings.batch_size,
        learning_rate=job.settings.learning_rate,
        seed=job.seed,
        bf16=False,
        activation_checkpointing=False,
        max_length=None,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    rows, tokenizer = (
        [labelled(row) for row in job.rows],
        AutoTokenizer.from_pretrained(job.parent.model),
    )
    trainer = SFTTrainer(
        model,
        config,
        train_dataset=Dataset.from_list(rows),
        processing_class=tokenizer,
        peft_config=lora,
    )
    trainer.train()
    trainer.model.save_pretrained(job.out)


def _loss(job: Train, trained: bool) -> str:
    model = AutoModelForCausalLM.from_pretrained(job.parent.model, dtype=torch.float32)
    model = PeftModel.from_pretrained(model, job.out).merge_and_unload() if trained else model
    return f"{-fmean(p for row in job.rows for p in probe(model, row).logprobs):.4f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="a run of the demo")
    rows, base = _rows(Reader(parser.parse_args().run)), fetch_model(SMALL_MODEL)
    tokens, table = sum(len(labelled(row)["labels"]) for row in rows), []
    for name, way in (("TRL", _plain), ("coevo", train)):
        with tempfile.TemporaryDirectory() as folder:
            settings, parent = (
                SftSettings(learning_rate=0.002, rehearsal=0),
                Weights(id="base", model=base),
            )
            job = Train(
                loss=CrossEntropy(),
                parent=parent,
                rows=rows,
                settings=settings,
                seed=0,
                max_seconds=None,
                out=Path(folder, "out"),
            )
            start = time.perf_counter()
            way(job)
            seconds, size = (
                time.perf_counter() - start,
                (job.out / "adapter_model.safetensors").stat().st_size,
            )
            table.append(
                [
                    name,
                    f"{seconds:.0f}",
                    f"{tokens / seconds:.0f}",
                    _loss(job, True),
                    f"{size / 1e6:.0f}",
                ]
            )
    print(f"\n{len(rows)} rows, {tokens:,} tokens, and a loss of {_loss(job, False)} before.\n")
    print_row(["trainer", "seconds", "tokens/s", "loss after", "MB"], heading=True)
    for row in table:
        print_row(row)


if __name__ == "__main__":
    main()
