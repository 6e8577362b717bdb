"""Writes a pairing to a folder from which it runs without coevo."""

import json
import shutil
import tempfile
from pathlib import Path

import numpy as np

from archive.errors import InputError
from archive.results import Setup
from coevo.exporting.card import card
from coevo.exporting.data import ExportData
from coevo.exporting.runtime_files import requirements, write_runtime
from coevo.settings.stored import relocated
from coevo.trust.records import started_by_user
from evaluators.episodes.broker import Limits
from harness_gen.checks.secrets import REMOVED, without_secrets
from harness_gen.files import write_harness
from model_ops.checkpoints.hub import copy_weights, recorded_revisions
from model_ops.checkpoints.manager import CHECKPOINT_FOLDER
from model_ops.checkpoints.model_files import folder_id

_RUN_PY = """import os
import sys
from pathlib import Path

from runtime.command_line import main

if os.environ.get("PYTHONHASHSEED") != "0":  # as in the campaign, so that sets keep their order
    os.execve(sys.executable, sys.orig_argv, os.environ | {"PYTHONHASHSEED": "0"})
main(Path(__file__).resolve().parent)
"""
_POOLING = "1_Pooling/config.json"
_MOST_RECORDED = 100  # dev answers, for `run.py --verify`


def _write_weights(data: ExportData, folder: Path, base: str, revision: str | None) -> None:
    """Copy the weights that the run made. The base model is only named."""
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


def _recorded_answers(data: ExportData) -> str:
    """Return dev tasks with the pairing's answers, as JSON Lines for `run.py --verify`."""
    campaign = data.setup.campaign
    # An export has neither a simulator nor a tool server, so it cannot repeat their episodes.
    only_programmatic = campaign.get("simulator") or campaign.get("mcp")
    rows = [
        task.model_dump(include={"prompt", "later_turns", "inputs", "private"})
        | {"answer": episode.answer}
        for task, episode in data.dev_episodes
        if episode.outcome == "answered"
        and (episode.environment == "programmatic" or not only_programmatic)
    ]
    return "".join(json.dumps(row) + "\n" for row in rows[:_MOST_RECORDED])


def _write_examples(data: ExportData, folder: Path) -> None:
    lines = "".join(example.model_dump_json() + "\n" for example in data.examples)
    (folder / "examples.jsonl").write_text(lines, encoding="utf-8")
    if data.example_vectors is not None:
        np.save(folder / "examples.npy", data.example_vectors)


def _copy_embedder(source: Path, setup: Setup, target: Path) -> None:
    """Copy an embedder that is a local folder. One from the hub is named by its commit instead."""
    if folder_id(source) != setup.identity["search.embedder"]:
        raise InputError(
            f"The embedder {source} is missing or has changed since the run used it. Restore it."
        )
    copy_weights(source, target)
    if (pooling := source / _POOLING).is_file():
        (target / _POOLING).parent.mkdir()
        shutil.copyfile(pooling, target / _POOLING)


def _redacted(folder: Path) -> list[str]:
    """Return the exported files of code from which a secret has been removed."""
    code = [*(folder / "harness").rglob("*"), *(folder / "runtime" / "suite").rglob("*")]
    redacted = (path for path in code if path.is_file() and REMOVED.encode() in path.read_bytes())
    return sorted(str(path.relative_to(folder)) for path in redacted)


def _key_variable(setup: Setup) -> str | None:
    """Return the variable that holds the export's key, or None for the provider's usual one.

    If someone else's run chose the address or the variable, the user's usual keys must not be sent,
    so the export reads a variable of its own.
    """
    policy = setup.campaign["policy"]
    variable = policy.get("api_key_env")
    if policy["model"] and (variable or policy["api_base"]) and not started_by_user(setup):
        return "AGENT_API_KEY"
    return variable


def _write_all(data: ExportData, folder: Path) -> None:
    setup, train = data.setup, data.train
    campaign = relocated(setup.campaign, Path(setup.folder), data.run_folder.resolve())
    policy, embedder = campaign["policy"], campaign["search"]["embedder"]
    settings = {
        "model": policy["model"] or policy["checkpoint"],
        "hosted": policy["model"] is not None,
        "api_base": policy["api_base"],
        "api_key_env": _key_variable(setup),
        "model_revision": recorded_revisions(setup).get(policy["checkpoint"]),
        "model_id": setup.identity["the policy model"],
        "precision": setup.precision,
        "embedder": "embedder" if Path(embedder).is_absolute() else embedder,
        "embedder_revision": setup.revisions.get(embedder),
        "limits": {name: campaign["harness"][name] for name in Limits.model_fields},
        "seed": setup.campaign["seed"],
        "inputs": [name for name in train[0].inputs if all(name in task.inputs for task in train)],
    }
    write_harness(without_secrets(data.harness), folder / "harness")
    _write_weights(data, folder, settings["model"], settings["model_revision"])
    if data.examples:
        _write_examples(data, folder)
        if Path(embedder).is_absolute():
            _copy_embedder(Path(embedder), setup, folder / "embedder")
    write_runtime(folder / "runtime", setup.tool_files)
    texts = {
        "run.py": _RUN_PY,
        "agent.json": json.dumps(settings, indent=2),
        "requirements.txt": requirements(data),
        "recorded.jsonl": _recorded_answers(data),
        "README.md": card(data, settings["api_key_env"], _redacted(folder)),
    }
    if train[0].inputs:
        texts["sample_inputs.json"] = json.dumps(train[0].inputs, indent=2)
    for name, text in texts.items():
        (folder / name).write_text(text, encoding="utf-8")


def export(data: ExportData, to: Path) -> Path:
    """Write the export in a scratch folder and then rename it, so that it is never half written."""
    if to.exists() and (not to.is_dir() or any(to.iterdir())):
        raise InputError(f"{to} exists already, and is not overwritten. Name a new folder.")
    try:
        to.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=to.parent, prefix=".export-") as scratch:
            _write_all(data, Path(scratch, "agent"))
            Path(scratch, "agent").replace(to)
    except OSError as error:
        raise InputError(f"{to} cannot be written: {error.strerror}. Choose another.") from error
    return to
