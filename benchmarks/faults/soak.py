"""A long campaign against an instant model, with its memory and its time for each episode."""

import contextlib
import time
from pathlib import Path

import psutil

from benchmarks.faults.stage import Engine, Provider
from benchmarks.measure import memory
from benchmarks.planted.running import print_row

_PARTS = 10


def _cpu_s(engine: Engine) -> float:
    total = 0.0
    for process in engine.processes():
        with contextlib.suppress(psutil.Error):
            total += sum(process.cpu_times()[:4])  # with the episodes that it has reaped
    return total


def soak(folder: Path, episodes: int) -> None:
    columns = ["episodes", "attempts", "ms each", "CPU ms each", "engine's MB", "all processes' MB"]
    print_row(columns, heading=True)
    with Provider(calls=1) as provider:
        # A little more, so that the last row is taken while it still runs.
        engine = Engine(
            provider.write_campaign(folder / "soak", f"episodes = {episodes + 900}", 200)
        )
        root, before = psutil.Process(engine.process.pid), None
        for goal in (200, *(episodes * part // _PARTS for part in range(1, _PARTS + 1))):
            while (done := engine.total("SELECT total(episodes) FROM ledger")) < goal:
                if engine.process.poll() is not None:
                    raise SystemExit(f"It ended after {done:.0f} episodes. See {folder / 'soak'}.")
                time.sleep(0.5)
            now = done, time.monotonic(), _cpu_s(engine)
            if before:
                each = [f"{1000 * (now[n] - before[n]) / (done - before[0]):.1f}" for n in (1, 2)]
                sizes = [round(size / 1e6) for size in (root.memory_info().rss, memory(root))]
                attempts = engine.total("SELECT count(*) FROM attempts")
                print_row([f"{goal:,}", attempts, *each, *sizes])
            before = now
        status = engine.process.wait()
    print(f"\nIt ended with status {status}, and left {len(engine.left_behind())} processes.")
