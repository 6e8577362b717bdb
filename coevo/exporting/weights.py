"""Writes the weights that a run trained into its export."""

import contextlib
import json
import os
import shutil
from pathlib import Path

from archive.errors import InputError
from archive.records import Precision
from coevo.exporting.data import ExportData
from model_ops.checkpoints.hub import copy_weights, fetch_model
from model_ops.checkpoints.manager import CHECKPOINT_FOLDER, OWN_WEIGHTS_PRECISION
from model_ops.checkpoints.model_files import folder_id, model_files


def _add_model(model: Path, adapter: Path) -> None:
    """Put the model beside its adapter, since `transformers serve` cannot load an adapter alone.

    The two are not folded together, because in bf16 that rounds much of what was learned away.
    """
    for path in model_files(model):
        target = adapter / path.name
        if path.suffix == ".safetensors" and path.stat().st_dev == adapter.stat().st_dev:
            with contextlib.suppress(PermissionError, FileExistsError):
                os.link(path.resolve(), target)
        if not target.exists():
            shutil.copyfile(path, target)


def _base_model(data: ExportData, base: str, revision: str | None) -> Path | None:
    """Return the base model's folder, or None if those weights cannot be had here any more."""
    with contextlib.suppress(InputError):
        if folder_id(folder := fetch_model(base, revision)) == data.full_weights.id:
            return folder
    return None


def scored_precision(data: ExportData) -> Precision | None:
    """Return the precision in which the run served these weights."""
    return OWN_WEIGHTS_PRECISION if data.full_weights.parents else data.setup.precision


def write_weights(data: ExportData, folder: Path, base: str, revision: str | None) -> None:
    """Copy the weights that the run made."""
    is_adapter, has_own_model = bool(data.checkpoint.applies_to), bool(data.full_weights.parents)
    parts = {}
    if is_adapter:
        parts["adapter"] = data.checkpoint
    if has_own_model:
        parts["model"] = data.full_weights
    for name, part in parts.items():
        source = data.run_folder / CHECKPOINT_FOLDER / part.id
        if folder_id(source) != part.id:
            remedy = "Resume the run to make it again" if part.droppable else "Restore it"
            raise InputError(f"The checkpoint {source} is missing or changed. {remedy}.")
        copy_weights(source, folder / name)
    if is_adapter:  # Name its base model, so that PEFT can load the adapter without help.
        file = folder / "adapter" / "adapter_config.json"
        applies_to = {
            "base_model_name_or_path": "model" if has_own_model else base,
            "revision": None if has_own_model else revision,
        }
        file.write_text(json.dumps(json.loads(file.read_text()) | applies_to, indent=2))
        model = folder / "model" if has_own_model else _base_model(data, base, revision)
        if model:
            _add_model(model, folder / "adapter")
