"""Times coevo 0.1.0 on the landscapes. It is copied into that release's code, and run there.

That release makes one attempt at a time, and runs one batch at a time, so its waits simply add up.
It reads a JSON list of jobs, and prints the true score, the episodes and the seconds of each.
"""

import json
import math
import sys
from concurrent.futures import ProcessPoolExecutor
from typing import Any

from benchmarks.planted import landscapes, simulation

_spent = {"episodes": 0, "seconds": 0}


def _timed(owner: Any, name: str, seconds: Any, episodes: Any) -> None:
    original = getattr(owner, name)

    def method(self: Any, first: Any, *rest: Any, **options: Any) -> Any:
        result = original(self, first, *rest, **options)
        _spent["seconds"] += seconds(first)
        _spent["episodes"] += episodes(first)
        return result

    setattr(owner, name, method)


def _run(job: list[Any]) -> tuple[float, int, int]:
    _spent.update(episodes=0, seconds=0)
    return simulation.simulate(*job).score, _spent["episodes"], _spent["seconds"]


def main() -> None:
    def batch_s(jobs: list[Any]) -> int:
        return landscapes.CALL_S * math.ceil(len(jobs) / landscapes.CONCURRENCY)

    _timed(vars(simulation)["SimulatedRunner"], "_run_all", batch_s, len)
    for name, seconds, cost in (
        ("propose", landscapes.PROPOSAL_S, landscapes.PROPOSAL_COST),
        ("train", landscapes.TRAINING_S, landscapes.TRAINING_COST),
        ("merge", landscapes.MERGE_S, landscapes.MERGE_COST),
    ):
        _timed(simulation.World, name, lambda _, s=seconds: s, lambda _, c=cost: c)
    with ProcessPoolExecutor() as pool:
        json.dump(list(pool.map(_run, json.load(sys.stdin))), sys.stdout)


if __name__ == "__main__":
    main()
