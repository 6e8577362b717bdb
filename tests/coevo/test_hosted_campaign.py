"""Whole campaigns against a scripted model on a loopback port."""

import re
import signal
import subprocess
import sys
import threading
from types import SimpleNamespace

import pytest

import coevo
from archive.database import Database
from archive.store import Store
from tests.coevo.campaigns import cli, cli_json, command, run_exported, write_campaign
from tests.rig import ModelServer, copies_the_last_example

# Keeps all that it is shown, and makes a harmless edit.
RECORDING_PROPOSER = """
import os, pathlib, sys
seen = [os.environ["COEVO_BRIEF"], *pathlib.Path("..").rglob("*.*")]
with open(sys.argv[1], "a") as log:
    log.write("".join(pathlib.Path(path).read_text() for path in seen))
with open("harness.py", "a") as harness:
    harness.write("pass\\n")
"""


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """Run from the command line: interrupted in the middle of the search, then continued."""
    folder, midway, stopped = (
        tmp_path_factory.mktemp("hosted"),
        threading.Event(),
        threading.Event(),
    )

    def reply(messages):
        if len(server.bodies) > 44 and not stopped.is_set():
            midway.set()
            stopped.wait(60)
        return copies_the_last_example(messages)

    with ModelServer(reply) as server:
        arguments = "run", write_campaign(folder, server.url), "--out", folder / "run"
        with subprocess.Popen(command(*arguments), stderr=subprocess.PIPE, text=True) as process:
            assert midway.wait(180)
            live = cli_json("report", folder / "run")
            second = cli(*arguments, status=2).stderr
            process.send_signal(signal.SIGTERM)
            process.communicate(timeout=30)
        stopped.set()
        interrupted = cli_json("report", folder / "run")
        done = cli(*arguments)
        yield SimpleNamespace(
            run=folder / "run", server=server, done=done, live=live, second=second,
            interrupted=interrupted, status=process.returncode,
        )  # fmt: skip


def test_a_progress_line_shows_a_gain_that_adds_up_with_its_parents_score(finished):
    figures = r"(?m)^\w{8}  \w+ +~?([\d.]+)% +([-+][\d.]+)  \w{8} +~?([\d.]+)%"
    lines = re.findall(figures, finished.done.stderr)
    assert lines
    for child, gain, parent in lines:
        assert float(child) == pytest.approx(min(max(float(parent) + float(gain), 0), 100), abs=1.1)


def test_a_hosted_model_evolves_the_harness_alone_and_says_so(finished):
    report = cli_json("report", finished.run)
    assert (report["verdict"], report["evolves"]) == ("gain", ["harness"])
    assert "the harness alone" in finished.done.stdout and "price unknown" in finished.done.stdout
    cells = report["test"]["cells"]
    assert cells["model_only"] == cells["baseline"] and cells["harness_only"] == cells["both"]
    assert {row["operator"] for row in cli_json("ls", finished.run)} <= {
        "seed",
        "mutate",
        "crossover",
    }
    assert "best on all of dev" in finished.done.stderr and "episodes left" in finished.done.stderr
    testing = [line for line in finished.done.stderr.splitlines() if "] running the test" in line]
    assert testing and not any("about" in line for line in testing)


def test_the_json_has_the_fixed_fields(finished):
    report, rows = cli_json("report", finished.run), cli_json("ls", finished.run)
    assert report["tasks"] == {"train": 24, "dev": 12, "test": 18}
    assert report["spent"].keys() == {"episodes", "tokens", "usd", "seconds"}
    assert report["spent"]["episodes"] <= 130 and report["stop_reason"] == "budget_episodes"
    test = report["test"]
    assert (test["n"], test["opened"]) == (18, 1)
    for estimate in (test["gain"], test["interaction"], *test["cells"].values()):
        assert estimate["low"] <= estimate["value"] <= estimate["high"]
    assert rows[0].keys() >= {"id", "operator", "parents", "outcome", "dev_score", "dev_n"}
    assert report["best"] in rows and report["controls"]["split"] == "test"


def test_a_run_can_be_read_while_live_and_stopped_and_repeats_no_finished_episode(finished):
    assert (finished.live["phase"], finished.live["verdict"]) == ("searching", None)
    assert "another process" in finished.second
    assert (finished.status, finished.interrupted["stop_reason"]) == (3, "interrupted")
    billed = cli_json("report", finished.run)["spent"]["tokens"] // 10
    assert 0 < len(finished.server.bodies) - billed <= 8  # those in flight at the stop


def test_the_report_accounts_for_the_whole_cost(finished):
    report = cli_json("report", finished.run)
    assert sum(cost["tokens"] for cost in report["costs"].values()) == report["spent"]["tokens"]
    assert report["costs"]["test"]["episodes"] >= 36 and report["costs"]["mutate"]["episodes"]
    best = report["breakdown"]["overall"]["best"]
    assert (best["tokens"], best["calls"]) == (10, 1)
    assert report["test"]["dev_gap"] == pytest.approx(report["best"]["dev_score"] - best["score"])


def test_compare_pairs_runs_that_share_a_test_and_says_which_do_not(
    finished, tmp_path, server, embedded
):
    file = write_campaign(tmp_path, server.url, 60, "[search]\noperators = []\nracing = false")
    coevo.run(file, tmp_path / "idle", progress=False)
    (tmp_path / "test.csv").write_text((tmp_path / "test.csv").read_text().replace("TEST", "OTHER"))
    coevo.run(file, tmp_path / "other", test=False, progress=False)
    runs = tmp_path / "idle", finished.run, tmp_path / "other"
    idle, evolved, other = cli_json("compare", *runs)
    assert evolved["over_first"]["value"] == evolved["score"]["value"] - idle["score"]["value"] > 0
    assert (other["same_test"], other["over_first"], other["verdict"]) == (False, None, None)
    assert f"do not compare with the first run's in {runs[2]}" in cli("compare", *runs).stdout


def test_show_gives_the_hypothesis_and_the_diff(finished):
    best = coevo.open(finished.run).attempt("best")
    shown = cli("show", finished.run, best.id[:5]).stdout
    assert best.hypothesis in shown and "+@nearest_examples" in shown
    assert f"* {best.id}" in cli("ls", finished.run).stdout
    assert "no attempt" in cli("show", finished.run, "zzz", status=2).stderr


def test_the_export_runs_without_coevo_and_overwrites_nothing(finished, tmp_path):
    cli("export", finished.run, "--to", tmp_path / "agent")
    assert (tmp_path / "agent" / "harness" / "harness.py").is_file()
    assert run_exported(tmp_path / "agent", "ticket 1x on fraud") == "team_2"
    assert (
        "exists already" in cli("export", finished.run, "--to", tmp_path / "agent", status=2).stderr
    )


def test_the_engine_does_not_import_torch():
    script = (
        "import sys, coevo.running.campaign, coevo.exporting.export, faiss; "
        "import model_ops.gateway.litellm_client as p; "
        "p.load_litellm(); sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


def test_no_dev_or_test_text_reaches_a_proposer_or_the_index(tmp_path, server, embedded):
    (tmp_path / "propose.py").write_text(RECORDING_PROPOSER)
    (tmp_path / "seen.txt").touch()
    words = [sys.executable, "propose.py", str(tmp_path / "seen.txt")]
    file = write_campaign(
        tmp_path, server.url, more=f'[proposer]\nkind = "command"\ncommand = {words}'
    )
    run = coevo.run(file, tmp_path / "run", test=False, progress=False)
    shown = (tmp_path / "seen.txt").read_text()
    notes = "".join(note.text for note in Store(Database(run.path)).notes.all())
    assert "TRAIN 70" in shown and "train tasks failed" in notes
    assert "DEV 70" not in shown + notes and "TEST 70" not in shown + notes
    # Before it is opened, the test has not been embedded, sent to the model or even stored.
    stored = b"".join(path.read_bytes() for path in run.path.glob("archive.sqlite*"))
    assert b"DEV 70" in stored and b"TEST 70" not in stored
    assert "TEST 70" not in "".join(embedded) + repr(server.bodies)


def test_the_test_waits_to_be_asked_for_and_a_raised_budget_extends_the_run(
    tmp_path, server, embedded
):
    from coevo.running.campaign import open_test

    def run(episodes, **options):
        file = write_campaign(tmp_path, server.url, episodes)
        return coevo.run(file, tmp_path / "run", progress=False, **options).report()

    first = run(20, test=False)
    assert (first.verdict, first.test, first.controls.split) == (None, None, "dev")
    open_test(tmp_path / "run", progress=False)
    assert coevo.open(tmp_path / "run").report().verdict == "no_demonstrated_gain"
    extended = run(130)
    assert (extended.verdict, extended.test.opened, extended.test.reused) == ("gain", 2, True)
    calls = len(server.bodies)
    assert run(130).test == extended.test and len(server.bodies) == calls

    (tmp_path / "test.csv").write_text((tmp_path / "test.csv").read_text().replace("_1", "_2"))
    with pytest.raises(coevo.InputError, match=r"changed since it started: .*the test tasks"):
        coevo.run(tmp_path / "campaign.toml", tmp_path / "run", progress=False)


def test_a_refused_key_stops_the_run_and_the_same_call_continues_it(tmp_path, server, embedded):
    file, server.reply = write_campaign(tmp_path, server.url, 60), lambda _: 401
    with pytest.raises(coevo.Stopped, match="Check the key"):
        coevo.run(file, tmp_path / "run", progress=False)
    server.reply = copies_the_last_example
    assert coevo.run(file, tmp_path / "run", progress=False).report().test.n == 18


def test_an_interrupted_test_is_continued_as_the_same_opening(tmp_path, server, embedded):
    file = write_campaign(tmp_path, server.url, 60)
    server.reply = lambda messages: 401 if "TEST" in messages[-1]["content"] else "team_0"
    with pytest.raises(coevo.Stopped):
        coevo.run(file, tmp_path / "run", progress=False)
    assert coevo.open(tmp_path / "run").report().verdict is None
    server.reply = lambda messages: "team_0"
    assert coevo.run(file, tmp_path / "run", progress=False).report().test.opened == 1


@pytest.mark.parametrize(("examples", "answer"), [("labelled", "24"), ("own", "4"), ("none", "0")])
def test_the_example_pool_is_what_the_setting_says(tmp_path, server, embedded, examples, answer):
    file = write_campaign(tmp_path, server.url, 40)
    file.write_text(file.read_text().replace("[harness]", f'[harness]\nexamples = "{examples}"'))
    counting = "'team_1' if 'TRAIN' in task.prompt else str(len(tools.examples('x', 99)))"
    (tmp_path / "agent.py").write_text(f"def run(task, client, tools): return {counting}")
    run = coevo.run(file, tmp_path / "run", test=False, progress=False)
    assert {episode.answer for episode in run.episodes()} == {answer}


def test_the_report_warns_of_a_winner_that_does_not_call_the_model(tmp_path, server, embedded):
    file = write_campaign(tmp_path, server.url, 50)
    (tmp_path / "agent.py").write_text("def run(task, client, tools): return 'team_1'")
    warnings = coevo.run(file, tmp_path / "run", progress=False).report().warnings
    assert "did not call the model on 18 of 18" in " ".join(warnings)
