"""Keeps a status line up to date under a notebook's cell, which has no cursor to move."""

import sys
import threading
from collections.abc import Callable

from archive.concurrency import in_background

_REFRESH_S = 1.0


def in_a_notebook() -> bool:
    """Return whether this process is a Jupyter kernel. It never imports IPython."""
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


class NotebookStatus:
    """Shows one line of plain text, and replaces it whenever it changes."""

    def __init__(self, text: Callable[[], str]) -> None:
        self._text, self._done = text, threading.Event()

    def start(self) -> None:
        display = sys.modules["IPython.display"].display
        self._line = display({"text/plain": self._text()}, raw=True, display_id=True)
        self._refreshing = in_background(self._refresh)

    def stop(self) -> None:
        self._done.set()
        self._refreshing.result()
        self._line.update({"text/plain": ""}, raw=True)

    def _refresh(self) -> None:
        shown = ""
        while not self._done.wait(_REFRESH_S):
            if (text := self._text()) != shown:
                self._line.update({"text/plain": text}, raw=True)
                shown = text
