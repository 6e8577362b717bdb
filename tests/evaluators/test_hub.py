"""Data sets named by their hub id, read through `datasets` from a mock hub on loopback."""

import hashlib
import io
import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

import pytest

from archive.errors import InputError
from coevo.running.hidden_paths import hidden_paths
from coevo.settings.campaign import parse_campaign
from evaluators.rows import limits, read_rows
from evaluators.settings import SuiteSettings, data_source

COMMIT = "c0ffee00" * 5
CARD = b"""---
configs:
- config_name: en
  data_files:
  - {split: train, path: en/train.parquet}
  - {split: test, path: en/test.parquet}
- config_name: fr
  data_files:
  - {split: train, path: fr/train.parquet}
---
"""


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        parts = unquote(url.path).removeprefix("/api").split("/")[2:]
        files = self.server.repositories.get("/".join(parts[:2]))
        action, name = "".join(parts[2:3]), "/".join(parts[4:])
        if files is None:
            return self.reply(b"", 404, "RepoNotFound")
        if action == "resolve":
            return self.reply(files[name]) if name in files else self.reply(b"", 404)
        folders = {str(Path(file).parent) for file in files} - {"."}
        entries = [{"type": "directory", "path": folder, "oid": COMMIT} for folder in folders] + [
            {"type": "file", "path": file, "size": len(content), "oid": COMMIT}
            for file, content in files.items()
        ]
        if action == "paths-info":
            body = self.rfile.read(int(self.headers["Content-Length"])).decode()
            answer = [entry for entry in entries if entry["path"] in parse_qs(body)["paths"]]
        elif action == "tree":
            if name and name not in folders:
                return self.reply(b"", 404)
            answer = [entry for entry in entries if entry["path"].rpartition("/")[0] == name]
            if "recursive=true" in url.query.lower() and not name:
                answer = entries
        else:
            answer = {"id": "/".join(parts[:2]), "sha": COMMIT}
        return self.reply(json.dumps(answer).encode())

    do_HEAD = do_POST = do_GET

    def reply(self, body, status=200, error="EntryNotFound"):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", hashlib.sha256(body).hexdigest())
        self.send_header("X-Repo-Commit", COMMIT)
        if status != 200:
            self.send_header("X-Error-Code", error)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


def as_parquet(*texts):
    from datasets import ClassLabel, Dataset

    data = Dataset.from_dict({"text": texts, "label": [n % 2 for n in range(len(texts))]})
    data.cast_column("label", ClassLabel(names=["spam", "ham"])).to_parquet(file := io.BytesIO())
    return file.getvalue()


@pytest.fixture
def hub(tmp_path, monkeypatch):
    from datasets import config
    from huggingface_hub import HfFileSystem, constants

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.repositories = {
            "acme/mail": {
                "README.md": CARD,
                "en/train.parquet": as_parquet("Win now", "Lunch?", "Free gold"),
                "en/test.parquet": as_parquet("Cheap pills"),
                "fr/train.parquet": as_parquet("Gagnez"),
            },
            "acme/One-1.5": {"rows.jsonl": b'{"text": "Hi", "label": "ham"}\n'},
        }
        url = f"http://127.0.0.1:{server.server_port}"
        for module, name, value in (
            (constants, "ENDPOINT", url),
            (
                constants,
                "HUGGINGFACE_CO_URL_TEMPLATE",
                url + "/{repo_id}/resolve/{revision}/{filename}",
            ),
            (constants, "HF_HUB_CACHE", str(tmp_path / "cache" / "hub")),
            (constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True),
            (constants, "HF_HUB_OFFLINE", False),
            (config, "HF_HUB_OFFLINE", False),
            (config, "HF_ENDPOINT", url),
            (config, "HUB_DATASETS_URL", url + "/datasets/{repo_id}/resolve/{revision}/{path}"),
            (config, "HF_DATASETS_CACHE", tmp_path / "cache" / "tables"),
        ):
            monkeypatch.setattr(module, name, value)
        monkeypatch.setenv("HF_DATASETS_CACHE", str(tmp_path / "cache" / "tables"))
        connect = socket.create_connection

        def only_to_the_mock(address, *arguments, **options):
            if address != server.server_address:
                pytest.fail(f"A request was about to go to {address}.")
            return connect(address, *arguments, **options)

        monkeypatch.setattr(socket, "create_connection", only_to_the_mock)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
    HfFileSystem.clear_instance_cache()


def read(name):
    rows = read_rows(data_source(name, Path("/nowhere")))
    return [(row.text("text"), row.text("label")) for row in rows]


def test_a_split_is_read_with_its_labels_by_name_and_again_offline(hub, tmp_path, monkeypatch):
    train = [("Win now", "spam"), ("Lunch?", "ham"), ("Free gold", "spam")]
    assert read("hf:acme/mail/en:train") == train
    assert read("hf:acme/mail/en:train[1:]") == train[1:]
    assert read("acme/mail/en:test") == [("Cheap pills", "spam")]
    assert read(f"hf:acme/mail@{COMMIT}/fr") == [("Gagnez", "spam")]
    assert read("acme/One-1.5") == [("Hi", "ham")]

    secrets = SuiteSettings(name="table", data="hf:acme/mail/en:train").secrets
    cached = [file for file in (tmp_path / "cache").rglob("*") if file.is_file()]
    assert cached and all(any(map(file.is_relative_to, secrets)) for file in cached)

    hub.repositories.clear()
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("datasets.config.HF_HUB_OFFLINE", True)
    assert read("hf:acme/mail/en:train") == train


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("acme/mail", 'several configurations. It has en, fr. Name one, as in "hf:acme/mail/en"'),
        ("hf:acme/mail/de", 'no configuration "de". It has en, fr'),
        ("hf:acme/mail/en", 'several splits. It has train, test.*test = "hf:acme/mail/en:test"'),
        ("hf:acme/mail/en:dev", 'no split "dev". It has train, test'),
        ("acme/none", "cannot be loaded.*If you meant a local path"),
    ],
)
def test_an_id_that_names_no_one_split_says_what_to_write(hub, name, message):
    with pytest.raises(InputError, match=message):
        read(name)


def test_a_large_data_set_is_refused_before_it_is_downloaded(hub, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "LARGEST_FILE", 100)
    with pytest.raises(InputError, match="the limit is 1 GB"):
        read("hf:acme/mail/fr")
    assert not list(tmp_path.rglob("*.parquet"))


@pytest.mark.parametrize("text", ["acme/a.csv", "data/train", "mine/trian", "train", "a/b/c"])
def test_a_mistyped_path_is_not_taken_for_a_hub_id(tmp_path, text):
    (tmp_path / "mine").mkdir()
    with pytest.raises(ValueError, match="does not exist"):
        data_source(text, tmp_path)


def test_the_caches_are_hidden_from_a_command_proposer(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_DATASETS_CACHE", str(tmp_path / "tables"))
    values = {
        "suite": {"name": "table", "data": "hf:acme/mail", "input": "text", "target": "label"},
        "policy": {"checkpoint": "acme/model"},
        "proposer": {"kind": "command", "command": ["true"]},
        "budget": {"episodes": 100},
    }
    hidden = hidden_paths(parse_campaign(values, tmp_path / "campaign.toml"), tmp_path / "run")
    assert tmp_path / "tables" in hidden and all(path.is_absolute() for path in hidden)


def test_an_id_is_stored_in_a_form_that_reads_back(tmp_path):
    values = {"name": "table", "train": "acme/mail:train", "test": "hf:acme/mail:test[:10%]"}
    settings = SuiteSettings.model_validate(values, context=tmp_path)
    stored = settings.model_dump(mode="json")
    assert stored["train"] == ["hf:acme/mail:train"]
    assert SuiteSettings.model_validate(stored, context=tmp_path / "run") == settings
    with pytest.raises(ValueError, match="is not a hub id"):
        data_source("hf:mail", tmp_path)
