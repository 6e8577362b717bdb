"""Defines the result of `coevo.check`. Unlike the other views, it has to import the engine."""

from coevo.display import Displayed
from coevo.running import check
from coevo.text import printable
from coevo.views import Spend


class Check(Displayed, check.Check):
    """A check has the fields of `coevo check --json`, and shows itself as that command's text."""

    estimate: Spend  # type: ignore[assignment]
    spent: Spend  # type: ignore[assignment]

    def __str__(self) -> str:
        return printable(check.check_text(self))
