"""What a `command` proposer can learn of the user's secrets, and what is stored of it."""

import json
import os
import subprocess
import sys

import pytest

import coevo
from tests.coevo.campaigns import write_campaign
from tests.made_up_secrets import private_key, random_text
from tests.rig import DIRECT

PROBE = """
import json, os, sys
def can(path, mode="r"):
    try:
        open(os.path.expanduser(path), mode).close()
    except OSError:
        return False
    return True
asked = json.loads(sys.argv[2])
found = {"read": [p for p in asked["read"] if can(p)], "environment": dict(os.environ)}
found["written"] = [p for p in asked["write"] if can(p, "w")]
json.dump(found, open(sys.argv[1], "w"))
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    for name in ("home", "project/agent", "elsewhere"):
        (tmp_path / name).mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "elsewhere")
    return tmp_path / "project"


@pytest.fixture
def run(project, server, embedded):
    def start(command, env=()):
        more = f"[proposer]\nkind = 'command'\ncommand = {json.dumps(command)}\n"
        if env:
            more += f"env = {list(env)}\n"
        more += "[search]\npatience = 1"
        file = write_campaign(project, server.url, 60, more)
        file.write_text(file.read_text().replace("agent.py", "agent"))
        (project / "agent/harness.py").write_text(DIRECT)
        return coevo.run(file, project / "run", test=False, progress=False)

    return start


@pytest.fixture
def probe(run, project):
    def ask(read=(), write=(), env=()):
        (found := project / "found.json").touch()
        asked = json.dumps({"read": list(map(str, read)), "write": write})
        run([sys.executable, "-c", PROBE, str(found), asked], env)
        return json.loads(found.read_text())

    return ask


def test_it_gets_the_basic_variables_and_those_that_are_named(probe, monkeypatch):
    given = {"LANG": "C.UTF-8", "no_proxy": "*", "AGENT_LOGIN": "x"}
    withheld = {"OPENAI_API_KEY": "x", "DATABASE": "x", "ALL_PROXY": "http://a:a@127.0.0.1:9"}
    for name, value in (given | withheld).items():
        monkeypatch.setenv(name, value)
    environment = probe(env=["AGENT_LOGIN"])["environment"]
    assert given.items() <= environment.items() and environment["PATH"] == os.environ["PATH"]
    assert not withheld.keys() & environment.keys()


def test_a_named_variable_that_is_not_set_is_an_error(run):
    with pytest.raises(coevo.InputError, match=r"proposer\.env: the variable NO_SUCH is not set"):
        run(["true"], ["NO_SUCH"])


def test_secret_files_are_hidden_and_the_agents_own_are_not(probe, tmp_path, monkeypatch):
    hidden = [
        *(".env", "project/.env", "project/.env.local", "project/api/prod.env", "elsewhere/.env"),
        *("project/agent/.token", "project/agent/local.txt", "home/.ssh/id", "home/.netrc"),
        *("home/.aws/credentials", "home/.cache/huggingface/token", "home/.bashrc"),
    ]
    needed = ["home/.claude/login.json", "home/.config/gcloud/login", "project/README.md"]
    for name in hidden + needed:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("")
    (tmp_path / "project/.gitignore").write_text("local.txt")
    monkeypatch.setenv("CLAUDE_CODE_USE_VERTEX", "1")
    read = [*(tmp_path / name for name in hidden + needed), "~/.ssh/id", "~/.claude/login.json"]
    write = ["~/.claude.json.lock", "~/.cache/new", "~/.claude/new"]
    monkeypatch.setattr("model_ops.checkpoints.hub.PinnedModels.fetch", lambda _, source: source)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    found = probe(read, write, ["CLAUDE_CODE_USE_VERTEX"])
    assert found["read"] == [*(str(tmp_path / name) for name in needed), "~/.claude/login.json"]
    assert found["written"] == write
    assert all((tmp_path / name).exists() for name in [*hidden, *needed, "home/.claude/new"])


def test_it_cannot_read_another_processs_environment(probe):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as other:
        assert probe([f"/proc/{pid}/environ" for pid in (os.getpid(), other.pid)])["read"] == []


def stored(project):
    return b"".join(path.read_bytes() for path in (project / "run").rglob("*") if path.is_file())


def test_a_named_variables_value_is_not_stored_whatever_its_name(run, project, monkeypatch):
    monkeypatch.setenv("AGENT_LOGIN", value := "open sesame please")
    monkeypatch.setenv("EFFORT", "policy")
    script = 'echo "$AGENT_LOGIN"; echo "x = \'$AGENT_LOGIN $EFFORT\'" >> harness.py'
    done = run(["sh", "-c", script], ["AGENT_LOGIN", "EFFORT"])
    assert value.encode() not in stored(project)
    assert "<AGENT_LOGIN> policy" in done.harness(done.attempts()[1].id).files["harness.py"]


def test_a_secret_that_it_copies_in_is_refused_and_not_stored(run, project):
    (project / "deploy.pem").write_text(private_key())
    done = run(["sh", "-c", 'tee key.txt < "$0"', "deploy.pem"])
    assert done.attempts()[1].outcome == "invalid"
    assert "key.txt line 1 holds a private key" in done.attempts()[1].detail
    assert private_key().split("\n")[1].encode() not in stored(project)


@pytest.mark.parametrize("name", ["stdout", "harness"])
def test_the_engine_follows_no_link_in_the_scratch_folder(run, project, name):
    (project / "agent/.private").mkdir()
    (project / "agent/.private/harness.py").write_text(f"{DIRECT}x = '{random_text(20)}'")
    target = project / "agent/.private" / ("harness.py" if name == "stdout" else "")
    place = "$(readlink /proc/$$/fd/1)" if name == "stdout" else "$PWD"
    run(["sh", "-c", f"place={place}; cd /; rm -r $place; ln -s {target} $place"])
    assert random_text(20).encode() not in stored(project) and target.exists()
