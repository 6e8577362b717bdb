"""Writes the best pairing to a folder from which it runs without coevo."""

import json
import re
import shutil
import tempfile
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from archive.database import Database
from archive.episode_log import EpisodeLog
from archive.errors import InputError
from archive.results import Example, Setup
from archive.store import Store
from archive.vectors import StoredEmbedder, Vectors
from coevo.render import report_text
from harness_gen.files import write_harness
from model_ops.checkpoints import CHECKPOINT_FOLDER

if TYPE_CHECKING:
    from coevo.run_folder import Run

_RUNTIME = {
    "coevo.exported": ("__init__", "agent"),
    "evaluators.sandbox": ("proxies",),
    "model_ops.local": ("dialect", "encoder", "loading", "standalone"),
}
_RUN_PY = """from pathlib import Path

from runtime.agent import main

main(Path(__file__).resolve().parent)
"""
_README = """# An agent evolved by coevo

    pip install -r requirements.txt
    python run.py "REQUEST"{inputs}

The harness is in `harness/`, and `agent.json` names the model. `examples.jsonl` holds train tasks.

```text
{report}
```
"""


def _write_runtime(folder: Path, setup: Setup) -> None:
    folder.mkdir()
    for package, modules in _RUNTIME.items():
        for module in modules:
            source = (files(package) / f"{module}.py").read_text()
            source = re.sub(rf"from (?:{'|'.join(_RUNTIME)})\.", "from .", source)
            (folder / f"{module}.py").write_text(source)
    if setup.tools_source:
        (folder / "tools.py").write_text(setup.tools_source)


def _write_weights(run: "Run", store: Store, folder: Path) -> None:
    checkpoint = run.checkpoint()
    full = store.checkpoints[checkpoint.applies_to or checkpoint.id]
    for name, part in (("adapter", checkpoint), ("merge", full)):
        if part.kind == name:
            source = run.path / CHECKPOINT_FOLDER / part.id
            if not source.is_dir():
                raise InputError(f"{source} is missing, and the best pairing needs it. Restore it.")
            shutil.copytree(source, folder / ("model" if name == "merge" else name))


def _not_stored(texts: Sequence[str]) -> Vectors:
    raise InputError("The run has not finished indexing its train tasks. Export it later.")


def _write_examples(database: Database, embedder: str, pool: list[Example], folder: Path) -> None:
    lines = "".join(example.model_dump_json() + "\n" for example in pool)
    (folder / "examples.jsonl").write_text(lines, encoding="utf-8")
    if pool:
        stored = StoredEmbedder(database, embedder, _not_stored)
        np.save(folder / "examples.npy", stored([example.prompt for example in pool]))


def _write_all(run: "Run", database: Database, setup: Setup, folder: Path) -> None:
    policy, train = setup.campaign["policy"], EpisodeLog(database).tasks("train")
    settings = {
        "model": policy["model"] or policy["checkpoint"],
        "hosted": policy["model"] is not None,
        "api_base": policy["api_base"],
        "embedder": setup.campaign["search"]["embedder"],
        "max_tokens": setup.campaign["harness"]["max_tokens"],
        "inputs": list(train[0].inputs),
    }
    pool = setup.example_pool
    if pool is None:
        pool = [Example(prompt=task.prompt, answer=task.answer) for task in train]
    write_harness(run.harness(), folder / "harness")
    _write_weights(run, Store(database), folder)
    _write_examples(database, settings["embedder"], pool, folder)
    _write_runtime(folder / "runtime", setup)
    needs = ["openai>=3", "numpy", "torch", "transformers>=5"]
    needs += ["litellm>=1.114"] if settings["hosted"] else ["peft", "llguidance"]
    inputs = " --inputs sample_inputs.json" if train[0].inputs else ""
    texts = {
        "run.py": _RUN_PY,
        "agent.json": json.dumps(settings, indent=2),
        "requirements.txt": "\n".join(needs) + "\n",
        "README.md": _README.format(inputs=inputs, report=report_text(run.report())),
    }
    if inputs:
        texts["sample_inputs.json"] = json.dumps(train[0].inputs, indent=2)
    for name, text in texts.items():
        (folder / name).write_text(text, encoding="utf-8")


def export(run: "Run", database: Database, setup: Setup, to: Path) -> Path:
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
