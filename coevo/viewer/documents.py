"""Renders the report as one self-contained HTML file, which can be sent to someone."""

from coevo.inspection.reader import Reader
from coevo.viewer.pages import Pages
from coevo.viewer.rendering import render


def report_html(run: Reader) -> str:
    pages = Pages(run)
    values = pages.overview()
    if values["report"].best and values["report"].baseline:
        values["changes"] = pages.diff()["changes"]
    return render(run, "overview", values, alone=True)
