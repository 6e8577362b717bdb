"""Writes the best pairing to a folder from which it runs without coevo."""

import json
import re
import shutil
import tempfile
from importlib.metadata import packages_distributions, version
from importlib.resources import files
from pathlib import Path

import numpy as np

from archive.database import Database
from archive.episode_log import EpisodeLog
from archive.errors import InputError
from archive.records import Harness
from archive.results import Example, Setup
from archive.store import Store
from archive.vectors import stored_embeddings
from coevo.exporting.card import card
from coevo.run_folder import Run
from coevo.settings.stored import relocated
from coevo.trust.records import started_by_user
from evaluators.sandbox.packages import imported_by
from harness_gen.checks.secrets import REMOVED, without_secrets
from harness_gen.files import write_harness
from model_ops.checkpoints.hub import copy_weights, recorded_revisions
from model_ops.checkpoints.manager import CHECKPOINT_FOLDER
from model_ops.checkpoints.model_files import folder_id
from model_ops.jobs import ChatRequest

# These modules are copied into an export's runtime/ folder, side by side.
_RUNTIME = {
    "coevo.exporting.standalone": ("__init__", "agent", "command_line", "retrieval"),
    "evaluators.runtime": ("memory", "proxies", "routing", "seeds", "tool_calls"),
    "model_ops.checkpoints": ("model_files",),
    "model_ops.gateway": ("litellm_client",),
    "model_ops.local": ("loading",),
    "model_ops.local.serving": ("dialect", "encoder", "standalone"),
}
_OUR_IMPORT = re.compile(r"from (?:coevo|evaluators|model_ops)(?:\.\w+)*\.(\w+) import")
_RUN_PY = """import os
import sys
from pathlib import Path

from runtime.command_line import main

if os.environ.get("PYTHONHASHSEED") != "0":  # as in the campaign, so that sets keep their order
    os.execve(sys.executable, sys.orig_argv, os.environ | {"PYTHONHASHSEED": "0"})
main(Path(__file__).resolve().parent)
"""
_POOLING = "1_Pooling/config.json"
_RECORDED = 100  # dev answers


def _write_runtime(folder: Path, setup: Setup) -> None:
    folder.mkdir()
    for package, modules in _RUNTIME.items():
        for module in modules:
            source = (files(package) / f"{module}.py").read_text()
            source = _OUR_IMPORT.sub(r"from .\1 import", source)
            (folder / f"{module}.py").write_text(source)
    tools = {
        name: source if "/" in name else _OUR_IMPORT.sub(r"from ..\1 import", source)
        for name, source in setup.tool_files.items()
    }
    write_harness(without_secrets(Harness(files=tools)), folder / "suite")


def _write_weights(run: Run, store: Store, folder: Path, base: str, revision: str | None) -> None:
    checkpoint = run.checkpoint()
    full = store.checkpoints[checkpoint.applies_to or checkpoint.id]
    parts = {"adapter": checkpoint} if checkpoint.applies_to else {}
    for name, part in (parts | ({"model": full} if full.parents else {})).items():
        source = run.path / CHECKPOINT_FOLDER / part.id
        if folder_id(source) != part.id:
            remedy = "Continue the run to make it again" if part.droppable else "Restore it"
            raise InputError(f"The best pairing's {source} is missing or changed. {remedy}.")
        copy_weights(source, folder / name)
    if checkpoint.applies_to:  # so that PEFT can load it by itself
        file = folder / "adapter" / "adapter_config.json"
        applies_to = {
            "base_model_name_or_path": "model" if full.parents else base,
            "revision": None if full.parents else revision,
        }
        file.write_text(json.dumps(json.loads(file.read_text()) | applies_to, indent=2))


def _requirements(run: Run, setup: Setup, hosted: bool) -> str:
    """At the versions that are installed here, since others may answer differently."""
    needs = {"openai", "jsonschema", "numpy", "torch", "transformers"}
    needs |= {"litellm"} if hosted else {"peft", "llguidance"}
    sources = packages_distributions()
    for module in imported_by([run.harness(), Harness(files=setup.tool_files)]):
        needs.update(sources.get(module.partition(".")[0], []))
    return "".join(f"{name}=={version(name).partition('+')[0]}\n" for name in sorted(needs))


def _recorded(run: Run) -> str:
    answered = [episode for episode in run.episodes() if episode.outcome == "answered"]
    if run.settings.get("simulator") or run.settings.get("mcp"):  # which an export does not have
        answered = [episode for episode in answered if episode.environment == "programmatic"]
    rows = (
        run.task(episode).model_dump(include={"prompt", "later_turns", "inputs", "private"})
        | {"answer": episode.answer}
        for episode in answered[:_RECORDED]
    )
    return "".join(json.dumps(row) + "\n" for row in rows)


def _write_examples(database: Database, setup: Setup, pool: list[Example], folder: Path) -> None:
    lines = "".join(example.model_dump_json() + "\n" for example in pool)
    (folder / "examples.jsonl").write_text(lines, encoding="utf-8")
    if pool:
        embed = stored_embeddings(database, setup.identity["search.embedder"])
        np.save(folder / "examples.npy", embed([example.prompt for example in pool]))


def _copy_embedder(source: Path, setup: Setup, target: Path) -> None:
    """A hub model is named by its commit, but a folder has no name that lasts."""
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
    found = (path for path in code if path.is_file() and REMOVED.encode() in path.read_bytes())
    return sorted(str(path.relative_to(folder)) for path in found)


def _key_variable(setup: Setup) -> str | None:
    """Return the variable that holds the export's key, or None for the provider's usual one.

    An address or a variable that someone else chose gets only a key that is set for the purpose.
    """
    policy = setup.campaign["policy"]
    variable = policy.get("api_key_env")
    if policy["model"] and (variable or policy["api_base"]) and not started_by_user(setup):
        return "AGENT_API_KEY"
    return variable


def _write_all(run: Run, database: Database, setup: Setup, folder: Path) -> None:
    campaign = relocated(setup.campaign, Path(setup.folder), run.path.resolve())
    policy, embedder = campaign["policy"], campaign["search"]["embedder"]
    train = [task for task in EpisodeLog(database).tasks("train") if not task.made_by]
    settings = {
        "model": policy["model"] or policy["checkpoint"],
        "hosted": policy["model"] is not None,
        "api_base": policy["api_base"],
        "api_key_env": _key_variable(setup),
        "model_revision": recorded_revisions(setup).get(policy["checkpoint"]),
        "model_id": setup.identity["the policy model"],
        "embedder": "embedder" if Path(embedder).is_absolute() else embedder,
        "embedder_revision": setup.revisions.get(embedder),
        "max_tokens": setup.campaign["harness"]["max_tokens"],
        "request_fields": list(ChatRequest.model_fields),
        "seed": setup.campaign["seed"],
        "inputs": [name for name in train[0].inputs if all(name in task.inputs for task in train)],
    }
    pool = setup.example_pool
    if pool is None:
        pool = [Example(prompt=task.prompt, answer=task.answer) for task in train if task.answer]
    write_harness(without_secrets(run.harness()), folder / "harness")
    _write_weights(run, Store(database), folder, settings["model"], settings["model_revision"])
    _write_examples(database, setup, pool, folder)
    if pool and Path(embedder).is_absolute():
        _copy_embedder(Path(embedder), setup, folder / "embedder")
    _write_runtime(folder / "runtime", setup)
    texts = {
        "run.py": _RUN_PY,
        "agent.json": json.dumps(settings, indent=2),
        "requirements.txt": _requirements(run, setup, settings["hosted"]),
        "recorded.jsonl": _recorded(run),
        "README.md": card(run, bool(train[0].inputs), settings["api_key_env"], _redacted(folder)),
    }
    if train[0].inputs:
        texts["sample_inputs.json"] = json.dumps(train[0].inputs, indent=2)
    for name, text in texts.items():
        (folder / name).write_text(text, encoding="utf-8")


def export(run: Run, database: Database, setup: Setup, to: Path) -> Path:
    if to.exists() and (not to.is_dir() or any(to.iterdir())):
        raise InputError(f"{to} exists already, and is not overwritten. Name a new folder.")
    try:
        to.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=to.parent, prefix=".export-") as scratch:
            _write_all(run, database, setup, Path(scratch, "agent"))
            Path(scratch, "agent").replace(to)
    except OSError as error:
        raise InputError(f"{to} cannot be written: {error.strerror}. Choose another.") from error
    return to
