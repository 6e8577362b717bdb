from contextlib import closing

import pytest

import coevo
from archive.errors import InputError
from coevo.running.campaign import open_test
from tests.evaluators.test_mcp_over_http import TOKEN, CounterServer

SUITE = """def tasks():
    return [{"prompt": f"Add {n}", "private": {"want": n}} for n in range(1, 21)]
"""
AGENT = """def run(task, client, tools):
    return str(tools.call("counter_add_up", {"amount": int(task.prompt[4:])}))
"""


def test_a_run_on_a_url_stores_no_token_and_its_folder_contacts_no_server(
    tmp_path, server, embedded, monkeypatch
):
    monkeypatch.setenv("COUNTER_BEARER", TOKEN)
    (tmp_path / "suite.py").write_text(SUITE)
    (tmp_path / "agent.py").write_text(AGENT)
    with closing(CounterServer()) as counter:
        campaign = {
            "suite": {"name": str(tmp_path / "suite.py")},
            "policy": {"model": "openai/scripted", "api_base": server.url},
            "harness": {"seeds": [str(tmp_path / "agent.py")]},
            "mcp": {"url": counter.url, "api_key_env": "COUNTER_BEARER", "share": 1.0},
            "budget": {"episodes": 30},
        }
        run = coevo.run(campaign, tmp_path / "run", test=False, progress=False)
        assert {(e.environment, e.score) for e in run.episodes()} == {("real", 1)}
        files = [path for path in run.path.rglob("*") if path.is_file()]
        assert not any(TOKEN.encode() in path.read_bytes() for path in files)
        counter.failures_left = 1  # Any request would use it up.
        with pytest.raises(InputError, match=r"names an mcp\.url"):
            open_test(run.path, progress=False)
        assert counter.failures_left == 1
