"""How long the inspecting commands and the viewer's pages take on a large run."""

import argparse
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

from playwright.sync_api import Browser

from benchmarks.planted.running import print_row
from tests.browser import chromium, viewing
from tests.coevo.campaigns import command
from tests.invented_run import invent_run

COMMANDS = ("status", "ls", "show", "diff", "lineage", "report")
PAGES = ("/", "/lineage", "/attempts", "/attempts/best", "/grid", "/front")
REPEATS = 5


def _seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def _first_visit(browser: Browser, address: str) -> float:
    """With nothing cached, until its chart has been drawn."""
    with browser.new_context() as context:
        page = context.new_page()

        def visit() -> None:
            page.goto(address)
            page.wait_for_function("() => !document.querySelector('figure:not([data-drawn])')")

        return _seconds(visit)


def _row(name: str, times: list[float]) -> None:
    print_row([f"`{name}`", f"{median(times):.2f}", f"{max(times):.2f}"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--attempts", type=int, default=5000)
    with tempfile.TemporaryDirectory() as name:
        run = invent_run(Path(name) / "run", parser.parse_args().attempts, dev=100)
        print_row(["command or page", "median, s", "slowest, s"], heading=True)
        for one in COMMANDS:
            ask = partial(subprocess.run, command(one, run), stdout=subprocess.DEVNULL, check=True)
            _row(f"coevo {one}", [_seconds(ask) for _ in range(REPEATS)])
        with viewing(run) as site, chromium() as browser:
            for path in PAGES:
                _row(path, [_first_visit(browser, site + path) for _ in range(REPEATS)])


if __name__ == "__main__":
    main()
