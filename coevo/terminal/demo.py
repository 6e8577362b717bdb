"""Writes the demo's campaign: generated smart-home tasks and a small local model."""

import os
import shlex
import tempfile
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Any

from archive.database import holds_a_store
from archive.errors import InputError
from coevo.inspection.reader import Reader
from coevo.run_lock import check_run_folder, refuse_links
from coevo.terminal.starter import SMALL_MODEL
from coevo.trust.records import started_by_user
from evaluators.rows import read_text
from evaluators.sandbox.confine import missing_isolation
from evaluators.suites.homebench.generator import generate

_TASKS = 460
_CAMPAIGN = """\
seed = {seed}

[suite]
name = "homebench"
data = "data"
dev_size = 48
test_size = 80

[policy]
checkpoint = "{model}"

[budget]
episodes = 2400
minutes = 7.5
"""


def _settings(text: str) -> dict[str, Any]:
    """Parse the settings, except the seed and the budget, which name nothing to run or call."""
    values = tomllib.loads(text)
    return {key: value for key, value in values.items() if key not in ("seed", "budget")}


def _stored_seed(file: Path, run: Path) -> int:
    """Return the seed of a demo's file. Any other campaign is refused, as it may be anyone's."""
    text = read_text(file)
    with suppress(tomllib.TOMLDecodeError):
        seed = tomllib.loads(text).get("seed", 0)
        demo = _CAMPAIGN.format(seed=0, model=SMALL_MODEL)
        if isinstance(seed, int) and _settings(text) == _settings(demo):
            return seed
    command = shlex.join(["coevo", "run", str(file), "--out", str(run)])
    raise InputError(
        f"{file} is not the demo's campaign. Give another --out; or read the file, and if you "
        f"trust it, run: {command}"
    )


def _refuse_unknown_harnesses(run: Path) -> None:
    if missing_isolation() and holds_a_store(run):
        setup = Reader(run).store.setup
        if setup and not started_by_user(setup):
            raise InputError(
                f"coevo has no record that you started {run}, and this system cannot sandbox the "
                "harnesses in it. Give another --out."
            )


def write_demo(run: Path, seed: int | None) -> Path:
    """Write the demo's campaign and tasks inside the run folder, unless they are there already."""
    check_run_folder(run)
    _refuse_unknown_harnesses(run)
    folder = Path(os.path.realpath(run)) / "campaign"
    file, data = folder / "campaign.toml", folder / "data"
    refuse_links([folder, file])
    if file.exists():
        stored_seed = _stored_seed(file, run)
        if seed not in (None, stored_seed):
            raise InputError(f"{run} holds a demo with another seed. Give another --out.")
        seed = stored_seed
    elif os.path.lexists(data):
        raise InputError(f"{data} exists already, and is not overwritten. Give another --out.")
    if os.path.lexists(data):
        return file
    try:
        folder.mkdir(parents=True, exist_ok=True)
        # Each is moved into place whole, the file first, so an interrupted start can resume.
        with tempfile.TemporaryDirectory(prefix=".", dir=folder) as scratch:
            generate(Path(scratch, data.name), _TASKS, seed or 0)
            if not file.exists():
                text = _CAMPAIGN.format(seed=seed or 0, model=SMALL_MODEL)
                Path(scratch, file.name).write_text(text)
                Path(scratch, file.name).rename(file)
            Path(scratch, data.name).rename(data)
    except OSError as error:
        raise InputError(f"{run} cannot be written: {error.strerror}. Choose another.") from error
    return file
