"""coevo evolves an LLM agent's harness and weights together, and tests the gain."""

import importlib.util
import logging
from pathlib import Path

_LOWER_PACKAGES = ("meta_agent", "harness_gen", "evaluators", "model_ops", "archive")


def _refuse_shadowing() -> None:
    """Raise ImportError if one of the user's modules has the name of one of coevo's packages."""
    root = Path(__file__).resolve().parent.parent
    for name in _LOWER_PACKAGES:
        spec = importlib.util.find_spec(name)
        if spec and spec.origin and Path(spec.origin).resolve().parent != root / name:
            raise ImportError(
                f"{spec.origin} hides coevo's own `{name}` package. Rename it, or start Python "
                "from another folder."
            )


def _stay_quiet_by_default() -> None:
    """Keep Python from printing coevo's warnings in a program that has not configured logging."""
    for name in (__name__, *_LOWER_PACKAGES):
        logging.getLogger(name).addHandler(logging.NullHandler())


_refuse_shadowing()
_stay_quiet_by_default()

from archive.errors import CoevoError, InputError, Stopped  # noqa: E402
from coevo.api import Run, check, open, run  # noqa: E402

__all__ = ["CoevoError", "InputError", "Run", "Stopped", "check", "open", "run"]
