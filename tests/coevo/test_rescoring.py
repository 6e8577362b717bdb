"""Old and new scores never mix in a resumed run."""

import json
import sqlite3
from contextlib import closing

import pytest

import coevo
from coevo.running.campaign import open_test
from evaluators.scoring import scorers
from tests.coevo.campaigns import HOSTED, write_campaign

READS_A_FILE = """
import json
def score(task, answer):
    return answer in json.load(open("accepted.json")) or answer == task.answer
"""
IMPORTS_LAZILY = """
def score(task, answer):
    from rules import ACCEPTED
    return answer in ACCEPTED or answer == task.answer
"""
STATEFUL = """
import json
def tasks():
    return [{"prompt": f"Add {n}", "private": {"n": n}} for n in range(40)]
class Tools:
    def __init__(self):
        self.total = 0
    def add(self, n: int):
        self.total += n
        return TICKET
def score(task, answer, tools):
    return tools.total == task.private["n"] + len(json.load(open("accepted.json")))
"""
ADDS = "def run(task, client, tools): return str(tools.call('add', {'n': int(task.prompt[4:])}))"


def accept(folder, answers):
    (folder / "accepted.json").write_text(json.dumps(answers))
    (folder / "rules.py").write_text(f"ACCEPTED = {answers!r}")


def scored_by(folder, server, scorer, episodes):
    file = write_campaign(folder, server.url, episodes)
    text = file.read_text().replace('target = "label"', f'target = "label"\nscorer = "{scorer}"')
    file.write_text(text)
    return file


@pytest.mark.parametrize("source", [READS_A_FILE, IMPORTS_LAZILY], ids=["data file", "module"])
def test_a_scorer_whose_files_were_edited_is_refused_until_they_are_restored(
    tmp_path, server, embedded, source
):
    run = tmp_path / "run"
    (tmp_path / "mine.py").write_text(source)
    accept(tmp_path, [])
    coevo.run(scored_by(tmp_path, server, "mine.py", 20), run, test=False, progress=False)
    accept(tmp_path, ["I do not know."])
    file, calls = scored_by(tmp_path, server, "mine.py", 70), len(server.bodies)
    with pytest.raises(coevo.InputError, match=r"scorer has changed.*scored 0, and now scores 1"):
        coevo.run(file, run, progress=False)
    with pytest.raises(coevo.InputError, match="scorer has changed"):
        open_test(run, progress=False, trusted=[str(tmp_path / "mine.py")])
    assert len(server.bodies) == calls
    accept(tmp_path, [])
    assert coevo.run(file, run, progress=False).report().test.cells.baseline.value == 0


def test_an_answer_that_quotes_a_passed_variable_is_not_taken_for_a_changed_scorer(
    tmp_path, server, embedded, monkeypatch
):
    monkeypatch.setenv("SUPPORT_ADDRESS", "help@example.com")
    (tmp_path / "mine.py").write_text("def score(task, answer): return '@' in answer")
    for episodes in (20, 70):
        file = scored_by(tmp_path, server, "mine.py", episodes)
        file.write_text(
            file.read_text().replace("[harness]", '[harness]\nenv = ["SUPPORT_ADDRESS"]')
        )
        (tmp_path / "agent.py").write_text(
            "import os\ndef run(task, client, tools): return os.environ['SUPPORT_ADDRESS']"
        )
        run = coevo.run(file, tmp_path / "run", test=episodes > 20, progress=False)
    assert {episode.answer for episode in run.episodes("baseline", "dev")} == {"<SUPPORT_ADDRESS>"}
    assert run.report().test.cells.baseline.value == 1


def test_a_scorer_that_is_only_noisy_is_not_refused(tmp_path, server, embedded):
    noisy = "import secrets\ndef score(task, answer): return secrets.randbelow(1000) / 1000"
    (tmp_path / "mine.py").write_text(noisy)
    for episodes in (20, 70):
        file = scored_by(tmp_path, server, "mine.py", episodes)
        run = coevo.run(file, tmp_path / "run", test=episodes > 20, progress=False)
    assert run.report().test.n == 18


@pytest.mark.parametrize("ticket", ["1", "__import__('uuid').uuid4().hex"])
def test_stored_tool_calls_are_replayed_for_a_scorer_of_state(tmp_path, server, embedded, ticket):
    (tmp_path / "suite.py").write_text(STATEFUL.replace("TICKET", ticket))
    (tmp_path / "agent.py").write_text(ADDS)
    accept(tmp_path, [])
    rest = HOSTED[HOSTED.index("[policy]") :].format(url=server.url, episodes=60)
    (file := tmp_path / "campaign.toml").write_text(f'[suite]\nname = "suite.py"\n{rest}')
    coevo.run(file, tmp_path / "run", test=False, progress=False)
    assert coevo.run(file, tmp_path / "run", progress=False).report().test.cells.both.value == 1
    if ticket == "1":
        accept(tmp_path, ["one more"])
        with pytest.raises(coevo.InputError, match="scored 1, and now scores 0"):
            coevo.run(file, tmp_path / "run", progress=False)


def test_a_corrected_built_in_scorer_scores_the_stored_answers_again(
    tmp_path, server, embedded, monkeypatch
):
    every_label = " ".join(f"team_{number}" for number in range(6))
    server.reply = lambda messages: every_label if len(messages) > 1 else "team_0"
    file, folder = scored_by(tmp_path, server, "contains", 130), tmp_path / "run"
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(
            "evaluators.suites.table.suite.names_one_label",
            lambda task, answer, labels: scorers.contains(task, answer),
        )
        earlier_release.setattr("evaluators.arena.one_answer_share", lambda *_: 0.0)
        before = coevo.run(file, folder, progress=False).report()
    assert before.test.cells.both.value == 1 and before.best.operator == "mutate"
    with closing(sqlite3.connect(folder / "archive.sqlite")) as store, store:
        store.execute("UPDATE meta SET record = json_remove(record, '$.scored_by')")

    calls = len(server.bodies)
    run = coevo.run(file, folder, progress=False)
    after = run.report()
    assert len(server.bodies) == calls and after.spent.episodes == before.spent.episodes
    assert run.attempt(before.best.id).dev_score == 0 and after.best.operator == "seed"
    assert {episode.score for episode in run.episodes(before.best.id, "test")} == {0}
    assert after.verdict == "no_demonstrated_gain" and "scored again" in " ".join(after.warnings)
    assert "scored again" in (folder / "report.md").read_text()
