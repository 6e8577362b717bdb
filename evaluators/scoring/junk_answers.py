"""Tries a scorer on answers that deserve no reward, before the search discovers them."""

from collections.abc import Sequence

from archive.call_cache import caching_calls
from archive.episodes import Task
from evaluators.suite import Suite, SuiteError, SuiteHung
from model_ops.gateway.gateway import Outage

_JUNK = {
    "nonsense": "zq 7x &# plorb",
    "an empty answer": "",
    '"nan"': "nan",
    "stray markup": '{"a": [\' \u2603\n```',
    "a very long answer": "lorem " * 2000,
}
_TASKS = 4


def _score(suite: Suite, task: Task, answer: str) -> float:
    with caching_calls("junk"):
        return suite.grade(task, answer).score


def scorer_warnings(suite: Suite, train: Sequence[Task]) -> list[str]:
    """Warn of junk answers that break the scorer or score well. A paid judge gets only one."""
    tasks = train[: 1 if suite.needs_judge else _TASKS]
    broken, rewarded = {}, []
    for name, answer in list(_JUNK.items())[: 1 if suite.needs_judge else None]:
        try:
            if all(_score(suite, task, answer) > 0.5 for task in tasks):
                rewarded.append(name)
        except (SuiteError, Outage) as error:
            broken[name] = str(error).rstrip(".")
            if isinstance(error, SuiteHung):
                break
    warnings = []
    if broken:
        name, problem = next(iter(broken.items()))
        warnings.append(
            f"The scorer fails on {name}: {problem}. Such episodes get no score; have it return 0."
        )
    if rewarded:
        warnings.append(
            f"The scorer rewards {' and '.join(rewarded)}, which a search may discover."
        )
    return warnings
