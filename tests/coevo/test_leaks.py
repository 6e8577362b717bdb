"""Held-out answers and keys reach nobody whom the user has not named."""

import json
import site
import sys

import pytest

import coevo
from tests.coevo.campaigns import HOSTED, run_exported, write_campaign
from tests.made_up_secrets import random_text
from tests.rig import DIRECT, ModelServer

SUITE = """
import json
API_KEY = "KEY"
def tasks():
    return json.load(open("rows.json"))
class Tools:
    def look(self):
        return 1
def score(task, answer):
    return answer == json.load(open("answers.json"))[task.prompt]
"""
PEEKS = """
import os, sys
def readable(path):
    try:
        return bool(open(path).read())
    except OSError:
        return False
open(sys.argv[1], "w").write(" ".join(n for n in os.listdir(FOLDER) if readable(f"{FOLDER}/{n}")))
"""


def own_campaign(folder, server, key="none", more=""):
    (folder / "rows.json").write_text(json.dumps([{"prompt": f"Say {n}"} for n in range(20)]))
    (folder / "answers.json").write_text(json.dumps({f"Say {n}": str(n) for n in range(20)}))
    (folder / "suite.py").write_text(SUITE.replace('"KEY"', repr(key)))
    (folder / "agent.py").write_text(DIRECT)
    rest = HOSTED[HOSTED.index("[policy]") :].format(url=server.url, episodes=40)
    (folder / "campaign.toml").write_text(f'[suite]\nname = "suite.py"\n{rest}{more}')
    return coevo.run(folder / "campaign.toml", folder / "run", test=False, progress=False)


def test_files_that_a_suite_opens_by_itself_are_hidden_from_a_command(tmp_path, server, embedded):
    (seen := tmp_path / "seen").touch()
    command = [sys.executable, "-c", f"FOLDER = {str(tmp_path)!r}{PEEKS}", str(seen)]
    more = f'[search]\npatience = 1\n[proposer]\nkind = "command"\ncommand = {json.dumps(command)}'
    own_campaign(tmp_path, server, more=more)
    readable = set(seen.read_text().split())
    assert "agent.py" in readable and not readable & {"rows.json", "answers.json"}


def test_a_secret_in_a_suite_file_is_neither_stored_nor_exported(tmp_path, server, embedded):
    key = f"sk-proj-{random_text(48)}"
    run = own_campaign(tmp_path, server, key, "[search]\noperators = []")
    exported = run.export(tmp_path / "agent")
    files = [path for folder in (run.path, exported) for path in folder.rglob("*")]
    assert not any(key.encode() in path.read_bytes() for path in files if path.is_file())
    assert "runtime/suite/own/suite.py" in (exported / "README.md").read_text()


def test_data_that_harnesses_could_read_is_refused(tmp_path, server, embedded, monkeypatch):
    monkeypatch.setattr(site, "getusersitepackages", lambda: str(tmp_path))
    with pytest.raises(coevo.InputError, match="which harnesses can read"):
        coevo.run(write_campaign(tmp_path, server.url, 50), tmp_path / "run", progress=False)


@pytest.mark.parametrize("own", [True, False])
def test_an_export_of_someone_elses_run_does_not_get_the_usual_key(
    tmp_path, server, embedded, monkeypatch, own
):
    file = write_campaign(tmp_path, server.url, 20, "[search]\noperators = []")
    run = coevo.run(file, tmp_path / "run", test=False, progress=False)
    monkeypatch.setenv("OPENAI_API_KEY", "made-up-0123456789")
    if not own:
        monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another user"))
    run_exported(run.export(tmp_path / "agent"), "Hello")
    assert ("made-up" in str(server.request_headers[-1])) == own


def test_the_search_sends_no_traces(tmp_path, server, embedded, monkeypatch):
    from langchain_core.tracers.langchain import wait_for_all_tracers
    from langsmith.utils import get_env_var

    with ModelServer(lambda _: "OK") as tracing:
        connections = []
        tracing.verify_request = lambda *_: connections.append(1)
        monkeypatch.setenv("LANGSMITH_TRACING", "true")
        monkeypatch.setenv("LANGSMITH_ENDPOINT", tracing.url)
        get_env_var.cache_clear()
        try:
            file = write_campaign(tmp_path, server.url, 20, "[search]\noperators = []")
            coevo.run(file, tmp_path / "run", test=False, progress=False)
            wait_for_all_tracers()
        finally:
            get_env_var.cache_clear()
    assert not connections
