"""The live display on stderr: phase, best score, budget left and time left."""

import sys
import time
from typing import Self, TextIO, cast

from rich.console import Console
from rich.live import Live
from rich.text import Text

from archive.ledger import Ledger
from archive.records import Attempt
from archive.store import Store, leader
from coevo.text import dev_score, duration, one_line, percent, points, printable
from model_ops.process.streams import TolerantStream

_QUIET_S = 30  # between status lines, where there is no terminal to redraw


class Progress:
    def __init__(self, store: Store, ledger: Ledger, *, visible: bool) -> None:
        self._ledger = ledger
        stderr = cast(TextIO, TolerantStream(sys.stderr))  # a run outlasts its terminal
        self._console = Console(file=stderr, quiet=not visible, soft_wrap=True)
        self._caps = dict(ledger.caps)  # the ledger lifts some of them during the test
        self._phase, self._count = "starting", ""
        self.scoring = ""  # said after a score
        self._complete = {a.id: a for a in store.attempts.all() if a.complete}
        self._best = leader(list(self._complete.values()))
        store.on_save.append(self._saved)
        self._printed_at = time.monotonic()
        self._live = Live(console=self._console, get_renderable=self._status, transient=True)

    def __enter__(self) -> Self:
        if self._console.is_terminal:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()

    def phase(self, phase: str) -> None:
        self._phase, self._count = phase, ""
        self._report(now=":" not in phase or "training" in phase)

    def say(self, text: str) -> None:
        self._console.print(Text(printable(text)))

    def episodes(self, done: int, total: int) -> None:
        self._count = f" {done}/{total}"
        self._report()

    def attempt(self, attempt: Attempt) -> None:
        figures = f"{dev_score(attempt):>6} {points(attempt.dev_gain):>5}"
        said = attempt.hypothesis if attempt.dev_n else attempt.detail
        line = f"{attempt.id}  {attempt.operator:<9} {figures}  {attempt.outcome:<12}  "
        style = "green" if attempt.outcome == "improved" else ""
        self._console.print(Text(line + one_line(said, 110), style=style))

    def confirmed(self, attempt: Attempt) -> None:
        self.say(f"{attempt.id}  confirmed {dev_score(attempt):>6}        on all of dev")

    def _saved(self, attempt: Attempt) -> None:
        if attempt.complete:
            self._complete[attempt.id] = attempt
            self._best = leader(list(self._complete.values()))

    def _report(self, now: bool = False) -> None:
        if not self._console.is_terminal and (
            now or time.monotonic() > self._printed_at + _QUIET_S
        ):
            self._printed_at = time.monotonic()
            self._console.print(self._status())

    def _status(self) -> Text:
        spent, caps = self._ledger.spent + self._ledger.unconfirmed, self._caps
        parts = [self._phase + self._count]
        if self._best:
            parts.append(f"best on dev {percent(self._best.dev_score)}{self.scoring}")
        times = []
        for unit, cap in caps.items():
            used = getattr(spent, unit)
            left = max(cap - used, 0)
            if unit != "seconds":
                parts.append(f"${left:,.2f} left" if unit == "usd" else f"{left:,.0f} {unit} left")
            if used and (self._best or unit == "seconds"):
                times.append(spent.seconds * left / used)
        if times and self._phase != "testing":  # the test need not use what the search left
            parts.append(f"about {duration(min(times))} left")
        return Text(f"[{duration(spent.seconds)}] " + " | ".join(parts), style="dim")
