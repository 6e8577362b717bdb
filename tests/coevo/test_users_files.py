"""coevo never changes or removes a file that it did not write."""

import fcntl
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from unittest.mock import Mock

import pytest

import coevo
from archive.concurrency import CancelToken
from archive.database import Database
from archive.ledger import Ledger
from archive.records import Checkpoint, MergeRecipe
from archive.store import Store
from coevo.terminal.demo import write_demo
from coevo.terminal.starter import Starter, write_starter
from model_ops.checkpoints.manager import Checkpoints
from model_ops.checkpoints.model_files import folder_id
from tests.coevo.campaigns import cli, write_campaign

STORED = Path(__file__).parents[1] / "archive" / "stored" / "format-1"


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def put(file, text="mine"):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)
    return file


@pytest.fixture
def run_in(tmp_path, server, embedded):
    def run_in(folder, episodes=20):
        file = write_campaign(tmp_path, server.url, episodes)
        return coevo.run(file, folder, test=False, progress=False)

    return run_in


def assert_refused_untouched(run_in, folder, named, out=None):
    before = contents(folder)
    with pytest.raises(coevo.InputError, match=named):
        run_in(out or folder)
    assert contents(folder) == before


@pytest.mark.parametrize(
    "name",
    [
        *("report.md", "report.html", "stop", "lock", "workers.log", "archive.sqlite-wal"),
        *(f"checkpoints/{part}/a" for part in ("building", "serving", "0123456789abcdef")),
        "inbox/a",
    ],
)
def test_a_folder_that_holds_one_of_a_runs_names_is_refused(tmp_path, run_in, name):
    put(tmp_path / "out" / name)
    assert_refused_untouched(run_in, tmp_path / "out", name.removesuffix("/a"))


def test_the_folder_is_checked_by_whatever_path_it_is_named(tmp_path, run_in):
    folder = put(tmp_path / "out" / "report.md").parent
    assert_refused_untouched(run_in, folder, "report.md", out=folder / "new" / "..")


@pytest.mark.parametrize(("version", "journal"), [(0, "delete"), (1, "wal"), (7, "delete")])
def test_another_programs_database_is_refused(tmp_path, run_in, version, journal):
    (folder := tmp_path / "out").mkdir()
    with closing(sqlite3.connect(folder / "archive.sqlite")) as theirs:
        theirs.executescript(
            f"PRAGMA journal_mode = {journal}; PRAGMA user_version = {version}; "
            "CREATE TABLE mail (text); INSERT INTO mail VALUES ('hello');"
        )
    assert_refused_untouched(run_in, folder, "not coevo's store")


def test_other_files_and_what_an_early_kill_leaves_do_not_stand_in_the_way(tmp_path, run_in):
    mine = [put(tmp_path / name) for name in ("README.md", "checkpoints/best.pt")]
    for name in ("lock", "stop", "archive.sqlite"):
        (tmp_path / name).touch()
    assert run_in(tmp_path).report().phase == "done"
    assert [file.read_text() for file in mine] == ["mine", "mine"]


def test_a_report_that_the_user_edited_stays_and_the_other_is_refreshed(tmp_path, run_in):
    run = run_in(tmp_path / "run").path
    edited = (run / "report.md").read_text().replace("What it cost", "What we paid")
    old_html = (run / "report.html").read_text()
    put(run / "report.md", edited)
    run_in(run, 40)
    assert (run / "report.md").read_text() == edited
    assert (run / "report.html").read_text() != old_html
    (run / "report.html").unlink()
    (run / "report.html").symlink_to(notes := put(tmp_path / "notes"))
    run_in(run, 40)
    run_in(run, 50)
    assert (run / "report.md").read_text() == edited
    assert (run / "report.html").is_symlink() and notes.read_text() == "mine"


@pytest.mark.parametrize("edit", [None, "appended", "reworded later"])
def test_a_report_from_before_hashes_were_kept_is_refreshed_unless_edited(tmp_path, run_in, edit):
    run = run_in(tmp_path / "run").path
    (run / ".reports.sha256").unlink(missing_ok=True)
    # Both are laid out as format 1's were.
    page = "<!doctype html>\n<title>Report · run</title>\n<script></script>\n</body>\n</html>"
    written_at = put(run / "report.html", page).stat().st_mtime
    text = "# run\n\n**The seed won.**\n\n## What it cost\n\n| episodes |\n"
    report = put(run / "report.md", text := text + "My own remark.\n" * (edit == "appended"))
    os.utime(report, (written_at, written_at + (60 if edit == "reworded later" else 0)))
    old_html = (run / "report.html").read_text()
    run_in(run, 40)
    assert (report.read_text() == text) == bool(edit)
    assert (run / "report.html").read_text() != old_html


def test_a_users_stop_file_and_linked_checkpoints_in_a_run_are_refused(tmp_path, run_in):
    run = shutil.copytree(STORED, tmp_path / "run")
    put(run / "stop", "#!/bin/sh")
    assert_refused_untouched(run_in, run, "stop")
    (run / "stop").unlink()
    (run / "checkpoints").symlink_to(put(tmp_path / "models" / "building" / "a").parents[1])
    assert_refused_untouched(run_in, run, "checkpoints is a link")


def test_making_room_drops_only_merges_that_are_as_coevo_wrote_them(tmp_path, monkeypatch):
    monkeypatch.setattr("model_ops.checkpoints.manager.count_parameters", lambda _: 1)
    database, folder = Database(tmp_path, writable=True), tmp_path / "checkpoints"
    store, recipe = Store(database), MergeRecipe(method="linear", weights=[1, 1])

    def weights(text):
        made = put(tmp_path / "new" / "model.safetensors", text).parent
        return made.rename(folder / folder_id(made))

    mine = [put(folder / name / "a.txt") for name in ("0123456789abcdef", "building")]
    dropped, annotated, copied_in = weights("1"), weights("2"), weights("3")
    for merge in (dropped, annotated):
        store.checkpoints.put(merge.name, Checkpoint(id=merge.name, kind="merge", recipe=recipe))
    mine += [put(annotated / "NOTES.md"), copied_in]
    Checkpoints(
        store, Ledger(database, {}), CancelToken(), tmp_path, Mock(), Mock(), Mock()
    ).keep_only([])
    assert all(path.exists() for path in mine) and not dropped.exists()


def test_forgetting_a_false_start_keeps_a_users_own_table(tmp_path):
    with closing(Database(tmp_path, writable=True)) as database:
        database.rows("CREATE TABLE mine AS SELECT 1")
        Store(database).warn("A false start.")
        database.start_over()
        assert database.rows("SELECT * FROM mine") and not Store(database).state.warnings


def test_stop_leaves_another_programs_folder_alone(tmp_path):
    put(tmp_path / "stop")
    with (tmp_path / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert "not a run folder" in cli("stop", tmp_path, status=2).stderr
    assert (tmp_path / "stop").read_text() == "mine"


def test_init_writes_through_no_link_and_over_no_file(tmp_path):
    (tmp_path / "campaign.toml").symlink_to(tmp_path / "elsewhere")
    put(tmp_path / "old" / "campaign.toml")
    before = contents(tmp_path)
    for folder in (tmp_path, tmp_path / "new" / ".." / "old"):
        with pytest.raises(coevo.InputError, match="exists already"):
            write_starter(folder, Starter())
    assert contents(tmp_path) == before


@pytest.mark.parametrize("name", ["campaign/data/train.jsonl", "report.md"])
def test_the_demo_writes_nothing_into_a_folder_that_has_its_names(tmp_path, name):
    put(tmp_path / name)
    assert_refused_untouched(lambda out: write_demo(out, None), tmp_path, "--out")
