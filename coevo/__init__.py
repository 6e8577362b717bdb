"""coevo evolves an LLM agent's harness and weights together, and tests the gain."""

import importlib.util
from pathlib import Path


def _refuse_shadowing() -> None:
    root = Path(__file__).resolve().parent.parent
    for name in ("meta_agent", "harness_gen", "evaluators", "model_ops", "archive"):
        spec = importlib.util.find_spec(name)
        if spec and spec.origin and Path(spec.origin).resolve().parent != root / name:
            raise ImportError(
                f"{spec.origin} hides coevo's own `{name}` package. Rename it, or start Python "
                "from another folder."
            )


_refuse_shadowing()

from archive.errors import CoevoError, InputError, Stopped  # noqa: E402
from coevo.api import open, run  # noqa: E402
from coevo.run_folder import Run  # noqa: E402

__all__ = ["CoevoError", "InputError", "Run", "Stopped", "open", "run"]
