import logging
import re
import socket
import threading
from contextlib import ExitStack, closing
from itertools import permutations

import pytest
import uvicorn
from mcp.server.mcpserver import MCPServer
from pydantic import ValidationError
from starlette.responses import Response

from archive.errors import InputError, Stopped
from coevo.settings.mcp import McpSettings
from evaluators.environments.real import McpServers
from evaluators.environments.tool_names import safe_names
from evaluators.suite import SuiteError
from tests.rig import Rig, task

TOKEN = "made-up-0123456789"
NAMES = {"reset": "reset", "check": "check"}
ADDS = """def run(task, client, tools):
    name = tools.schemas[0]["function"]["name"]
    return repr([tools.call(name, {"amount": int(word)}) for word in task.prompt.split()])
"""


class CounterServer:
    """Runs a real MCP server on loopback, behind a gateway that wants a token and can be down."""

    def __init__(self):
        self.count, self.failures_left, self.port, self.has_sessions = 0, 0, 0, True
        self.after_adding = lambda: None
        self.start()
        self.url = f"http://127.0.0.1:{self.port}/mcp"

    def _application(self):
        level = logging.root.level
        server = MCPServer("counter", log_level="CRITICAL")
        logging.root.setLevel(level)

        @server.tool()
        def reset() -> bool:
            self.count = 0
            return True

        @server.tool()
        def check(task: dict) -> dict:
            return {"score": self.count == task["private"]["want"]}

        @server.tool(name="counter.add-up")
        def add(amount: int) -> int:
            self.count += amount
            self.after_adding()
            return self.count

        @server.tool()
        def whoami() -> str:
            return f"The holder of {TOKEN}"

        application = server.streamable_http_app()

        async def gateway(scope, receive, send):
            respond, headers = application, dict(scope.get("headers", ()))
            if scope["type"] == "http":
                if headers.get(b"authorization") != f"Bearer {TOKEN}".encode():
                    respond = Response(status_code=401)
                elif self.failures_left and scope["method"] == "POST":
                    self.failures_left -= 1
                    respond = Response(status_code=503)
                elif not self.has_sessions and headers.get(b"mcp-protocol-version", b"") < b"2026":
                    respond = Response(status_code=400)
            await respond(scope, receive, send)

        return gateway

    def start(self):
        listener = socket.create_server(("127.0.0.1", self.port))
        self.port = listener.getsockname()[1]
        config = uvicorn.Config(self._application(), log_config=None, timeout_graceful_shutdown=0)
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run, args=[[listener]], daemon=True)
        self._thread.start()

    def close(self):
        self._server.should_exit = True
        self._thread.join()


@pytest.fixture
def stack(monkeypatch):
    monkeypatch.setenv("COUNTER_BEARER", TOKEN)
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def counter(stack):
    return stack.enter_context(closing(CounterServer()))


@pytest.fixture
def connect(stack, tmp_path):
    def start(*counters, **keys):
        urls = [counter.url for counter in counters]
        server = McpSettings(url=urls, api_key_env="COUNTER_BEARER", **keys).server()
        servers = McpServers(server, NAMES, 1, 20, tmp_path / "log", lambda: None)
        return stack.enter_context(closing(servers))

    return start


def counting(prompt="", want=0):
    return task(prompt, environment="real", private={"want": want})


def rig_on(servers, tmp_path, sandbox):
    rig = Rig(tmp_path, sandbox)
    rig.change_suite(stand_ins={"real": servers})
    return rig


def test_concurrent_episodes_never_share_a_urls_state(stack, counter, connect, tmp_path, sandbox):
    other = stack.enter_context(closing(CounterServer()))
    servers = connect(counter, other)
    with servers(counting()) as first, servers(counting()) as second:
        first.call("counter_add_up", {"amount": 1})
        second.call("counter_add_up", {"amount": 2})
    assert (counter.count, other.count) == (1, 2)
    rig = rig_on(servers, tmp_path, sandbox)
    tasks = [counting(f"{n} 1 1", want=n + 2) for n in range(6)]
    assert [e.score for e in rig.runner.run(rig.pairing(ADDS), tasks, "train")] == [1] * 6


def test_a_tool_is_offered_by_a_safe_name_and_called_by_either(counter, connect):
    with connect(counter)(counting()) as tools:
        assert [s["function"]["name"] for s in tools.schemas] == ["counter_add_up", "whoami"]
        calls = [tools.call(name, {"amount": 2}) for name in ("counter_add_up", "counter.add-up")]
        assert [(c.name, c.result) for c in calls] == [("counter_add_up", 2), ("counter_add_up", 4)]
        assert tools.call("reset", {}).error


def test_safe_names_are_distinct_identifiers_whatever_their_order():
    names = ["a_b", "a.b", "a/b", "a-b", "3d", "import", "", "天気", "x" * 64, "x" * 65, "x" * 66]
    names.append(safe_names(names)["a.b"])
    safe = safe_names(names)
    assert len(set(safe.values())) == len(names)
    for name in safe.values():
        assert re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,63}", name)
        compile(f"def {name}(): pass", "harness.py", "exec")
    assert all(safe[name] == name for name in ("a_b", "x" * 64, names[-1]))
    assert all(safe_names(some) == safe_names(names[:4]) for some in permutations(names[:4]))


def test_an_outage_in_an_episode_is_waited_out_and_the_episode_starts_again(
    counter, connect, tmp_path, sandbox
):
    def go_down_once():
        counter.failures_left, counter.after_adding = 3, lambda: None

    rig = rig_on(connect(counter), tmp_path, sandbox)
    counter.after_adding = go_down_once
    episode = rig.play(ADDS, counting("1 2", want=3))
    assert (episode.score, episode.answer, counter.failures_left) == (1, "[1, 3]", 0)


def test_a_restart_between_two_calls_is_noticed(counter, connect):
    servers = connect(counter)
    with pytest.raises(SuiteError), servers(counting(want=1)) as tools:
        tools.call("counter_add_up", {"amount": 1})
        counter.close()
        counter.start()
        tools.check("")
    with servers(counting()) as tools:
        assert tools.check("").score == 1


def test_a_server_of_only_the_sessionless_protocol_works(counter, connect):
    counter.has_sessions = False
    with connect(counter)(counting()) as tools:
        assert tools.check("").score == 1


def test_a_long_outage_stops_the_run_without_a_score(counter, connect, tmp_path, sandbox):
    rig = rig_on(connect(counter, outage_minutes=0.001), tmp_path, sandbox)
    counter.close()
    with pytest.raises(Stopped, match="No MCP server answered") as stop:
        rig.play(ADDS, counting("1", want=1))
    assert stop.value.reason == "outage" and not rig.runner.log.of(rig.pairing(ADDS), "train")
    with pytest.raises(InputError, match=r"mcp\.url: No MCP server answered"):
        connect(counter)


def test_a_wrong_or_missing_token_is_named_as_the_cause(counter, connect, monkeypatch):
    monkeypatch.setenv("COUNTER_BEARER", "another-0123456789")
    with pytest.raises(Stopped, match=r"status 401.*api_key_env"):
        connect(counter)
    monkeypatch.delenv("COUNTER_BEARER")
    with pytest.raises(InputError, match="not set"):
        connect(counter)


def test_the_token_is_in_neither_the_settings_nor_a_result(counter, connect):
    assert TOKEN not in McpSettings(url=counter.url, api_key_env="COUNTER_BEARER").model_dump_json()
    with connect(counter)(counting()) as tools:
        assert tools.call("whoami", {}).result == "The holder of <COUNTER_BEARER>"


@pytest.mark.parametrize(
    ("keys", "problem"),
    [
        ({}, "either command"),
        ({"command": ["true"], "url": "http://a.invalid"}, "either command"),
        ({"command": ["true"], "api_key_env": "A"}, "with a url"),
        ({"url": "a.invalid/mcp"}, "whole address"),
        ({"url": "http://me:word@a.invalid"}, "key or password"),
        ({"url": "http://a.invalid/mcp?api_key=1"}, "key or password"),
        ({"url": "http://a.invalid", "api_key_env": TOKEN}, "names of variables"),
        ({"url": "http://a.invalid", "processes": 2}, "share its state"),
        ({"url": ["http://a.invalid", "http://a.invalid/"]}, "share its state"),
    ],
)
def test_settings_that_cannot_work_or_would_store_a_key_are_refused(keys, problem):
    with pytest.raises(ValidationError, match=problem):
        McpSettings(**keys)
