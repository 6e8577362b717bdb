"""The demo's campaign: generated smart-home tasks and a small local model."""

from pathlib import Path

from archive.errors import InputError
from coevo.starter import SMALL_MODEL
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
minutes = 10
"""


def write_demo(run: Path, seed: int | None) -> Path:
    """The campaign file, inside the run folder. One that is there already is kept."""
    file = run / "campaign" / "campaign.toml"
    if file.exists():
        if seed is not None and not file.read_text().startswith(f"seed = {seed}\n"):
            raise InputError(f"{run} holds a demo with another seed. Give another --out.")
        return file
    try:
        generate(file.parent / "data", _TASKS, seed or 0)
        file.write_text(_CAMPAIGN.format(seed=seed or 0, model=SMALL_MODEL))
    except OSError as error:
        raise InputError(f"{run} cannot be written: {error.strerror}. Choose another.") from error
    return file
