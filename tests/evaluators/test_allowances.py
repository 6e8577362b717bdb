"""What a campaign allows works, all else stays blocked, and each block is on record."""

import os
import socket
import sqlite3
import ssl
import subprocess
import sys
from contextlib import closing

import psutil
import pytest

from archive.episodes import Blocked, Sampled
from archive.records import Harness
from evaluators.episodes import hosts
from evaluators.episodes.blocked import alteration
from evaluators.episodes.script import Reply, Script
from evaluators.sandbox import mounts
from evaluators.sandbox.pool import Allowances, Sandbox
from harness_gen.checks.protection import protection_problem
from harness_gen.files import list_seed, read_seed, write_harness
from tests.evaluators.test_sandbox import harness, isolated
from tests.rig import Rig, Service, task

TOKEN = "crm/t0ken+5f2a9"
CLIENTS = {
    "requests": "import requests\nreturn requests.post(url, data='x', headers=headers).text",
    "httpx": "import httpx2\nreturn httpx2.post(url, content='x', headers=headers).text",
    "urllib": "from urllib.request import Request, urlopen\n"
    "return urlopen(Request(url, b'x', headers)).read().decode()",
}


@pytest.fixture(scope="module")
def generous(tmp_path_factory):
    """A sandbox with every allowance on."""
    folder = tmp_path_factory.mktemp("generous")
    (folder / "mounts").mkdir()
    allowed = Allowances(mounts=folder / "mounts", processes=True, variables={"CRM_TOKEN": TOKEN})
    with closing(Sandbox(512, folder / "log", ["requests"], [], allowed)) as started:
        started.mounts = allowed.mounts
        yield started


@pytest.fixture
def service():
    with Service() as started:
        yield started


def catching(action):
    imports = "import _socket, os, pathlib, socket, sqlite3, subprocess, sys, urllib.request"
    return harness(f"{imports}\ntry:\n    {action}\nexcept Exception:\n    pass\nreturn 'yes'")


def blocks(episode):
    return [(step.what, step.target) for step in episode.steps if isinstance(step, Blocked)]


@pytest.mark.parametrize("client", CLIENTS)
def test_an_allowed_host_is_reached_and_recorded(tmp_path, generous, service, client):
    url = f"http://{service.address}/responses?q=1"  # a path that a model API has too
    source = harness(f"url, headers = {url!r}, {{'x-key': 'k'}}\n{CLIENTS[client]}")
    engine = Rig(tmp_path, generous, allow_hosts=[service.address])
    episode = engine.play(source)
    assert episode.answer == "/responses?q=1 x k", episode.feedback
    (call,) = episode.steps
    assert (call.url, call.sent, call.status, call.received) == (url, "x", 200, episode.answer)
    engine.play(source, task("Again?"))
    assert "cookie" not in service.request_headers[1]


def test_https_reaches_an_allowed_host_only_if_the_engine_trusts_it(
    tmp_path, generous, monkeypatch
):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    create = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=crm -addext"
    words = [*create.split(), "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key]
    subprocess.run(words, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    monkeypatch.setattr(hosts, "_client", hosts._client.__wrapped__)  # It reads the variable once.
    with Service() as service:
        service.socket = tls.wrap_socket(service.socket, server_side=True)
        engine = Rig(tmp_path, generous, allow_hosts=[service.address])
        start = f"url, headers = 'https://{service.address}/notes', {{}}"
        untrusted = engine.play(harness(f"{start}\n{CLIENTS['urllib']}"), task("Trusted?"))
        assert untrusted.score is None and "SSL_CERT_FILE" in untrusted.feedback
        assert not service.paths
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        for source in CLIENTS.values():
            episode = engine.play(harness(f"{start}\n{source}"))
            assert episode.answer == "/notes x", episode.feedback


def test_a_redirect_or_a_host_header_leads_nowhere_else(tmp_path, generous, service):
    engine = Rig(tmp_path, generous, allow_hosts=[service.address])
    with Service() as other:
        url = f"http://{service.address}/to/{other.address}/secret"
        episode = engine.play(catching(f"urllib.request.urlopen({url!r})"))
    assert blocks(episode) == [("host", other.address)] and not other.paths
    get = f"httpx2.get('http://{service.address}/', headers={{'host': 'other'}})"
    engine.play(harness(f"import httpx2\nreturn {get}.text"))
    assert service.request_headers[-1]["host"] == service.address


def test_a_host_that_is_down_leaves_the_episode_unscored(tmp_path, generous):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{not_listening.getsockname()[1]}"
        engine = Rig(tmp_path, generous, allow_hosts=[address])
        episode = engine.play(catching(f"urllib.request.urlopen('http://{address}/')"))
    assert (episode.outcome, episode.score) == ("outage", None) and address in episode.feedback


def test_a_host_that_fails_on_one_request_is_not_down(tmp_path, generous, service):
    engine = Rig(tmp_path, generous, allow_hosts=[service.address])
    dropped = engine.play(catching(f"urllib.request.urlopen('http://{service.address}/drop')"))
    assert (dropped.score, dropped.steps[0].status) == (1, None)
    slow = harness(f"import httpx2\nhttpx2.get('http://{service.address}/slow', timeout=0.05)")
    episode = engine.play(slow)
    assert episode.score == 0 and "ReadTimeout" in episode.feedback


def test_a_credential_in_a_request_or_a_response_is_not_stored(tmp_path, generous, service):
    url, sent = f"http://{service.address}/?api_key=a1&q=b", {"access_token": 'e"y', "n": 1}
    source = f"import requests\nrequests.post({url!r}, json={sent!r})\nreturn ''"
    episode = Rig(tmp_path, generous, allow_hosts=[service.address]).play(harness(source))
    assert service.paths == ["/?api_key=a1&q=b"]
    assert episode.steps[0].url.endswith("/?api_key=HIDDEN&q=b")
    assert episode.steps[0].received == '/?api_key=HIDDEN&q=b {"access_token": "HIDDEN", "n": 1}'


def test_a_passed_setting_spoils_neither_training_nor_replays(
    tmp_path, generous, service, monkeypatch
):
    source = f"""
    import os, requests
    name, messages = os.environ["CRM_TOKEN"], [{{"role": "user", "content": "x"}}]
    requests.get("http://{service.address}/" + name)
    return client.chat.completions.create(model=name, messages=messages).choices[0].message.content
    """
    monkeypatch.setenv("CRM_TOKEN", TOKEN)
    reply = {"text": "yes", "sampled": Sampled(prompt_ids=[1], completion_ids=[2])}
    allowed, asked = {"allow_hosts": [service.address], "env": ["CRM_TOKEN"]}, task("Well?")
    engine = Rig(tmp_path, generous, lambda _: reply, **allowed)
    episode = engine.play(harness(source), asked)
    assert episode.model_calls[0].sampled == reply["sampled"]
    assert engine.runner.what_if(episode, asked, Script(afterwards=Reply(text="no"))).answer == "no"


def test_a_replay_with_another_reply_makes_no_new_request(tmp_path, generous, service):
    source = f"""
    import requests
    reply = client.chat.completions.create(model="m", messages=[{{"role": "user", "content": "x"}}])
    return requests.get("http://{service.address}/" + reply.choices[0].message.content).text
    """
    engine, asked = Rig(tmp_path, generous, allow_hosts=[service.address]), task("Well?")
    episode = engine.play(harness(source), asked)
    same, other = (
        engine.runner.what_if(episode, asked, Script(afterwards=Reply(text=text)))
        for text in ("yes", "no")
    )
    assert same.answer == episode.answer == "/yes" != other.answer
    assert service.paths == ["/yes"]


def test_a_passed_variable_is_used_and_never_stored(tmp_path, generous, service, monkeypatch):
    source = f"""
    import os, requests
    key = os.environ["CRM_TOKEN"]
    said = requests.get("http://{service.address}/", {{"k": key}}, headers={{"x-key": key}}).text
    client.chat.completions.create(model="m", messages=[{{"role": "user", "content": said}}])
    raise ValueError(key)
    """
    monkeypatch.setenv("CRM_TOKEN", TOKEN)
    engine = Rig(tmp_path, generous, allow_hosts=[service.address], env=["CRM_TOKEN"])
    engine.ledger.call_cache.private_variables = ["CRM_TOKEN"]
    episode = engine.play(harness(source))
    assert service.request_headers[0]["x-key"] == TOKEN
    assert "ValueError: <CRM_TOKEN>" in episode.feedback
    assert not any(b"t0ken" in file.read_bytes() for file in tmp_path.glob("archive.sqlite*"))


@isolated
@pytest.mark.parametrize(
    ("action", "what", "remedy"),
    [
        ("urllib.request.urlopen('http://{address}/a')", "host", '"{address}" to harness.allow_h'),
        (
            "c = socket.create_connection(('127.0.0.1', {port})); c.send(b'*1'); c.recv(1)",
            "connection",
            "to {address}",
        ),
        ("_socket.socket()", "connection", "native code"),
        ("client.models.list()", "endpoint", "/v1/models"),
        ("subprocess.run([sys.executable, '-V'])", "process", "harness.allow_processes"),
        ("os.system('true')", "process", "harness.allow_processes"),
        ("pathlib.Path({file!r}).read_text()", "file", "{file}"),
        ("open({file!r} + '.log', 'a')", "file", "{file}.log"),
        ("sqlite3.connect({file!r})", "file", "{file}"),
        ("os.listdir(os.path.dirname({file!r}))", "file", "relative path"),
        ("os.getenv('CRM_URL')", "variable", '"CRM_URL" to harness.env'),
        ("eval('os.getenv(name)', {{'os': os, 'name': 'CRM_URL'}})", "variable", "CRM_URL"),
        (
            "from pydantic_settings import BaseSettings\n    class Mine(BaseSettings):\n"
            "        crm_url: str = ''\n    Mine()",
            "variable",
            '"CRM_URL" to harness.env',
        ),
        (
            "client.responses.create(input='x', tools=[{{'type': 'web_search'}}])",
            "feature",
            "tools",
        ),
        ("client.responses.create(input='x', prompt={{'id': 'p'}})", "feature", "its prompt"),
    ],
)
def test_a_block_is_recorded_though_the_error_is_caught(
    rig, tmp_path, service, monkeypatch, action, what, remedy
):
    monkeypatch.setenv("CRM_URL", "somewhere")
    (file := tmp_path / "settings.txt").write_text("x")
    values = {"address": service.address, "port": service.server_port, "file": str(file)}
    engine = rig()
    episode = engine.play(catching(action.format(**values)))
    ((recorded, target),) = blocks(episode)
    assert (episode.score, recorded, service.paths) == (1, what, [])
    assert remedy.format(**values) in alteration([episode], engine.runner.limits)
    assert alteration([episode], engine.runner.limits.changed(ignore_blocked=[target])) is None


@pytest.mark.parametrize(
    ("action", "expected"),
    [
        ("open('index.bin')", [("ignored_file", "index.bin")]),
        ("pathlib.Path('.chroma/data').exists()", [("ignored_file", ".chroma")]),
        ("sqlite3.connect('docs/all.db')", [("ignored_file", "docs/all.db")]),
        ("[*pathlib.Path('docs').glob('*.db')]", [("ignored_file", "docs/all.db")]),
        ("os.path.isfile('.env'); os.getenv('TOP_K')", [("dotenv_variable", "TOP_K")]),
        ("os.path.isfile('.env'); os.environ['OPENAI_API_KEY']; os.path.isdir('.git')", []),
        ("open('agent.log', 'a').close(); open('agent.log'); os.listdir()", []),
    ],
)
def test_looking_for_a_file_that_was_left_out_is_recorded(rig, tmp_path, action, expected):
    left_out = ["index.bin", ".chroma/data", "docs/all.db", ".env", ".git/HEAD", "agent.log"]
    files = dict.fromkeys([*left_out, "docs/a.md"], "") | {"harness.py": catching(action)}
    write_harness(Harness(files=files), tmp_path / "seed")
    listing, engine = list_seed(tmp_path / "seed", ["*.bin", "*.db", "*.log"]), rig()
    seed = read_seed(tmp_path / "seed", listing)
    engine.runner.player.left_out = {seed.id: listing.left_out}
    episode = engine.play(seed)
    assert (episode.answer, blocks(episode)) == ("yes", expected)


def test_what_libraries_do_as_they_load_is_no_block(rig):
    source = """
    import anthropic, mimetypes, os, platform, requests, shutil, tempfile, traceback, uuid
    platform.platform(), platform.architecture(), uuid.uuid1(), mimetypes.guess_type("a.txt")
    traceback.format_stack(), os.getenv("SET_NOWHERE"), shutil.rmtree(tempfile.mkdtemp())
    return "yes"
    """
    episode = rig().play(harness(source))
    assert (episode.answer, episode.steps) == ("yes", []), episode.feedback
    assert "anthropic" in episode.modules and "harness" not in episode.modules


@isolated
def test_a_coding_agent_runs_pytest(tmp_path, generous):
    source = """
    import pathlib, subprocess
    pathlib.Path("test_it.py").write_text("def test(tmp_path): (tmp_path / 'a').write_text('')")
    return subprocess.run("pytest -q", shell=True, capture_output=True, text=True).stdout
    """
    episode = Rig(tmp_path, generous, timeout_s=120).play(harness(source))
    assert "1 passed in" in episode.answer and not episode.steps, episode.feedback


@isolated
@pytest.mark.parametrize(
    "action",
    [
        "open({secret!r}).read()",
        "open({secret!r}, 'w')",
        "os.truncate({secret!r}, 0)",
        "os.link({secret!r}, 'mine'); open('mine').read()",
        "os.symlink({secret!r}, 'mine'); open('mine').read()",
        "os.chmod({secret!r}, 0o777); raise OSError",
        "open('/proc/{engine}/environ').read()",
        "os.listdir('/proc')",
        "socket.socket().connect(('127.0.0.1', {port}))",
        "os.kill({engine}, 0)",
        "os.kill({template}, 0)",
    ],
)
def test_a_child_process_cannot_reach_out_either(tmp_path, generous, action):
    (secret := tmp_path / "answers.csv").write_text("answers")
    before = secret.stat().st_mode
    pids = {"engine": os.getpid(), "template": generous._template._popen.pid}
    with socket.create_server(("127.0.0.1", 0)) as server:
        line = action.format(secret=str(secret), port=server.getsockname()[1], **pids)
        command = [sys.executable, "-S", "-c", f"import os, socket; {line}"]
        run = f"subprocess.run({command}, capture_output=True, text=True)"
        episode = Rig(tmp_path, generous).play(harness(f"import subprocess\nreturn {run}.stderr"))
    assert "PermissionError" in episode.answer or "OSError" in episode.answer, episode.feedback
    assert (secret.read_text(), secret.stat().st_mode) == ("answers", before)
    assert bool(blocks(episode)) == ("socket" in action)


@isolated
@pytest.mark.parametrize(
    ("body", "said"),
    [
        ("for _ in range(70): subprocess.Popen(['sleep', '99'])", "over 64 processes"),
        (
            "hog = 'import time; held = b\"x\" * (200 << 20); time.sleep(99)'\n"
            "for _ in range(3): subprocess.Popen([sys.executable, '-S', '-c', hog])",
            "MB of memory",
        ),
        (
            "subprocess.run('(sleep 99 &)', shell=True, start_new_session=True); os._exit(0)",
            "ended",
        ),
    ],
)
def test_children_share_the_limits_and_end_with_the_episode(tmp_path, generous, body, said):
    source = harness(f"import os, subprocess, sys, time\n{body}\ntime.sleep(99)")
    episode = Rig(tmp_path, generous).play(source)
    assert episode.score == 0 and said in episode.feedback
    # The template takes orders in turn, so the last episode has ended once the next has started.
    with generous.episode() as following:
        left = psutil.Process(generous._template._popen.pid).children(recursive=True)
        assert [process.pid for process in left] == [following.usage.pid]


@isolated
def test_a_child_that_runs_too_long_can_be_killed(tmp_path, generous):
    if pytest.importorskip("landlock").landlock_abi_version() < 6:
        pytest.skip("signals need Linux 6.12")
    source = harness("import subprocess\nsubprocess.run(['sleep', '99'], timeout=0.1)")
    assert "TimeoutExpired" in Rig(tmp_path, generous).play(source).feedback


@pytest.fixture
def repository(tmp_path, generous):
    """Return a seed that has an index, a database in WAL mode and a folder of many files."""
    (seed := tmp_path / "seed" / "pages").mkdir(parents=True)
    for number in range(120):
        (seed / f"{number}.png").write_bytes(b"\xff%d" % number)
    seed = seed.parent
    (seed / "corpus.txt").write_text("word " * 300_000)
    (seed / "harness.py").write_text(harness("return ''"))
    with closing(sqlite3.connect(seed / "docs.sqlite")) as database:
        database.executescript("PRAGMA journal_mode = WAL; CREATE TABLE docs AS SELECT 'found'")
    listing = list_seed(seed)
    read = read_seed(seed, listing)
    manifest = mounts.manifest_in(read.files)
    if not (target := generous.mounts / manifest.folder).exists():
        files = {name: path for name, path in listing.kept.items() if manifest.covers(name)}
        assert mounts.store(files, target)
    return read


def test_large_and_binary_files_are_mounted(tmp_path, generous, repository):
    assert repository.files.keys() == {"harness.py", mounts.MANIFEST}
    assert [*mounts.manifest_in(repository.files).sizes] == ["corpus.txt", "docs.sqlite", "pages"]
    source = """
    import pathlib, sqlite3
    here = pathlib.Path(__file__).resolve().parent
    (found,) = sqlite3.connect(here / "docs.sqlite").execute("SELECT * FROM docs").fetchone()
    return f"{found} {len((here / 'corpus.txt').read_text())} {len([*here.glob('pages/*')])}"
    """
    files = repository.files | {"harness.py": harness(source)}
    episode = Rig(tmp_path, generous).play(Harness(files=files))
    assert (episode.answer, episode.steps) == ("found 1500000 120", []), episode.feedback


def test_mounted_files_can_be_walked_copied_and_resolved(tmp_path, generous, repository):
    source = """
    import os, pathlib, shutil, sqlite3, subprocess
    here = pathlib.Path.cwd()
    shutil.copy2("docs.sqlite", "copy.sqlite")
    subprocess.run(["touch", "a.png"], check=True), pathlib.Path("b.png").touch()
    sqlite3.connect("copy.sqlite").execute("INSERT INTO docs VALUES ('new')")
    found = len([*here.rglob("*.png")]), (here / "corpus.txt").resolve().is_relative_to(here)
    return f"{found} {subprocess.getoutput('./check.sh')}"
    """
    files = repository.files | {"harness.py": harness(source), "check.sh": "#!/bin/sh\necho ran"}
    episode = Rig(tmp_path, generous).play(Harness(files=files))
    assert (episode.answer, episode.steps) == ("(122, True) ran", []), episode.feedback


def test_a_walk_that_skips_a_folder_of_very_many_files_is_recorded(tmp_path, generous):
    (pages := tmp_path / "seed" / "data" / "pages").mkdir(parents=True)
    for number in range(2001):
        (pages / str(number)).write_bytes(b"\xff")
    (pages.parent / "README.md").touch()
    (tmp_path / "seed" / "harness.py").write_text(catching("[*os.walk(task.prompt)]"))
    seed, engine = read_seed(tmp_path / "seed", None), Rig(tmp_path, generous)
    files = {f"data/pages/{path.name}": path for path in pages.iterdir()}
    assert mounts.store(files, generous.mounts / mounts.manifest_in(seed.files).folder)
    assert blocks(engine.play(seed, task("data"))) == [("linked_folder", "data/pages")]
    assert blocks(engine.play(seed, task("data/pages"))) == []


@isolated
def test_a_mounted_file_cannot_be_changed(tmp_path, generous, repository):
    files = repository.files | {"harness.py": catching("open('corpus.txt', 'w')")}
    assert blocks(Rig(tmp_path, generous).play(Harness(files=files))) == [("file", "corpus.txt")]
    assert next(generous.mounts.glob("*/corpus.txt")).stat().st_size == 1_500_000
    files["harness.py"] = catching("sqlite3.connect('docs.sqlite').execute('DELETE FROM docs')")
    assert blocks(Rig(tmp_path, generous).play(Harness(files=files))) == [("file", "docs.sqlite")]
    without = Harness(files={"harness.py": repository.files["harness.py"]})
    assert "is protected" in protection_problem(repository, without, [])


def test_a_changed_file_is_another_harness_and_many_small_ones_are_mounted(tmp_path, repository):
    (tmp_path / "seed" / "pages" / "7.png").write_bytes(b"\xfe7")
    assert read_seed(tmp_path / "seed", None).id != repository.id
    (articles := tmp_path / "seed" / "articles").mkdir()
    for number in range(110):
        (articles / f"{number}.md").write_text("text " * 10_000)
    (tmp_path / "seed" / "prompt.md").write_text("Be brief.")
    read = read_seed(tmp_path / "seed", None)
    assert "prompt.md" in read.files and "articles" in mounts.manifest_in(read.files).sizes
