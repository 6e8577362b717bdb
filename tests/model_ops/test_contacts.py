"""Which hosts a model call contacts, and with which key."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from archive.database import Database
from archive.errors import Stopped
from archive.ledger import Ledger
from coevo.settings.hosting import HostSettings
from model_ops.jobs import ChatRequest
from tests.rig import Body, ModelServer, connector

REQUEST = ChatRequest(messages=[{"role": "user", "content": "Hello"}], max_tokens=10)
FROM_CLAUDE = Body(
    content=[{"type": "text", "text": "Hi"}],
    stop_reason="end_turn",
    model="m",
    usage={"input_tokens": 7, "output_tokens": 3},
)


@pytest.fixture
def ask(tmp_path, monkeypatch):
    for provider in ("openai", "anthropic"):
        monkeypatch.setenv(f"{provider.upper()}_API_KEY", f"made-up-for-{provider}")
    monkeypatch.setenv("OUR_GATEWAY", "made-up-for-our-gateway")
    monkeypatch.delenv("DEEPINFRA_API_KEY", raising=False)

    def ask(model, server, **settings):
        settings = HostSettings(api_base=server.url, outage_minutes=0.02, **settings)
        ledger = Ledger(Database(tmp_path, writable=True), {})
        return connector(ledger).hosted("policy", model, settings, 60)[1].complete("c", REQUEST)

    return ask


def keys_sent(server):
    values = (value for headers in server.request_headers for value in headers.values())
    return {value.removeprefix("Bearer ") for value in values if "made-up" in value}


@pytest.mark.parametrize(("route", "reply"), [("openai", "Hi"), ("anthropic", FROM_CLAUDE)])
def test_a_named_key_replaces_the_providers_usual_one(ask, route, reply):
    with ModelServer(lambda _: reply) as usual, ModelServer(lambda _: reply) as named:
        ask(f"{route}/m", usual)
        ask(f"{route}/m", named, api_key_env="OUR_GATEWAY")
    assert keys_sent(usual) == {f"made-up-for-{route}"}
    assert keys_sent(named) == {"made-up-for-our-gateway"}


def test_openais_key_does_not_stand_in_for_another_providers(ask, monkeypatch):
    with ModelServer(lambda _: "Hi") as server:
        ask("deepinfra/m", server)
        assert not keys_sent(server)
        monkeypatch.setenv("DEEPINFRA_API_KEY", os.environ["OPENAI_API_KEY"])
        ask("deepinfra/m", server)
        assert keys_sent(server) == {"made-up-for-openai"}


@pytest.mark.parametrize(("route", "reply"), [("openai", "Hi"), ("anthropic", FROM_CLAUDE)])
def test_a_redirect_is_followed_only_within_the_server(ask, route, reply):
    with ModelServer(lambda _: reply) as other, ModelServer(None) as server:
        replies = [(307, {"Location": "/v2/chat"}, ""), reply]
        server.reply = lambda _: replies.pop(0)
        assert ask(f"{route}/m", server).text == "Hi"
        server.reply = lambda _: (307, {"Location": f"{other.url}/chat"}, "")
        with pytest.raises(Stopped, match=f"redirects to {other.url}"):
            ask(f"{route}/m", server)
    assert not other.bodies


# Every look-up and connection but loopback's is noted and refused before it is made.
CALLS_A_MODEL = """import contextlib, json, os, sys, threading
hosts = []
def refuse(event, arguments):
    if event in ("socket.getaddrinfo", "socket.gethostbyname", "socket.connect"):
        host = arguments[1][0] if event == "socket.connect" else arguments[0]
        if host != "127.0.0.1":
            hosts.append(host)
            raise OSError("refused by the test")
sys.addaudithook(refuse)
from archive.database import Database
from archive.ledger import Ledger
from archive.concurrency import CancelToken
from coevo.running.gateways import Connector
from coevo.settings.hosting import HostSettings
from model_ops.jobs import ChatRequest
from pathlib import Path
url, *models = sys.argv[1:]
settings = HostSettings(api_base=url, api_key_env="OUR_GATEWAY", outage_minutes=0.001)
ledger = Ledger(Database(Path.cwd(), writable=True), {})
for model in models:
    connector = Connector(ledger, CancelToken(), None, lambda _: None)
    gateway = connector.hosted("policy", model, settings, 20)[1]
    with contextlib.suppress(Exception):
        gateway.complete("c", ChatRequest(messages=[{"role": "user", "content": "Hello"}]))
for thread in threading.enumerate():
    if thread is not threading.current_thread():
        thread.join(0.2)
print(json.dumps({"hosts": sorted(set(hosts)), "dotenv": "FROM_DOTENV" in os.environ}))
"""


def test_litellm_contacts_only_the_campaigns_address_and_reads_no_dotenv(tmp_path):
    (tmp_path / ".env").write_text("FROM_DOTENV=1\n")
    environment = {"PYTHONPATH": str(Path.cwd()), "HOME": str(tmp_path), "LITELLM_MODE": "DEV"}
    environment |= {"OUR_GATEWAY": "made-up", "ANTHROPIC_API_KEY": "made-up"}
    models = ["anthropic/claude-sonnet-4-5", "huggingface/lab/m", "replicate/lab/m"]
    with ModelServer(lambda _: "Hi") as server:
        done = subprocess.run(
            [sys.executable, "-c", CALLS_A_MODEL, server.url, *models],
            cwd=tmp_path, env=environment, capture_output=True, text=True, check=True,
        )  # fmt: skip
    assert json.loads(done.stdout) == {"hosts": [], "dotenv": False} and server.bodies
