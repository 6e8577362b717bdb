"""The viewer's server, without a browser."""

import html
import json
import os
import re
import socket
import sqlite3
from contextlib import closing
from urllib.parse import urljoin, urlsplit
from urllib.request import urlopen

import httpx2
import pytest

from archive.database import Database
from archive.episodes import Episode, ModelCall
from archive.errors import InputError
from archive.records import Harness, Pairing
from archive.results import Launch
from archive.store import Store, leader
from coevo.inspection.finding import Finder
from coevo.inspection.reader import Reader
from coevo.inspection.transcript import entries
from coevo.viewer.code import changes
from coevo.viewer.documents import report_html
from coevo.viewer.folders import Folders
from coevo.viewer.markdown import report_markdown
from coevo.viewer.server import create_app
from tests.browser import viewing
from tests.coevo.campaigns import cli, cli_json
from tests.invented_run import MARKUP, invent_run
from tests.rig import DIRECT
from tests.staged_run import going_on, stage_run


def client_of(folder):
    client = create_app(Folders(folder), Finder(), "secret").test_client()
    client.environ_base["HTTP_AUTHORIZATION"] = "Bearer secret"
    return client


def test_every_link_leads_to_a_page_on_which_stored_text_is_text(invented):
    client, waiting, seen, kinds = client_of(invented), ["/"], {"/"}, []
    while waiting:
        response = client.get(address := waiting.pop())
        assert response.status_code == 200, address
        if response.mimetype != "text/html":
            continue
        assert "<img" not in response.text and "\x1b" not in response.text, address
        for link in map(html.unescape, re.findall(r'href="(/(?!static)[^"]*)"', response.text)):
            kind = re.sub("[0-9a-f]{8,}", "ID", link)
            if link not in seen and kinds.count(kind) < (1 if "?" in link else 25):
                seen.add(link), kinds.append(kind), waiting.append(link)
    assert {"/checkpoints/ID", "/episodes/ID?beside=ID", "/grid", "/front"} <= set(kinds)


def test_it_answers_only_its_own_name_serves_no_other_file_and_takes_no_change(invented):
    client = client_of(invented)
    assert client.get("/", headers={"Host": "localhost:8720"}).status_code == 200
    foreign = client.get("/", headers={"Host": "localhost.example"})
    assert foreign.status_code == 400 and "Verdict" not in foreign.text
    for path in ("/archive.sqlite", "/static/../server.py", "/static/%2e%2e/server.py"):
        assert client.get(path).status_code == 404
    assert client.post("/").status_code == 405
    assert "script-src 'self';" in client.get("/").headers["Content-Security-Policy"]


@pytest.mark.parametrize(
    ("address", "said"),
    [
        ("/attempts/<b>", "no attempt starting with &#34;&lt;b&gt;"),
        ("/attempts?page=99", "The last is 1"),
        ("/attempts/best/episodes?split=all", "no split"),
        ("/episodes/%25", "no episode"),
        ("/lineage?of=x", "Use one of"),
    ],
)
def test_a_bad_address_says_what_is_wrong(invented, address, said):
    response = client_of(invented).get(address)
    assert response.status_code == 404 and said in response.text


def test_a_run_that_is_still_being_set_up_is_waited_for(tmp_path):
    Database(tmp_path, writable=True).close()
    page = client_of(tmp_path).get("/").text
    assert "not got past its set-up" in page and "data-revision" in page
    assert cli_json("status", tmp_path)["attempts"] == 0


def test_the_report_file_of_a_large_run_with_a_large_harness_is_under_a_megabyte(tmp_path):
    with going_on(invent_run(tmp_path / "run", 600, MARKUP * 20)) as stage:
        code = "".join(f"x{n} = f(a[{n}], '<&>')\n" for n in range(1500))
        files = {"harness.py": DIRECT} | {f"part{n}.py": code for n in range(4)}
        best = leader(stage.store.attempts.all())
        harness = stage.store.add_harness(Harness(files=files))
        stage.store.save(best.changed(pairing=best.child.changed(harness=harness)))
    page = report_html(Reader(tmp_path / "run"))
    assert len(page.encode()) < 1_000_000 and "too long for this report" in page


def test_the_report_files_leave_out_an_error_since_it_may_quote_a_test_task(tmp_path):
    with going_on(run := stage_run(tmp_path / "run", tested=False)) as stage:
        stage.store.set_state(phase="stopped", halted_by="outage", stop_message="Not request 07")
    assert "Not request 07" in client_of(run).get("/").text
    for text in (report_html(Reader(run)), report_markdown(Reader(run))):
        assert "could not be reached" in text and "request 07" not in text


def test_a_run_that_is_being_resumed_is_not_said_to_have_stopped(tmp_path):
    with going_on(run := stage_run(tmp_path / "run", tested=False)) as stage:
        stage.store.set_state(phase="starting", stop_reason="interrupted")
        assert "interrupted" not in client_of(run).get("/").text


def test_a_run_that_stopped_in_its_set_up_says_why_and_how_to_resume(tmp_path):
    with closing(Database(tmp_path, writable=True)) as database:
        launch = Launch(work="search", campaign_file="/my campaign.toml")
        Store(database).set_state(phase="stopped", halted_by="interrupted", launch=launch)
    with pytest.raises(InputError, match=r"interrupted.*run '/my campaign.toml' .* --no-test"):
        Reader(tmp_path).report()


def test_a_run_that_cannot_be_shown_does_not_hide_the_others(tmp_path):
    for name in ("sound", "damaged", os.fsdecode(b"caf\xe9")):
        stage_run(tmp_path / name)
    with closing(sqlite3.connect(store := tmp_path / "damaged" / "archive.sqlite")) as connection:
        sql = "SELECT rootpage, page_size FROM sqlite_master, pragma_page_size WHERE name = ?"
        page, size = connection.execute(sql, ["attempts"]).fetchone()
    with store.open("r+b") as file:
        file.seek((page - 1) * size)
        file.write(bytes(size))
    listed = client_of(tmp_path).get("/").text
    assert "68.8%" in listed and "is damaged" in listed and "Rename the folder" in listed


def test_the_address_is_given_as_json(invented):
    with viewing(invented, "--json") as line, urlopen(json.loads(line)["url"]) as page:
        assert page.status == 200


def test_nothing_of_the_run_is_served_without_the_token(invented):
    app = create_app(Folders(invented), Finder(), "secret")
    paths = [re.sub("<.*>", "best", rule.rule) for rule in app.url_map.iter_rules()]
    paths = [path for path in paths if not path.startswith(("/static", "/plotly.js"))]
    wrong = {"Authorization": "Bearer secre", "Cookie": "coevo-token-80=s"}
    refusal = app.test_client().get("/").text
    assert "coevo view" in refusal and {"/revision", "/attempts.csv"} < set(paths)
    for path in [*paths, "/no-such-page"]:
        for query, headers in (("", {}), ("?token=", {}), ("?token=sécret", wrong)):
            response = app.test_client(use_cookies=False).get(path + query, headers=headers)
            assert (response.status_code, response.text) == (403, refusal), path
            assert "Set-Cookie" not in response.headers


def test_a_program_gives_the_token_in_the_query_a_header_or_a_cookie(invented, capfd):
    with viewing(invented, "--json") as line, httpx2.Client(trust_env=False) as client:
        printed = json.loads(line)
        table = urljoin(printed["url"], "/attempts.csv")
        assert client.get(table).status_code == 403
        token, port = printed["token"], urlsplit(table).port
        assert client.get(table, headers={"Authorization": f"Bearer {token}"}).status_code == 200
        page = client.get(printed["url"])
        assert token not in page.text and page.headers["Referrer-Policy"] == "no-referrer"
        cookie = page.headers["Set-Cookie"]
        assert cookie.startswith(f"coevo-token-{port}=") and "HttpOnly" in cookie
        assert "SameSite" in cookie and client.get(table).status_code == 200
        with socket.create_connection(("127.0.0.1", port)) as connection:
            connection.sendall(f"GET /?token={token} and a space HTTP/1.1\r\n\r\n".encode())
            assert b" 400 " in connection.recv(100)
    assert token not in capfd.readouterr().err


def test_a_port_that_is_taken_is_named(invented):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert (
            f"Port {port} cannot be used" in cli("view", invented, "--port", port, status=2).stderr
        )


def test_a_diffs_lines_are_numbered_as_in_the_files():
    old = [f"x{n} = '''{n}\x0c'''" if n == 20 else f"x{n} = {n}" for n in range(30)]
    new = ["import os", *old[:14], "x14 = 'new'", *old[15:29]]
    before, after = (Harness(files={"harness.py": "\r\n".join(lines)}) for lines in (old, new))
    (change,) = changes(before, after)
    assert (change.added, change.removed) == (2, 2)
    for line in change.lines:
        text = "".join(part for _, part in line.spans)
        for number, harness in ((line.old, before), (line.new, after)):
            assert number is None or harness.files["harness.py"].splitlines()[number - 1] == text


def test_a_transcript_shows_only_what_each_call_added():
    user, said = {"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Hi"}
    steps = [
        ModelCall(request={"messages": [user]}, text="Hi"),
        ModelCall(
            request={"messages": [user, said, {"role": "user", "content": "More"}]}, text="No"
        ),
    ]
    episode = Episode(
        id="e", pairing=Pairing(harness="h", checkpoint="c"), task="t", split="dev",
        outcome="answered", score=0, steps=steps,
    )  # fmt: skip
    shown = [entry.text for entry in entries(None, episode) if entry.kind != "call"]
    assert shown == ["Hello", "Hi", "More", "No"]
