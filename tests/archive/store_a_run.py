"""Writes the small run that stands for the newest format: `python -m tests.archive.store_a_run`."""

import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path
from unittest.mock import patch

import coevo
from archive.database import FILE_NAME
from archive.formats import MIGRATIONS
from tests.coevo.campaigns import write_campaign
from tests.rig import ModelServer, copies_the_last_example, embed_words

target = Path(__file__).parent / "stored" / f"format-{len(MIGRATIONS)}"
target.mkdir(parents=True)
with (
    tempfile.TemporaryDirectory() as name,
    ModelServer(copies_the_last_example) as server,
    patch("coevo.running.engine.WorkerEmbedder", lambda *_: embed_words),
):
    folder = Path(name).resolve()
    file = write_campaign(folder, server.url, 52)
    sizes = 'target = "label"\ndev_size = 4\ntest_size = 4'
    file.write_text(file.read_text().replace('target = "label"', sizes))
    coevo.run(file, folder / "run")
    with closing(sqlite3.connect(folder / "run" / FILE_NAME, isolation_level=None)) as store:
        for table in ("meta", "attempts", "notes", "turns"):
            store.execute(
                f"UPDATE {table} SET record = replace(record, ?, '/project')", [str(folder)]
            )
        store.execute("VACUUM INTO ?", [str(target / FILE_NAME)])
(target / "report.json").write_text(coevo.open(target).report().model_dump_json())
