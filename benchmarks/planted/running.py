"""What the planted benchmarks share: their options, and running many campaigns."""

import argparse
import os
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

from benchmarks.planted.simulation import Outcome, simulate


def options(description: str | None, seeds: int, first_seed: int) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--seeds", type=int, default=seeds)
    parser.add_argument(
        "--first-seed", type=int, default=first_seed, help="coevo was tuned below 3000"
    )
    parser.add_argument("--processes", type=int, default=os.cpu_count())
    return parser


class Campaigns:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
        self._processes = arguments.processes

    def run(
        self, kind: str, budget: int, seeds: Sequence[int] = (), **settings: Any
    ) -> list[Outcome]:
        """Run one campaign for each seed. `settings` are those of `simulate`, or of the search."""
        one = partial(simulate, kind, budget=budget, **settings)
        with ProcessPoolExecutor(self._processes) as pool:
            return list(pool.map(one, seeds or self.seeds))


def print_row(cells: Sequence[object], heading: bool = False) -> None:
    print(
        f"| {' | '.join(map(str, cells))} |" + f"\n|{' --- |' * len(cells)}" * heading, flush=True
    )
