"""What choosing, recalling and continuing a run cost as the archive grows."""

import multiprocessing
import tempfile
import time
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from random import Random
from statistics import median
from typing import Any

import numpy as np
import psutil

from archive.index import DesignIndex
from archive.records import Harness, Note, Spend
from benchmarks.planted.running import print_row
from meta_agent.loop.search_loop import SearchLoop
from tests.rig import DIRECT, Rig, tickets

SIZES = (10_000, 100_000)


def _embed(texts: Sequence[str]) -> Any:
    """As wide as the default embedder's, whose own time does not depend on the archive."""
    draws = (np.random.default_rng(zlib.crc32(text.encode())) for text in texts)
    vectors = np.array([draw.standard_normal(384, dtype=np.float32) for draw in draws])
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def _add(rig: Rig, parent: str | None, random: Random) -> Any:
    """One in fifty gains, and one in five hundred has run all of dev."""
    store, mark = rig.store, random.random()
    gain = random.uniform(0, 1e-3) if mark < 0.02 else random.uniform(-0.1, 0)
    attempt = store.next_attempt(
        operator="mutate" if parent else "seed",
        parents=[parent] if parent else [],
        pairing=rig.pairing(Harness(files={"harness.py": f"EDIT = {mark}\n{DIRECT}"})),
        outcome="improved" if gain > 0 else "raced_out",
        hypothesis=f"Edit {mark} should help, for a reason that takes about a line to give.",
        complete=not parent or mark < 0.002,
        dev_gain=gain,
        dev_score=0.5,
        dev_n=20,
        spent=Spend(episodes=20, seconds=1),
    )
    for kind in ("design", "failure"):
        note = Note(attempt=attempt.id, kind=kind, text=f"{kind} {mark} " + "word " * 60)
        store.notes.put(f"{attempt.id}/{kind}", note)
    return attempt


def _milliseconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return 1000 * (time.perf_counter() - start)


def _measure(size: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        rig, random = Rig(Path(folder), None, train=tickets(20), caps={"episodes": 1e9}), Random(0)
        with rig.database.transaction():
            kept = [_add(rig, None, random).id]
            for _ in range(size - 1):
                attempt = _add(rig, random.choice(kept[-5:]), random)
                kept += [attempt.id] * (attempt.outcome == "improved")
        before, start = psutil.Process().memory_info().rss, time.perf_counter()
        search = rig.search(
            tickets(100, "DEV"), index=DesignIndex(rig.store, _embed), test_size=100
        )
        opening_s, grown = time.perf_counter() - start, psutil.Process().memory_info().rss - before
        scheduler = SearchLoop(search).scheduler
        choosing, recalling = [], []
        for number in range(200):
            choosing.append(
                _milliseconds(lambda: (search.budget.reserve_for_the_end(), scheduler.choose()))
            )
            recalling.append(_milliseconds(lambda n=number: search.index.recall(f"query {n}", 12)))
            _add(rig, search.population.ranking.ranked[0].id, random)
    times = [f"{median(some):.1f} ({max(some):.0f})" for some in (choosing, recalling)]
    print_row([f"{size:,}", *times, f"{opening_s:.1f}", round(grown / 1e6)])


def main() -> None:
    print_row(
        ["attempts", "choosing, ms", "recalling, ms", "opening, s", "memory, MB"], heading=True
    )
    for size in SIZES:
        (process := multiprocessing.Process(target=_measure, args=[size])).start()
        process.join()


if __name__ == "__main__":
    main()
