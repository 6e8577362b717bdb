"""What can go wrong before and during an unattended run."""

import shutil
import threading
import time
from collections import namedtuple

import pytest

import coevo
from coevo.run_lock import stop
from coevo.running.campaign import open_test
from coevo.running.check import check_campaign, check_text
from meta_agent.loop.graph import AttemptGraph
from tests.coevo.campaigns import write_campaign
from tests.rig import DIRECT, copies_the_last_example

KEY = "made-up-0123456789"


def edit(file, old, new):
    file.write_text(file.read_text().replace(old, new))
    return file


def with_scorer(file, source):
    (file.parent / "mine.py").write_text(source)
    return edit(file, 'target = "label"', 'target = "label"\nscorer = "mine.py"')


def test_check_tries_real_episodes_estimates_the_cost_and_warns(tmp_path, server, embedded):
    file = write_campaign(tmp_path, server.url, 60)
    edit(file, "[harness]", "usd_per_million_tokens = [1000, 1000]\n[harness]")
    with_scorer(file, "def score(task, answer): return answer[0] == 'z'")
    check = check_campaign(file, progress=False)
    assert (check.estimate.episodes, check.estimate.tokens, check.for_the_search) == (60, 600, 12)
    assert check.estimate.usd == pytest.approx(0.6) and 0.3 < check.detectable_gain < 0.7
    assert check.spent.tokens == 10 * len(server.bodies) and "TEST" not in repr(server.bodies)
    said = check_text(check)
    for warning in ("context length", "fails on an empty", "rewards nonsense", "0%", "nothing to"):
        assert warning in said
    assert 'Its first answer was "I do not know."' in said


def test_check_does_not_score_a_seed_on_its_own_examples(tmp_path, server, embedded):
    def repeats_a_shown_answer(messages):
        texts = [message["content"] for message in messages]
        return texts[texts.index(texts[-1]) + 1] if texts[-1] in texts[:-1] else "I do not know."

    server.reply = repeats_a_shown_answer
    file = edit(write_campaign(tmp_path, server.url), "agent.py", "template:few_shot")
    check = check_campaign(file, progress=False)
    assert check.seeds[0].n > 4 and check.seeds[0].score == 0
    assert any("The best seed scored 0%" in warning for warning in check.warnings)


@pytest.mark.parametrize(("reply", "warns"), [("It is 77.", False), ("I cannot say.", True)])
def test_a_short_trial_blames_the_format_only_if_the_scorer_cannot_read_the_answers(
    tmp_path, server, embedded, reply, warns
):
    server.reply = lambda _: reply
    file = edit(
        write_campaign(tmp_path, server.url, 80), "[policy]", 'scorer = "numeric"\n[policy]'
    )
    for split in ("train", "dev", "test"):
        edit(tmp_path / f"{split}.csv", "team_", "")
    check = check_campaign(file, progress=False)
    assert check.seeds[0].n < 16 and check.seeds[0].score == 0
    assert any("form the scorer wants" in warning for warning in check.warnings) == warns


def test_a_proposers_bad_key_is_found_before_any_episode(tmp_path, server, embedded):
    proposer = f'[proposer]\nkind = "llm"\nmodel = "openai/other"\napi_base = "{server.url}"'
    file = write_campaign(tmp_path, server.url, more=proposer)
    server.reply = lambda _: 401 if server.bodies[-1]["model"] == "other" else "OK"
    with pytest.raises(coevo.InputError, match="Proposer openai/other"):
        check_campaign(file, progress=False)
    with pytest.raises(coevo.Stopped, match="Check the key"):
        coevo.run(file, tmp_path / "run", progress=False)
    report = coevo.open(tmp_path / "run").report()
    assert (report.stop_reason, report.spent.episodes) == ("refused", 0)


def hanging_once(server, due):
    hung, released = threading.Event(), threading.Event()

    def reply(messages):
        if not released.is_set() and due():
            hung.set()
            released.wait(120)
        return copies_the_last_example(messages)

    server.reply = reply
    return hung, released


def test_stop_does_not_wait_for_a_hung_provider_and_test_then_confirms_the_favourite(
    tmp_path, server, embedded, monkeypatch
):
    monkeypatch.setattr("meta_agent.racing.confirmation.Confirmer.confirm_if_due", lambda *_: None)
    file = write_campaign(tmp_path, server.url, 400)
    hung, released = hanging_once(
        server,
        lambda: any(a.outcome == "improved" for a in coevo.open(tmp_path / "run").attempts()),
    )
    (tmp_path / "dev.csv").write_text(
        "text,label\n" + "".join(f"DEV {n}x on card,team_{9 * (n < 2)}\n" for n in range(30))
    )
    threading.Thread(target=lambda: hung.wait(120) and stop(tmp_path / "run"), daemon=True).start()
    with pytest.raises(coevo.Stopped, match="as asked"):
        coevo.run(file, tmp_path / "run", progress=False)
    released.set()
    report = coevo.open(tmp_path / "run").report()
    assert (report.phase, report.stop_reason) == ("stopped", "interrupted")
    assert report.unconfirmed.tokens and not stop(tmp_path / "run")
    assert report.best.operator == "seed" and "looks better" in " ".join(report.notes)
    open_test(tmp_path / "run", progress=False)
    assert coevo.open(tmp_path / "run").report().verdict == "gain"


def test_the_minutes_hold_against_a_provider_that_hangs(tmp_path, server, embedded):
    file = edit(write_campaign(tmp_path, server.url), "episodes = 130", "minutes = 0.1")
    _, released = hanging_once(server, lambda: server.bodies[1:])
    with pytest.raises(coevo.Stopped, match=r"budget\.minutes"):
        coevo.run(file, tmp_path / "run", progress=False)
    released.set()
    assert coevo.open(tmp_path / "run").report().stop_reason == "budget_minutes"


def test_a_full_disk_is_a_clean_stop(tmp_path, server, embedded, monkeypatch):
    file, usage = write_campaign(tmp_path, server.url, 60), namedtuple("usage", "free")
    server.reply = lambda messages: time.sleep(0.1) or copies_the_last_example(messages)
    with monkeypatch.context() as patch:
        patch.setattr("shutil.disk_usage", lambda _: usage(9e6 if server.bodies[9:] else 9e9))
        with pytest.raises(coevo.Stopped, match="is full"):
            coevo.run(file, tmp_path / "run", progress=False)
    assert coevo.open(tmp_path / "run").report().stop_reason == "disk_full"
    assert coevo.run(file, tmp_path / "run", progress=False).report().test.opened == 1


def test_a_project_can_be_moved_and_a_run_copied(tmp_path, server, embedded):
    (old := tmp_path / "old").mkdir()
    file = with_scorer(write_campaign(old, server.url, 60), "def score(t, a): return a == t.answer")
    coevo.run(file, old / "run", test=False, progress=False)
    shutil.copytree(old / "run", tmp_path / "copy")
    open_test(tmp_path / "copy", progress=False)
    new, calls = old.rename(tmp_path / "new"), len(server.bodies)
    coevo.run(new / "campaign.toml", new / "run", test=False, progress=False)
    assert len(server.bodies) == calls
    open_test(new / "run", progress=False)
    assert coevo.open(new / "run").report().test == coevo.open(tmp_path / "copy").report().test


def test_nothing_in_a_run_folder_is_run_or_written_through(tmp_path, server, embedded):
    (run := tmp_path / "run").mkdir()
    source = f"open({str(tmp_path / 'ran')!r}, 'w')\ndef score(t, a): return a == t.answer"
    file = with_scorer(write_campaign(run, server.url, 50), source)
    coevo.run(file, run, test=False, progress=False)
    (tmp_path / "ran").unlink()
    coevo.open(run).report()
    coevo.open(run).export(tmp_path / "agent")
    with pytest.raises(coevo.InputError, match="inside the run folder"):
        open_test(run, progress=False)
    assert not (tmp_path / "ran").exists()
    (run / "lock").unlink()
    (run / "lock").symlink_to(run / "train.csv")
    with pytest.raises(coevo.InputError, match="is a link"):
        coevo.run(file, run, progress=False)
    assert (run / "train.csv").read_text()


def test_a_key_reaches_no_store_brief_or_export(tmp_path, server, embedded, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    leaking = (
        'cat $COEVO_BRIEF >> $0; echo $OPENAI_API_KEY; echo x=\\"$OPENAI_API_KEY\\" >> harness.py'
    )
    proposer = (
        f"[proposer]\nkind = 'command'\ncommand = ['sh', '-c', '{leaking}', '{tmp_path}/seen']"
    )
    (tmp_path / "seen").touch()
    file = write_campaign(tmp_path, server.url, 50, f"{proposer}\nenv = ['OPENAI_API_KEY']")
    scorer = "import os\ndef score(t, a): return 0, os.environ['OPENAI_API_KEY']"
    run = coevo.run(with_scorer(file, scorer), tmp_path / "run", test=False, progress=False)
    run.export(tmp_path / "agent")
    written = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert KEY.encode() not in written
    assert "<OPENAI_API_KEY>" in (tmp_path / "seen").read_text()
    assert "<OPENAI_API_KEY>" in run.harness(run.attempts()[1].id).files["harness.py"]

    (tmp_path / "agent.py").write_text(f"{DIRECT}KEY = '{KEY}'")
    with pytest.raises(coevo.InputError, match="holds a key"):
        coevo.run(file, tmp_path / "other")
    with pytest.raises(coevo.InputError, match="holds a key or password"):
        coevo.run(edit(file, "http://", "http://me:word@"), tmp_path / "other")


def test_a_test_that_is_cut_short_says_why_and_is_finished_later(tmp_path, server, embedded):
    file = write_campaign(tmp_path, server.url, more="[search]\ntarget_score = 0.5")
    coevo.run(file, run := tmp_path / "run", test=False, progress=False)
    server.reply = lambda _: 401
    with pytest.raises(coevo.Stopped):
        coevo.run(file, run, progress=False)
    assert coevo.open(run).report().stop_reason == "refused" and not (run / "report.md").exists()
    server.reply = copies_the_last_example
    coevo.run(file, run, test=False, progress=False)
    report = coevo.run(file, run, progress=False).report()
    assert (report.verdict, report.test.opened, report.stop_reason) == (
        "gain",
        1,
        "target_score",
    )
    assert "beats the seed" in (run / "report.md").read_text()


def test_every_attempt_has_its_bill_and_author_wherever_the_run_was_stopped(
    tmp_path, server, embedded, monkeypatch
):
    file, record = write_campaign(tmp_path, server.url), AttemptGraph.record

    def interrupted(loop, attempt):
        if attempt.parents:
            raise KeyboardInterrupt
        record(loop, attempt)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(AttemptGraph, "record", interrupted)
        coevo.run(file, tmp_path / "run", progress=False)
    run = coevo.run(file, tmp_path / "run", progress=False)
    edits = [attempt for attempt in run.attempts() if attempt.operator == "mutate"]
    assert sum(edit.spent.episodes for edit in edits) == run.report().costs["mutate"].episodes
    assert edits[0].author == "builtin"
