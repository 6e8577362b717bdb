"""Runs a command, and prints its wall time and the peak memory of all its processes together.

python benchmarks/measure.py make demo

Memory is the proportional set size, which counts pages that forks share only once (Linux).
"""

import contextlib
import subprocess
import sys
import time

import psutil

SAMPLE_S = 5


def memory(root: psutil.Process) -> int:
    total = 0
    with contextlib.suppress(psutil.Error):
        for process in [root, *root.children(recursive=True)]:
            with contextlib.suppress(psutil.Error):  # an episode that has just ended
                total += process.memory_full_info().pss
    return total


def main() -> None:
    started, peak = time.monotonic(), 0
    with subprocess.Popen(sys.argv[1:]) as command:
        while command.poll() is None:
            peak = max(peak, memory(psutil.Process(command.pid)))
            with contextlib.suppress(subprocess.TimeoutExpired):
                command.wait(SAMPLE_S)
    print(f"{(time.monotonic() - started) / 60:.1f} minutes, {peak / 1e9:.1f} GB at the peak")
    sys.exit(command.returncode)


if __name__ == "__main__":
    main()
