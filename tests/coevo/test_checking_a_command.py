import json
import sys

import pytest

import coevo
from archive.errors import InputError
from evaluators.sandbox.confine import missing_isolation
from harness_gen.proposers.command_faults import likely_cause, sandbox_conflict
from harness_gen.proposers.environment import writable_home
from tests.coevo.campaigns import write_campaign

KEY = "made-up-0123456789"
EDITS = "open('harness.py', 'a').write('# checked')"
LOOKS_UP = "import os; os.system('python3 ../lookup.py')"
OBEYS = f"import sys; assert len(sys.stdin.read()) < 1000; {LOOKS_UP}; {EDITS}"


@pytest.fixture
def check(tmp_path, server, embedded):
    def run(source, more=""):
        command = json.dumps([sys.executable, "-c", source])
        section = f"[proposer]\nkind = 'command'\ncommand = {command}\n{more}"
        return coevo.check(write_campaign(tmp_path, server.url, more=section), progress=False)

    return run


def test_check_runs_the_command_on_a_short_brief_and_leaves_the_seed_alone(check, tmp_path):
    result = check(OBEYS)
    assert result.command.ran_python and result.command.changed_harness
    assert result.command.confined == (not missing_isolation())
    assert "The command started" in str(result) and "short test" not in "".join(result.warnings)
    assert "# checked" not in (tmp_path / "agent.py").read_text()


@pytest.mark.parametrize(
    ("source", "problem"), [("pass", "did not change the harness"), (EDITS, "did not run python3")]
)
def test_check_warns_of_what_the_command_left_undone(check, source, problem):
    warning = check(f"print('I need approval.'); {source}").warnings[-1]
    assert problem in warning and "I need approval." in warning and "without asking" in warning


def test_a_failure_gives_the_output_without_keys_and_its_likely_cause(check, monkeypatch):
    monkeypatch.setenv("AGENT_LOGIN", KEY)
    source = "import os, sys; sys.exit('Invalid API key ' + os.environ['AGENT_LOGIN'])"
    with pytest.raises(InputError, match=r"(?s)status 1.*API key <AGENT_LOGIN>.*proposer\.env"):
        check(source, "env = ['AGENT_LOGIN']")


@pytest.mark.skipif(bool(missing_isolation()), reason="no confinement")
def test_the_data_is_hidden_from_the_command_in_a_check_too(check, tmp_path):
    with pytest.raises(InputError, match=r"(?s)Permission denied.*confinement hides"):
        check(f"open({str(tmp_path / 'test.csv')!r})")


def test_a_command_that_hangs_fails_the_check(check):
    with pytest.raises(InputError, match="ran for over"):
        check("import time; time.sleep(600)", "timeout_s = 0.2")


def test_a_sandbox_inside_the_confinement_is_recognised():
    codex = ["/bin/codex", "exec", "--sandbox", "workspace-write"]
    assert "danger-full-access" in sandbox_conflict(codex, confined=True)
    assert not sandbox_conflict(codex, confined=False)
    assert not sandbox_conflict(["codex", "exec", "Keep the read-only files."], confined=True)
    said = "error building bubblewrap command: Permission denied (os error 13)"
    assert "own sandbox" in likely_cause(["./wrapper.sh"], said, confined=True)


@pytest.mark.parametrize("kind", ["ordinary", "hidden", "symlink_to", "hardlink_to"])
def test_claudes_state_file_is_copied_unless_it_may_be_a_secret(tmp_path, monkeypatch, kind):
    (home := tmp_path / "user").mkdir()
    monkeypatch.setenv("HOME", str(home))
    secret, state = home / ".netrc", home / ".claude.json"
    secret.write_text(KEY)
    if kind.endswith("_to"):
        getattr(state, kind)(secret)
    else:
        state.write_text("{}")
    hidden = [secret, state] if kind == "hidden" else [secret]
    given = writable_home(hidden, tmp_path) / ".claude.json"
    assert (given.is_file() and not given.is_symlink()) == (kind == "ordinary")
