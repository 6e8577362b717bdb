"""Merges checkpoints with mergekit."""

import shutil
from pathlib import Path
from typing import Any

from mergekit.config import MergeConfiguration
from mergekit.io.tasks import LoaderCache
from mergekit.merge import run_merge
from mergekit.options import MergeOptions
from transformers import AutoTokenizer

from archive.records import MergeRecipe
from model_ops.jobs import Done, Merge, Weights
from model_ops.local.loading import best_device
from model_ops.local.lora import fold


def _full_weights(weights: Weights, scratch: Path) -> Path:
    """Fold the adapter in here, in fp32: mergekit would cache its own folding by path."""
    if weights.adapter is None:
        return weights.model
    folded = scratch / weights.id
    return folded if folded.exists() else fold(weights.model, weights.adapter, folded)


def _reference(folder: Path) -> dict[str, Any]:
    # This is the long form, because mergekit reads "+" and "@" in a plain string as syntax.
    return {"model": {"path": str(folder)}}


def _configuration(recipe: MergeRecipe, parents: list[Path], base: Path) -> dict[str, Any]:
    models = [
        {"model": _reference(parent), "parameters": {"weight": weight}}
        for parent, weight in zip(parents, recipe.weights, strict=True)
    ]
    config: dict[str, Any] = {"merge_method": recipe.method, "models": models, "dtype": "float32"}
    if recipe.method == "slerp":
        return config | {
            "models": [{"model": _reference(parent)} for parent in parents],
            "base_model": _reference(parents[0]),
            "parameters": {"t": recipe.weights[1]},
        }
    if recipe.method in ("ties", "dare_ties"):
        return config | {"base_model": _reference(base), "parameters": {"density": recipe.density}}
    return config


def merge(job: Merge) -> Done:
    parents = [_full_weights(parent, job.out.parent) for parent in job.parents]
    base = _full_weights(job.base, job.out.parent)
    config = MergeConfiguration.model_validate(_configuration(job.recipe, parents, base))
    options = MergeOptions(
        random_seed=job.recipe.seed,
        cuda=best_device().type == "cuda",
        copy_tokenizer=False,  # mergekit only logs a failed copy
        write_model_card=False,
        quiet=True,
    )
    try:
        run_merge(config, str(job.out), options)
    finally:
        # This singleton holds open files that are about to be removed.
        LoaderCache().loaders.clear()
    AutoTokenizer.from_pretrained(job.base.model).save_pretrained(job.out)
    if (generation := job.base.model / "generation_config.json").exists():
        shutil.copyfile(generation, job.out / generation.name)
    return Done()
