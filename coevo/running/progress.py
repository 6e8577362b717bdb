"""Shows a run's progress on stderr or in a notebook: attempts, best score and budget left."""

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
from coevo.running.notebook import NotebookStatus, in_a_notebook
from coevo.text import dev_score, duration, one_line, percent, points, printable
from model_ops.process.streams import TolerantStream

logger = logging.getLogger(__name__)

_QUIET_S = 30  # the time between status lines, where there is no terminal to redraw
_LEGEND = """
A pairing is one harness (the agent's code) with one checkpoint (its model's weights), and an
episode is one run of a pairing on one task. The seed is the agent that the search starts from.
Each line below is an attempt, which makes a new pairing from a parent. Its operator says how:
  mutate, crossover   edit the harness, or combine two harnesses
  join                add the edits that won at the same time to the best harness
  sft, rl, merge      fine-tune the weights, or blend checkpoints
  adapt               edit the harness, and fine-tune the weights under it
  select              keep the harness, and swap in another attempt's checkpoint
The new pairing then races its parent: both run the same dev tasks, and gain is the difference in
points. raced_out means that the race was stopped early, because a gain had become unlikely.
A score with ~ is estimated from part of dev, and is revised as more tasks are run.

attempt   operator     dev  gain  parent and its dev  outcome       idea being tested"""


class Progress:
    """Prints a line for each finished attempt, and keeps a status line up to date."""

    def __init__(self, store: Store, ledger: Ledger, *, visible: bool) -> None:
        self._store, self._ledger = store, ledger
        notebook = in_a_notebook()  # which shows stderr as an error, and cannot redraw a line
        stream = TolerantStream(sys.stdout if notebook else sys.stderr)  # A run may outlive it.
        self._console = Console(
            file=cast(TextIO, stream),
            quiet=not visible,
            soft_wrap=True,
            force_jupyter=False,
            force_terminal=False if notebook else None,
        )
        self._caps = dict(ledger.caps)  # copied, since the ledger lifts some during the test
        self._phase, self._count = "starting", ""
        self.scoring = ""  # a remark to print after the best score
        self._legend_shown, self._estimates_time = False, True
        self._complete = {a.id: a for a in store.attempts.all() if a.complete}
        self._best = leader(list(self._complete.values()))
        self._unfinished: set[str] = set()
        store.on_save.append(self._saved)
        self._printed_at = time.monotonic()
        self._live: Live | NotebookStatus | None = None
        if notebook and visible:
            self._live = NotebookStatus(lambda: self._status().plain)
        elif self._console.is_terminal:
            self._live = Live(console=self._console, get_renderable=self._status, transient=True)

    def __enter__(self) -> Self:
        if self._live:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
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
        self._count = f" ({done} of {total} queued episodes)"
        self._report()

    def attempt(self, attempt: Attempt, parent: Attempt | None) -> None:
        self._show_legend_once()
        figures = f"{dev_score(attempt):>6} {points(attempt.dev_gain):>5}"
        description = attempt.hypothesis if attempt.dev_n else attempt.detail
        over = f"{parent.id} {dev_score(parent):>6}" if parent else ""
        line = f"{attempt.id}  {attempt.operator:<9} {figures}  {over:<18}  {attempt.outcome:<12}  "
        style = "green" if attempt.outcome == "improved" else ""
        self._console.print(Text(line + one_line(description, 110), style=style))

    def confirmed(self, attempt: Attempt) -> None:
        self._show_legend_once()
        self.say(f"{attempt.id}  has now run all of dev, and scores {dev_score(attempt)}")

    def _enter(self, name: str) -> None:
        logger.info("Phase: %s", name)
        self._phase, self._count = name, ""

    def _show_legend_once(self) -> None:
        if not self._legend_shown:
            self._legend_shown = True
            self.say(_LEGEND)

    def _saved(self, attempt: Attempt) -> None:
        if attempt.parents and attempt.outcome == "unfinished":
            self._unfinished.add(attempt.id)
        else:
            self._unfinished.discard(attempt.id)
        if attempt.complete:
            self._complete[attempt.id] = attempt
            self._best = leader(list(self._complete.values()))

    def _report(self, now: bool = False) -> None:
        """Print the status line if it is due. A terminal or a notebook redraws its own."""
        is_due = now or time.monotonic() > self._printed_at + _QUIET_S
        if is_due and not self._live:
            self._printed_at = time.monotonic()
            self._console.print(self._status())

    def _status(self) -> Text:
        parts = [self._phase + self._count]
        if len(self._unfinished) > 1 and self._estimates_time:
            parts.append(f"{len(self._unfinished)} attempts in flight")
        if self._best:
            parts.append(f"best on all of dev {percent(self._best.dev_score)}{self.scoring}")
            parts += self._budget_left()
        return Text(f"[{duration(self._ledger.spent.seconds)}] " + " | ".join(parts), style="dim")

    def _budget_left(self) -> list[str]:
        spent = self._ledger.spent + self._ledger.unconfirmed
        parts, seconds_left = [], []
        for unit, cap in self._caps.items():
            used = getattr(spent, unit)
            left = max(cap - used, 0)
            if unit != "seconds":
                parts.append(f"${left:,.2f} left" if unit == "usd" else f"{left:,.0f} {unit} left")
            if used:
                seconds_left.append(spent.seconds * left / used)
        if seconds_left and self._estimates_time:
            parts.append(f"about {duration(min(seconds_left))} left")
        return parts
