"""A resumed run and an export load the weights that were scored, whatever the hub now serves."""

import json
import shutil
import subprocess
import sys

import pytest

import coevo
from tests.coevo.campaigns import cli, run_exported, write_campaign
from tests.tiny_models import tiny_model

FIRST, SECOND = "a" * 40, "b" * 40
WITH_AN_EXAMPLE = """def run(task, client, tools):
    messages = [{"role": "user", "content": tools.examples(task.prompt, 1)[0].prompt}]
    reply = client.chat.completions.create(model="policy", messages=messages, max_tokens=4)
    return reply.choices[0].message.content
"""


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Stands in for a hub whose `main` branch moves, as a download by any other program shows."""
    repository = tmp_path / "hub" / "models--lab--tiny"
    for seed, commit in enumerate([FIRST, SECOND]):
        tiny_model(repository / "snapshots" / commit, seed=seed)
    (repository / "refs").mkdir()
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    return (repository / "refs" / "main").write_text


def test_a_hub_model_is_pinned_and_an_embedder_folder_is_exported(tmp_path, publish):
    def campaign(episodes):
        more = '[search]\noperators = []\nembedder = "./encoder"'
        file = write_campaign(tmp_path, "URL", episodes, more)
        hosted = 'model = "openai/scripted"\napi_base = "URL"'
        file.write_text(file.read_text().replace(hosted, 'checkpoint = "lab/tiny"'))
        (tmp_path / "agent.py").write_text(WITH_AN_EXAMPLE)
        return file

    shutil.copytree(tmp_path / "hub/models--lab--tiny/snapshots" / SECOND, tmp_path / "encoder")
    publish(FIRST)
    cli("run", campaign(20), "--out", tmp_path / "run", "--no-test")
    publish(SECOND)
    cli("run", campaign(60), "--out", tmp_path / "run")
    exported = coevo.open(tmp_path / "run").export(tmp_path / "agent")
    shutil.rmtree(tmp_path / "encoder")
    assert run_exported(exported, "--verify") == "12 of 12 answers are as recorded."

    settings = json.loads((exported / "agent.json").read_text())
    assert settings["model_revision"] == FIRST
    (exported / "agent.json").write_text(json.dumps(settings | {"model_revision": None}))
    command = [sys.executable, exported / "run.py", "Hello"]
    refusal = subprocess.run(command, capture_output=True, text=True, check=False).stderr
    assert "no longer holds the weights" in refusal
