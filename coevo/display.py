"""Lets a result of the Python API show itself as its report, in a notebook and when printed."""

import html
from typing import Any

from coevo.text import printable

# The classes stop Jupyter from typesetting the text between two dollar signs.
_BLOCK = '<pre class="tex2jax_ignore mathjax_ignore" style="white-space: pre-wrap">{}</pre>'
_EMPHASISED = ("Verdict", "Warning", "Result")


class Displayed:
    """Shows `str(self)` in IPython. The text may be a model's or a user's, so it is escaped."""

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(printable(str(self)))

    def _repr_html_(self) -> str:
        lines = map(html.escape, printable(str(self)).split("\n"))
        marked = (f"<b>{line}</b>" if line.startswith(_EMPHASISED) else line for line in lines)
        return _BLOCK.format("\n".join(marked))
