"""Writes a pairing to a folder from which it runs without coevo."""

import json
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from archive.episodes import Episode, Task
from archive.errors import InputError
from archive.results import Setup
from coevo.exporting.card import card
from coevo.exporting.data import ExportData
from coevo.exporting.hosting import hosting_of
from coevo.exporting.requirements import requirements
from coevo.exporting.runtime_files import write_runtime
from coevo.exporting.standalone.recorded import RECORDED, recorded_row
from coevo.exporting.weights import scored_precision, write_weights
from coevo.settings.stored import relocated
from coevo.settings.thinking import stored_template_mode
from coevo.trust.records import started_by_user
from evaluators.episodes.limits import Limits
from evaluators.sandbox import mounts
from evaluators.sandbox.mounts import MOUNTS_FOLDER
from harness_gen.checks.secrets import REMOVED, without_secrets
from harness_gen.files import write_harness
from model_ops.checkpoints.hub import copy_weights, recorded_revisions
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


def _repeatable(data: ExportData) -> list[tuple[Task, Episode]]:
    """Return the dev episodes that `run.py --verify` runs again."""
    campaign = data.setup.campaign
    # An export has neither a simulator nor a tool server, so it cannot repeat their episodes.
    only_programmatic = campaign.get("simulator") or campaign.get("mcp")
    episodes = [
        (task, episode)
        for task, episode in data.dev_episodes
        if episode.outcome == "answered"
        and (episode.environment == "programmatic" or not only_programmatic)
    ]
    return episodes[:_MOST_RECORDED]


def _write_mounted_files(data: ExportData, folder: Path) -> None:
    if manifest := mounts.manifest_in(data.harness.files):
        source, target = (
            one / MOUNTS_FOLDER / manifest.folder for one in (data.run_folder, folder)
        )
        if not mounts.store(mounts.files_in(source), target):
            raise InputError(f"The mounted files in {source} are missing or changed. Restore them.")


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


def _settings(data: ExportData, campaign: dict[str, Any], to: Path) -> dict[str, Any]:
    """Return the contents of agent.json."""
    setup, train = data.setup, data.train
    limits = Limits.of(setup.campaign, setup.own_token_limits)
    policy, embedder = campaign["policy"], campaign["search"]["embedder"]
    trusted = started_by_user(setup)
    pinned = enumerate(campaign.get("models", {}).items(), start=2)
    return hosting_of(policy, trusted, "AGENT_API_KEY") | {
        "model": policy["model"] or policy["checkpoint"],
        "hosted": policy["model"] is not None,
        "model_revision": recorded_revisions(setup).get(policy["checkpoint"]),
        "model_id": setup.identity["the policy model"],
        "precision": scored_precision(data),
        "template_mode": stored_template_mode(setup),
        "models": {
            name: hosting_of(one, trusted, f"AGENT_API_KEY_{n}") for n, (name, one) in pinned
        },
        "embedder": "embedder" if Path(embedder).is_absolute() else embedder,
        "embedder_revision": setup.revisions.get(embedder),
        "limits": limits.model_dump(),
        "variables": {name: name if trusted else f"AGENT_{name}" for name in limits.env},
        "seed": setup.campaign["seed"],
        "inputs": [name for name in train[0].inputs if all(name in task.inputs for task in train)],
        "run": os.path.relpath(data.run_folder.resolve(), to.resolve()),
        "episodes": [episode.id for _, episode in _repeatable(data)],
    }


def _task_files(data: ExportData, with_dev: bool) -> dict[str, str]:
    """Return the files that show what a task is like, which hold a real one only on request."""
    texts, inputs = {}, {name: type(value)() for name, value in data.train[0].inputs.items()}
    if with_dev:
        rows = [recorded_row(task.model_dump(), one.answer) for task, one in _repeatable(data)]
        texts[RECORDED] = "".join(json.dumps(row) + "\n" for row in rows)
        inputs = rows[0]["inputs"] if rows else inputs
    if inputs:
        texts["sample_inputs.json"] = json.dumps(inputs, indent=2)
    return texts


def _write_all(data: ExportData, folder: Path, to: Path, with_dev: bool) -> None:
    setup = data.setup
    campaign = relocated(setup.campaign, Path(setup.folder), data.run_folder.resolve())
    settings, embedder = _settings(data, campaign, to), Path(campaign["search"]["embedder"])
    write_harness(without_secrets(data.harness), folder / "harness")
    _write_mounted_files(data, folder)
    write_weights(data, folder, settings["model"], settings["model_revision"])
    if data.examples:
        _write_examples(data, folder)
        if embedder.is_absolute():
            _copy_embedder(embedder, setup, folder / "embedder")
    write_runtime(folder / "runtime", setup.tool_files)
    texts = {
        "run.py": _RUN_PY,
        "agent.json": json.dumps(settings, indent=2),
        "requirements.txt": requirements(data),
        "README.md": card(data, settings, _redacted(folder), folder),
    }
    for name, text in (texts | _task_files(data, with_dev)).items():
        (folder / name).write_text(text, encoding="utf-8")


def export(data: ExportData, to: Path, with_dev: bool = False) -> Path:
    """Write the export in a scratch folder and then rename it, so that it is never half written."""
    if to.exists() and (not to.is_dir() or any(to.iterdir())):
        raise InputError(f"{to} exists already, and is not overwritten. Name a new folder.")
    try:
        to.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=to.parent, prefix=".export-") as scratch:
            _write_all(data, Path(scratch, "agent"), to, with_dev)
            Path(scratch, "agent").replace(to)
    except OSError as error:
        raise InputError(f"{to} cannot be written: {error.strerror}. Choose another.") from error
    return to
