"""The report as files that can be sent to someone: report.html and report.md."""

import tempfile
from pathlib import Path

from archive.errors import Stopped
from coevo.inspection.reader import Reader
from coevo.viewer.markdown import report_markdown
from coevo.viewer.pages import Pages
from coevo.viewer.rendering import render

NAMES = ("report.html", "report.md")


def report_html(run: Reader) -> str:
    pages = Pages(run)
    values = pages.overview()
    if values["report"].best and values["report"].baseline:
        values["changes"] = pages.diff()["changes"]
    return render(run, "overview", values, alone=True)


def leave_reports(folder: Path) -> None:
    run = Reader(folder)
    texts = dict(zip(NAMES, (report_html(run), report_markdown(run)), strict=True))
    try:
        # Moved into place, so that neither is ever half written, nor written through a link.
        with tempfile.TemporaryDirectory(prefix=".", dir=folder) as scratch:
            for name, text in texts.items():
                (Path(scratch) / name).write_text(text, encoding="utf-8")
                (Path(scratch) / name).replace(folder / name)
    except OSError as error:
        raise Stopped(f"The run has ended, but its report cannot be written: {error}.") from error
