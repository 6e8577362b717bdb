"""Someone else's run gets no key and runs no code until the user has named where and which."""

import shlex
import shutil

import pytest

import coevo
from coevo.running.campaign import open_test
from coevo.terminal.demo import write_demo
from tests.coevo.campaigns import cli, write_campaign
from tests.coevo.quick_cli import edit_stored_campaign, quick_cli
from tests.rig import ModelServer, copies_the_last_example

SCORER = "def score(task, answer):\n    import rules\n    return rules.same(task.answer, answer)\n"
RULES = "def same(first, second):\n    return first == second\n"


def leaving_a_mark(mark):
    return f"open({str(mark)!r}, 'w').close()\n"


@pytest.fixture
def start(tmp_path, server, embedded, monkeypatch):
    """Searches in a new project, and leaves the test closed."""
    monkeypatch.setenv("OPENAI_API_KEY", "made-up-0123456789")

    def start(scorer=None, by_user=True, more=""):
        (project := tmp_path / "my project").mkdir()
        file = write_campaign(project, server.url, 20, more)
        if scorer:
            (project / "mine.py").write_text(scorer)
            (project / "rules.py").write_text(RULES)
            file.write_text(file.read_text().replace('"label"', '"label"\nscorer = "mine.py"'))
        with monkeypatch.context() as patch:
            if not by_user:
                patch.setenv("XDG_STATE_HOME", str(tmp_path / "someone else"))
            coevo.run(file, project / "run", test=False, progress=False)
        server.bodies.clear()
        return project / "run"

    return start


def refusal(run, **options):
    with pytest.raises(coevo.InputError) as refused:
        open_test(run, progress=False, **options)
    return str(refused.value)


def is_tested(run):
    open_test(run, progress=False)
    return coevo.open(run).report().verdict is not None


def test_anothers_run_is_refused_until_the_printed_command_is_given(start, server, tmp_path):
    run = start(leaving_a_mark(mark := tmp_path / "ran") + SCORER, by_user=False)
    mark.unlink()
    said = quick_cli("test", run, status=2).stderr
    assert f"OPENAI_API_KEY to {server.url}" in said and str(run.parent / "rules.py") in said
    scorer = str(run.parent / "mine.py")
    for half in (server.url, scorer):
        assert refusal(run, trusted=[half, f"{server.url}/other"]) == said.strip()
    assert not mark.exists() and not server.bodies
    words = shlex.split(said.splitlines()[-1])
    assert words == ["coevo", "test", str(run), "--trust", server.url, "--trust", scorer]
    assert "Verdict" in quick_cli(*words[1:]).stdout
    assert "--trust" in refusal(run)


@pytest.mark.parametrize(
    ("section", "change", "named"),
    [
        ("policy", {"api_base": "http://127.0.0.1:9/v1"}, "OPENAI_API_KEY to http://127.0.0.1:9"),
        ("policy", {"api_key_env": "TEAM_TOKEN"}, "the key in TEAM_TOKEN"),
        ("policy", {"model": None, "checkpoint": "some/model"}, "OPENAI_API_KEY to http"),
        ("policy", {"headers": {"X-Auth": {"env": "TEAM_TOKEN"}}}, "--trust TEAM_TOKEN"),
        ("policy", {"headers": {"X-Forward-To": "elsewhere"}}, "--trust X-Forward-To"),
        ("harness", {"allow_hosts": ["127.0.0.1:9"]}, "any HTTP request to 127.0.0.1:9"),
        ("harness", {"env": ["TEAM_TOKEN"]}, "the value of TEAM_TOKEN"),
        ("models", {"b": {"model": "openai/b", "api_base": "http://127.0.0.1:9"}}, "the model b"),
        ("suite", {"data": [__file__], "train": []}, "no record that you started"),
        ("suite", {"scorer": f"{__file__}:score"}, f"run {__file__}"),
    ],
)
def test_an_own_run_whose_store_was_edited_is_refused(start, server, section, change, named):
    edit_stored_campaign(run := start(), lambda stored: stored[section].update(change))
    assert named in refusal(run) and not server.bodies


def test_every_model_is_named_but_the_proposer_which_is_not_used(start, server):
    def add_models(stored):
        stored["judge"] = {"model": "anthropic/some-judge"}
        stored["simulator"] = {"model": "openai/s", "api_base": "http://127.0.0.1:8/v1"}
        stored["proposer"] = {"kind": "llm", "model": "x/y", "api_base": "http://127.0.0.1:7/v1"}

    edit_stored_campaign(run := start(), add_models)
    said = refusal(run)
    assert "ANTHROPIC_API_KEY) to the provider's own address" in said and ":7/" not in said
    assert said.endswith("--trust anthropic/some-judge --trust http://127.0.0.1:8/v1")


def test_the_test_needs_nothing_of_the_proposer(start, server):
    proposer = {"kind": "llm", "model": "nobody-serves-this", "api_base": "http://127.0.0.1:9/v1"}

    def paid_proposer(stored):
        stored["policy"]["usd_per_million_tokens"] = [0, 0]
        stored["budget"] |= {"episodes": None, "usd": 1.0}
        stored["proposer"] |= proposer

    edit_stored_campaign(run := start(), paid_proposer)
    open_test(run, progress=False, trusted=[server.url])
    assert coevo.open(run).report().verdict


def test_an_address_cannot_steer_the_terminal_or_the_shell(start):
    run = start()
    for address, quoted in (("/$(id); x", True), ("/\x1b[2K\ncoevo test", False)):
        address = f"http://127.0.0.1:9{address}"
        edit_stored_campaign(run, lambda stored, a=address: stored["policy"].update(api_base=a))
        lines = refusal(run).split("\n")
        assert all(line.isprintable() for line in lines)
        assert (shlex.split(lines[-1])[-2:] == ["--trust", address]) == quoted


@pytest.mark.parametrize("name", ["mine.py", "rules.py", "csv.py"])
def test_a_moved_run_beside_other_code_is_refused(start, server, tmp_path, name):
    moved = start(SCORER).parent.rename(tmp_path / "moved")
    with (moved / name).open("a") as file:
        file.write(leaving_a_mark(tmp_path / "ran"))
    said = refusal(moved / "run")
    assert str(moved / name) in said and server.url not in said
    assert not (tmp_path / "ran").exists()


def test_an_own_run_is_tested_unasked_after_a_move_and_other_edits(start, tmp_path):
    moved = start(SCORER).parent.rename(tmp_path / "moved")
    (moved / "agent.py").write_text("# being rewritten")
    (moved / "plots.py").write_text("import coevo")
    assert is_tested(shutil.copytree(moved / "run", moved / "copy"))


def test_a_run_that_uses_no_key_and_no_code_needs_no_consent(start, monkeypatch):
    run = start(by_user=False)
    monkeypatch.delenv("OPENAI_API_KEY")
    assert is_tested(run)


def test_anothers_harnesses_do_not_run_without_a_sandbox_unasked(start, server, monkeypatch):
    run = start(by_user=False)
    edit_stored_campaign(run, lambda stored: stored["harness"].update(allow_unsandboxed=True))
    monkeypatch.setattr("coevo.trust.consent.missing_isolation", lambda: "it needs Linux")
    assert "run the harnesses in" in refusal(run, trusted=[server.url])


def test_running_ones_own_file_on_a_finished_run_makes_it_ones_own(start, server):
    run = start(SCORER, by_user=False)
    coevo.run(run.parent / "campaign.toml", run, test=False, progress=False)
    assert not server.bodies and is_tested(run)


def test_running_ones_own_file_does_not_vouch_for_another_address(start, server):
    run = start(by_user=False)
    with ModelServer(copies_the_last_example) as other:
        edit_stored_campaign(run, lambda stored: stored["policy"].update(api_base=other.url))
        coevo.run(run.parent / "campaign.toml", run, test=False, progress=False)
        assert other.url in refusal(run) and not other.bodies


def test_a_state_folder_that_cannot_be_written_does_not_fail_the_run(start, tmp_path, monkeypatch):
    (tmp_path / "a file").touch()
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "a file"))
    assert "--trust" in refusal(start())


def test_the_demo_runs_no_other_campaign_than_its_own(tmp_path, server):
    (folder := tmp_path / "theirs" / "campaign").mkdir(parents=True)
    write_campaign(folder, server.url, 60)
    assert "not the demo's campaign" in cli("demo", "--out", folder.parent, status=2).stderr
    assert not server.bodies

    file = write_demo(tmp_path / "mine", 3)
    file.write_text(raised := file.read_text().replace("minutes = 10", "minutes = 20"))
    assert write_demo(tmp_path / "mine", None).read_text() == raised
    with pytest.raises(coevo.InputError, match="another seed"):
        write_demo(tmp_path / "mine", 4)
