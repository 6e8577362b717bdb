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
from tests.browser import LOOPBACK_ONLY, SYSTEMS, chromium, page_address, viewing
from tests.coevo.campaigns import command
from tests.invented_run import invent_run

COMMANDS = ("status", "ls", "show", "diff", "lineage", "report")
PAGES = ("/", "/lineage", "/attempts", "/attempts/best", "/grid", "/front", "/timeline")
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


def _unattended(program: str, address: str) -> float:
    """With no debugger. Under one, an Error that Plotly makes has its script parsed thrice more."""
    with tempfile.TemporaryDirectory() as profile:
        flags = ["--headless", "--no-sandbox", "--disable-background-networking", *LOOPBACK_ONLY]
        words = [program, *flags, f"--user-data-dir={profile}", "--dump-dom", address]
        start = time.perf_counter()
        page = subprocess.run(words, capture_output=True, text=True, check=True).stdout
        assert ("<figure" in page) == ("data-drawn" in page)
        return time.perf_counter() - start


def _cell(measure: Callable[[], float], less: float = 0.0) -> str:
    times = [measure() - less for _ in range(REPEATS)]
    return f"{median(times):.2f} ({max(times):.2f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--attempts", type=int, default=5000)
    with tempfile.TemporaryDirectory() as name:
        run = invent_run(Path(name) / "run", parser.parse_args().attempts, dev=100)
        print_row(["command", "median seconds (slowest)"], heading=True)
        for one in COMMANDS:
            ask = partial(subprocess.run, command(one, run), stdout=subprocess.DEVNULL, check=True)
            print_row([f"`coevo {one}`", _cell(partial(_seconds, ask))])
        print()
        print_row(["page", "in Chromium", "under Playwright"], heading=True)
        with viewing(run) as url, chromium() as browser:
            alone = partial(_unattended, SYSTEMS or browser.browser_type.executable_path)
            starting = median(alone("about:blank") for _ in range(REPEATS))
            for path in PAGES:
                address = page_address(url, path)
                plain = _cell(partial(alone, address), less=starting)
                print_row([f"`{path}`", plain, _cell(partial(_first_visit, browser, address))])


if __name__ == "__main__":
    main()
