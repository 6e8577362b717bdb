"""Episodes a second, sandboxed and stored, through `coevo run` against a mock provider."""

import argparse
import subprocess
import sys
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path

import psutil

from benchmarks.faults.stage import Engine, Provider
from benchmarks.planted.running import print_row
from tests.cluster import ADDRESS, ISOLATED, two_nodes

_DONE = "SELECT total(episodes) FROM ledger"
_BUDGET = "episodes = 50000"
# The model's seconds, episodes in flight, dev's size, the budget, and the episodes timed.
_CASES = {
    "one pass over dev, instant model": (0, 8, 1800, _BUDGET, range(300, 1700)),
    "searching, instant model": (0, 8, 200, _BUDGET, range(300, 1700)),
    "one pass over dev, 2 s model": (2, 64, 1800, _BUDGET, range(300, 1580)),
    "searching, 2 s model": (2, 64, 200, _BUDGET, range(400, 1400)),
    "the same, under `budget.minutes`": (2, 64, 200, "minutes = 600", range(600, 3000)),
}


def _measure(folder: Path, name: str, on_ray: bool) -> None:
    latency_s, width, dev, budget, timed = _CASES[name]
    with Provider(calls=1, latency_s=latency_s, proposal_s=10 * latency_s) as provider:
        file = provider.write_campaign(Path(tempfile.mkdtemp(dir=folder), "case"), budget, dev)
        text = file.read_text().replace("[policy]", f"[policy]\nconcurrency = {width}")
        file.write_text(f'ray = "{ADDRESS}"\n' * on_ray + text)
        engine, marks = Engine(file), []
        driver = psutil.Process(engine.process.pid)
        try:
            for goal in (timed.start, timed.stop):
                while (done := engine.total(_DONE)) < goal:
                    if engine.process.poll() is not None:
                        raise SystemExit((file.parent / "output").read_text())
                    time.sleep(0.1)
                marks.append((done, time.monotonic(), sum(driver.cpu_times()[:2])))
        finally:
            engine.process.terminate()
            engine.process.wait()
    done, seconds, cpu_s = (after - before for before, after in zip(*marks, strict=True))
    share = f"{done / seconds * latency_s / width:.0%}" if latency_s else ""
    print_row(
        [name + ", on Ray" * on_ray, f"{done / seconds:.1f}", share, f"{1000 * cpu_s / done:.1f}"]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--on-ray", action="store_true", help=argparse.SUPPRESS)
    numbers = range(len(_CASES))
    parser.add_argument("--cases", type=int, nargs="+", choices=numbers, help="only these rows")
    arguments = parser.parse_args()
    if not (on_ray := arguments.on_ray):
        print_row(["what", "episodes/s", "of the ideal", "engine's CPU, ms each"], heading=True)
    with tempfile.TemporaryDirectory() as folder, two_nodes(folder) if on_ray else nullcontext():
        for number in [0] if on_ray else arguments.cases or numbers:
            _measure(Path(folder), list(_CASES)[number], on_ray)
    if not on_ray and not arguments.cases:
        subprocess.run([*ISOLATED, sys.executable, "-m", __spec__.name, "--on-ray"], check=True)


if __name__ == "__main__":
    main()
