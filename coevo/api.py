"""The two functions that Python users start from."""

from os import PathLike
from pathlib import Path

from coevo.run_folder import Run
from coevo.running.signals import stopping_on_ctrl_c
from model_ops.process.streams import reserve_standard_descriptors


def run(
    campaign: str | PathLike[str],
    out: str | PathLike[str],
    *,
    test: bool = True,
    progress: bool = True,
) -> Run:
    """Search as the campaign file says, then open the frozen test. Call it again to continue.

    Raises InputError for bad input, and Stopped if the run was cut short but can be continued.
    """
    reserve_standard_descriptors()
    with stopping_on_ctrl_c():
        from coevo.running.campaign import run_campaign

        run_campaign(Path(campaign), Path(out), test=test, progress=progress)
    return Run(out)


def open(run: str | PathLike[str]) -> Run:
    """Read a run folder, finished or not."""
    return Run(run)
