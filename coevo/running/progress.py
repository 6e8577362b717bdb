"""Shows a run's progress on stderr: each attempt, the best score, and the budget left."""

import logging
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

logger = logging.getLogger(__name__)

_QUIET_S = 30  # the time between status lines, where there is no terminal to redraw
_LEGEND = """
A pairing is one harness (the agent's code) with one checkpoint (its model's weights).
An episode is one run of a pairing on one task. A seed is a pairing that the search starts from.
Each line below is an attempt: one use of an operator, such as a code edit (mutate) or fine-tuning
(sft), to make a new pairing from a parent. dev is its score on the dev tasks, with ~ if estimated
from only some of them, and gain is its points over the parent. raced_out means stopped early.

attempt   operator     dev  gain  outcome       what was tried"""


class Progress:
    """Prints a line for each finished attempt, and keeps a status line up to date."""

    def __init__(self, store: Store, ledger: Ledger, *, visible: bool) -> None:
        self._ledger = ledger
        stderr = cast(TextIO, TolerantStream(sys.stderr))  # A run may outlive its terminal.
        self._console = Console(file=stderr, quiet=not visible, soft_wrap=True)
        self._caps = dict(ledger.caps)  # copied, since the ledger lifts some during the test
        self._phase, self._count = "starting", ""
        self.scoring = ""  # a remark to print after the best score
        self._legend_shown, self._estimates_time = False, True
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

    def phase(self, name: str, *, uses_the_budget_left: bool = True) -> None:
        """Announce a long stage. The time left is estimated only if it may use all the budget."""
        self._estimates_time = uses_the_budget_left
        self._enter(name)
        self._report(now=True)

    def step(self, name: str) -> None:
        """Note a routine step, which the next status line will show."""
        self._enter(name)
        self._report()

    def say(self, text: str) -> None:
        self._console.print(Text(printable(text)))

    def episodes(self, done: int, total: int) -> None:
        self._count = f" {done}/{total}"
        self._report()

    def attempt(self, attempt: Attempt) -> None:
        self._show_legend_once()
        figures = f"{dev_score(attempt):>6} {points(attempt.dev_gain):>5}"
        description = attempt.hypothesis if attempt.dev_n else attempt.detail
        line = f"{attempt.id}  {attempt.operator:<9} {figures}  {attempt.outcome:<12}  "
        style = "green" if attempt.outcome == "improved" else ""
        self._console.print(Text(line + one_line(description, 110), style=style))

    def confirmed(self, attempt: Attempt) -> None:
        self._show_legend_once()
        self.say(f"{attempt.id}  confirmed {dev_score(attempt):>6}        on all of dev")

    def _enter(self, name: str) -> None:
        logger.info("Phase: %s", name)
        self._phase, self._count = name, ""

    def _show_legend_once(self) -> None:
        if not self._legend_shown:
            self._legend_shown = True
            self.say(_LEGEND)

    def _saved(self, attempt: Attempt) -> None:
        if attempt.complete:
            self._complete[attempt.id] = attempt
            self._best = leader(list(self._complete.values()))

    def _report(self, now: bool = False) -> None:
        """Print the status line if it is due. A terminal redraws its own."""
        is_due = now or time.monotonic() > self._printed_at + _QUIET_S
        if is_due and not self._console.is_terminal:
            self._printed_at = time.monotonic()
            self._console.print(self._status())

    def _status(self) -> Text:
        spent, caps = self._ledger.spent + self._ledger.unconfirmed, self._caps
        parts = [self._phase + self._count]
        if self._best:
            parts.append(f"best on dev {percent(self._best.dev_score)}{self.scoring}")
        seconds_left = []
        for unit, cap in caps.items():
            used = getattr(spent, unit)
            left = max(cap - used, 0)
            if unit != "seconds":
                parts.append(f"${left:,.2f} left" if unit == "usd" else f"{left:,.0f} {unit} left")
            if used and (self._best or unit == "seconds"):
                seconds_left.append(spent.seconds * left / used)
        if seconds_left and self._estimates_time:
            parts.append(f"about {duration(min(seconds_left))} left")
        return Text(f"[{duration(spent.seconds)}] " + " | ".join(parts), style="dim")
