"""A stored run opens in every later release. See docs/architecture.md to change the format."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import coevo
from archive.database import FILE_NAME, Database
from archive.formats import MIGRATIONS
from archive.store import Store

STORED = Path(__file__).parent / "stored"


@pytest.fixture(params=range(1, len(MIGRATIONS) + 1))
def stored(request, tmp_path):
    return shutil.copytree(STORED / f"format-{request.param}", tmp_path / "run")


def holds(new, old):
    """Fields may be added, and none lost or changed."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    return new == (pytest.approx(old) if isinstance(old, float) else old)


def test_a_stored_run_opens_whole(stored):
    run, then = coevo.open(stored), json.loads((stored / "report.json").read_text())
    assert holds(run.report().model_dump(mode="json"), then)
    attempts = [attempt for attempt in run.attempts() if attempt.pairing]
    episodes = [
        e for a in attempts for s in ("train", "dev", "test") for e in run.episodes(a.id, s)
    ]
    assert len(episodes) == then["spent"]["episodes"] and all(map(run.task, episodes))
    assert run.dialogue(attempts[1].id) and run.harness().id in run.lineage()


def rename_hypotheses(connection):
    connection.execute("UPDATE attempts SET record = json_set(record, '$.hypothesis', 'new')")


def test_a_reader_migrates_a_copy_and_a_writer_the_store(stored):
    before = (stored / FILE_NAME).read_bytes()
    MIGRATIONS.append(rename_hypotheses)
    try:
        assert coevo.open(stored).attempt().hypothesis == "new"
        assert (stored / FILE_NAME).read_bytes() == before
        with closing(Database(stored, writable=True)) as database:
            assert Store(database).attempts.all()[0].hypothesis == "new"
    finally:
        MIGRATIONS.pop()
    with pytest.raises(coevo.InputError, match="Upgrade coevo"):
        coevo.open(stored)


def test_a_migration_that_fails_changes_nothing(stored):
    def fail(connection):
        raise sqlite3.OperationalError("disk is full")

    MIGRATIONS.extend([rename_hypotheses, fail])
    try:
        with pytest.raises(coevo.InputError, match="disk is full"):
            Database(stored, writable=True)
    finally:
        del MIGRATIONS[-2:]
    assert coevo.open(stored).attempt().hypothesis != "new"
