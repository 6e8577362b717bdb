"""A run keeps a log in its folder, and leaves the calling program's logging as it was."""

import logging
import os
import pty
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

import coevo
from archive.concurrency import in_background
from archive.layers import OUR_PACKAGES
from coevo.run_log import logging_a_run, open_log_file
from meta_agent.loop.search_loop import SearchLoop
from tests.coevo.campaigns import write_campaign
from tests.coevo.quick_cli import quick_cli, quick_command

KEY = "made-up-0123456789"
LOGS_AT_EACH_LEVEL = """
import logging
from meta_agent.loop.search_loop import SearchLoop

def run(loop, original=SearchLoop.run):
    logging.getLogger("evaluators.part").debug("A [bold]detail")
    return original(loop)

SearchLoop.run = run
"""


@pytest.fixture
def run(tmp_path, server, embedded):
    def run(episodes=20, **options):
        file = write_campaign(tmp_path, server.url, episodes)
        return coevo.run(file, tmp_path / "run", **{"test": False, "progress": False} | options)

    return run


@pytest.fixture
def log(tmp_path):
    return tmp_path / "run" / "coevo.log"


def configuration():
    loggers = [logging.getLogger(name) for name in ("", *OUR_PACKAGES)]
    return [(logger.level, logger.propagate, list(logger.handlers)) for logger in loggers]


def test_the_log_has_phases_warnings_and_the_end_and_grows_on_resume(run, log, monkeypatch):
    def warns(loop, original=SearchLoop.run):
        for _ in range(2):
            loop._search.store.warn("Something is odd.")
        logging.getLogger("model_ops.part").debug("A detail")
        return original(loop)

    monkeypatch.setattr(SearchLoop, "run", warns)
    run()
    first = log.read_text()
    assert re.search(r"(?m)^\d{4}-\d\d-\d\d \d\d:\d\d:\d\d INFO .*Phase: loading models$", first)
    assert "meta_agent.loop.graph" in first and first.endswith("The run finished.\n")
    assert len(re.findall("WARNING.*Something is odd", first)) == 1 and "A detail" not in first
    run(60, test=True)
    text = log.read_text()
    assert text.startswith(first) and "Resuming" in text and "Verdict: " in text
    assert "DEV 7" not in text and "TEST 7" not in text


def test_an_unexpected_error_is_logged_without_keys_or_control_characters(
    run, log, monkeypatch, caplog
):
    def fails(loop):
        raise RuntimeError(f"\x1b[2J{KEY} \udc80\n2030-01-01 forged")

    monkeypatch.setenv("SOME_API_KEY", KEY)
    monkeypatch.setattr(SearchLoop, "run", fails)
    before = configuration()
    with pytest.raises(RuntimeError):
        run()
    text = log.read_text()
    assert "Traceback" in text and "<SOME_API_KEY>" in text and configuration() == before
    assert KEY not in text and "\x1b" not in text and "\n2030" not in text
    assert "<SOME_API_KEY>" in caplog.text and KEY not in caplog.text  # the caller's own handler


def test_a_stop_is_logged_with_its_cause(run, log, server):
    server.reply = lambda _: 401
    with pytest.raises(coevo.Stopped) as stop:
        run()
    assert f"can be resumed: {str(stop.value)[:20]}" in log.read_text()
    assert "Traceback" not in log.read_text()


@pytest.mark.parametrize("text", ["mine", ""])
def test_a_users_own_log_is_never_touched(run, log, text, capsys):
    log.parent.mkdir()
    log.write_text(text)
    with pytest.raises(coevo.InputError, match=r"coevo\.log"):
        run()
    log.unlink()
    run()
    log.write_text(text)
    assert run(40, progress=True).report().phase == "done"
    assert log.read_text() == text and "keeps no log" in capsys.readouterr().err


def test_the_log_is_not_written_through_a_link(run, log, tmp_path):
    run()
    elsewhere = log.rename(tmp_path / "elsewhere")
    log.symlink_to(elsewhere)
    before = elsewhere.read_text()
    with pytest.raises(coevo.InputError, match=r"coevo\.log is a link"):
        run(40)
    with logging_a_run():  # as if the link were made after the folder was checked
        assert "keeps no log" in open_log_file(log.parent)
    assert elsewhere.read_text() == before


def test_two_runs_in_one_process_keep_separate_logs(tmp_path):
    both = threading.Barrier(2, timeout=30)

    def logs(name):
        (tmp_path / name).mkdir()
        with logging_a_run():
            open_log_file(tmp_path / name)
            both.wait()
            in_background(lambda: logging.getLogger("archive.part").info("From %s", name)).result()
            both.wait()

    before = configuration()
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(logs, "ab"))
    for name in "ab":
        assert re.findall(r"From (\w)", (tmp_path / name / "coevo.log").read_text()) == [name]
    assert configuration() == before


@pytest.mark.parametrize(
    ("setup", "printed"),
    [
        ("", []),
        ("logging.basicConfig()", ["warning"]),
        ("logging.basicConfig(level='DEBUG')", ["debug", "info", "warning"]),
        ("logging.basicConfig(); logger.setLevel('INFO')", ["info", "warning"]),
        ("logging.basicConfig(); logging.getLogger('archive').setLevel('ERROR')", []),
    ],
)
def test_a_program_sees_only_the_records_that_it_asked_for(setup, printed):
    script = f"""
import logging
from coevo.run_log import logging_a_run
logger = logging.getLogger("archive.part")
{setup}
def log():
    for level in ("debug", "info", "warning"):
        getattr(logger, level)("at " + level)
with logging_a_run():
    log()
log()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0 and re.findall(r"at (\w+)", done.stderr) == 2 * printed


def test_verbose_prints_the_log_and_leaves_json_alone(tmp_path, server):
    file = write_campaign(tmp_path, server.url)
    done = quick_cli("check", file, "--json", "--verbose")
    assert "Phase: loading models" in done.stderr and done.stdout.startswith("{")


def test_verbose_prints_debug_records_above_the_live_progress_line(tmp_path, server, log):
    file = write_campaign(tmp_path, server.url, 20)
    arguments = "run", file, "--out", tmp_path / "run", "--no-test", "--verbose"
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "200"}
    words, screen = quick_command(*arguments, prelude=LOGS_AT_EACH_LEVEL), b""
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=theirs, env=environment) as run:
        os.close(theirs)
        with suppress(OSError):  # which is how a closed terminal ends
            while chunk := os.read(ours, 1 << 16):
                screen += chunk
    os.close(ours)
    assert run.returncode == 0 and "detail" not in log.read_text()
    # The progress line is erased, and the record is then printed in its place.
    assert re.search(rb"\x1b\[2K[\d :-]+ DEBUG +evaluators.part: A \[bold\]detail\r\n", screen)
