"""Keeps report.html and report.md in the run folder, but never touches one that the user wrote.

A report counts as coevo's own as long as it still has the hash that was recorded on writing it.
"""

import hashlib
import os
import re
import tempfile
from contextlib import suppress
from pathlib import Path

from archive.database import FILE_NAME
from archive.errors import Stopped
from coevo.inspection.reader import Reader
from coevo.run_lock import REPORT_HASHES, REPORTS
from coevo.viewer.documents import report_html
from coevo.viewer.markdown import report_markdown

_RENDERERS = dict(zip(REPORTS, (report_html, report_markdown), strict=True))
# How the reports of a format-1 run were laid out. Their hashes were not recorded.
_FORMAT_1_LAYOUTS = {
    "report.html": rb"\s*<!doctype html>\n(?s:.*)<title>Report \xc2\xb7 (?s:.*)"
    rb"</script>\n</body>\n</html>",
    "report.md": rb"# .*\n\n\*\*.*\*\*\n"
    rb"(?:(?:Every score is |> Warning: |\| |Interaction: |- \*\*).*\n|\n)*"
    rb"## What it cost\n\n(?:\|.*\|\n)+"
    rb"(?:\n## What changed, and why\n\n(?:\|.*\|\n)+(?:\n(`{3,})diff\n(?:(?!\1).*\n)*\1\n)?)?",
}
# An unedited report was written within this long of the store, and of the other report.
_AFTER_THE_STORE_S, _AFTER_THE_OTHER_S = 30.0, 0.5


def _hash_line(file: Path) -> str:
    return f"{hashlib.sha256(file.read_bytes()).hexdigest()}  {file.name}\n"


def _regular_reports(folder: Path) -> list[Path]:
    files = [folder / name for name in REPORTS]
    return [file for file in files if file.is_file() and not file.is_symlink()]


def _record_hashes(folder: Path, reports: list[Path], scratch: Path) -> None:
    (scratch / REPORT_HASHES).write_text("".join(map(_hash_line, reports)))
    (scratch / REPORT_HASHES).replace(folder / REPORT_HASHES)


def _is_unedited(file: Path, run: Reader) -> bool:
    """Guess whether a report that has no recorded hash is still as an older release wrote it.

    Both reports were written together as the run ended, so one with a later time has been edited.
    """
    text, written_at = file.read_bytes(), file.stat().st_mtime
    if not re.fullmatch(_FORMAT_1_LAYOUTS[file.name], text):
        return False
    latest = min(
        (run.path / FILE_NAME).stat().st_mtime + _AFTER_THE_STORE_S,
        *(report.stat().st_mtime + _AFTER_THE_OTHER_S for report in _regular_reports(run.path)),
    )
    return written_at <= latest or text == _RENDERERS[file.name](run).encode()


def recognise_old_reports(run: Reader) -> None:
    """Record the hashes of a format-1 run's reports. Call it before the store is written to."""
    folder = run.path
    reports = _regular_reports(folder)
    if (folder / REPORT_HASHES).exists() or not reports:
        return
    # If the folder cannot be written, the engine is about to say so.
    with suppress(OSError), tempfile.TemporaryDirectory(prefix=".", dir=folder) as scratch:
        _record_hashes(folder, [file for file in reports if _is_unedited(file, run)], Path(scratch))


def remove_reports(folder: Path) -> None:
    """Remove the reports that nobody has edited since coevo wrote them."""
    if (folder / REPORT_HASHES).is_file():
        recorded = (folder / REPORT_HASHES).read_text(errors="replace")
        for file in _regular_reports(folder):
            if _hash_line(file) in recorded:
                file.unlink()


def write_reports(folder: Path) -> list[Path]:
    """Write both reports afresh, and return those that were left because they are the user's."""
    run = Reader(folder)
    try:
        with tempfile.TemporaryDirectory(prefix=".", dir=folder) as scratch:
            drafts = [Path(scratch, name) for name in REPORTS]
            for draft in drafts:
                draft.write_text(_RENDERERS[draft.name](run), encoding="utf-8")
            remove_reports(folder)
            _record_hashes(folder, drafts, Path(scratch))
            kept = [folder / name for name in REPORTS if os.path.lexists(folder / name)]
            for draft in drafts:  # each is moved into place, so that none is ever half written
                if folder / draft.name not in kept:
                    draft.rename(folder / draft.name)
    except OSError as error:
        raise Stopped(f"The run has ended, but its report cannot be written: {error}.") from error
    return kept
