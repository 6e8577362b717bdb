"""Whole campaigns against a provider that fails, and with a key of their own."""

import json

import pytest

import coevo
from tests.coevo.campaigns import run_exported, write_campaign
from tests.rig import copies_the_last_example

KEY = "onlyplainlettersinthiskey"


def with_policy(file, line):
    file.write_text(file.read_text().replace("[policy]\n", f"[policy]\n{line}\n"))
    return file


@pytest.mark.parametrize(
    "failure",
    [
        (400, {}, "No more this month."),
        {"finish_reason": "error", "message": {"content": ""}},
        {"message": {"content": None}},
    ],
    ids=["limit", "error", "null"],
)
def test_a_failure_during_the_test_stops_the_run_and_changes_no_score(
    tmp_path, server, embedded, failure
):
    file = with_policy(write_campaign(tmp_path, server.url, 80), "outage_minutes = 0.02")
    tested = []

    def fails_part_way(messages):
        if "TEST" in messages[-1]["content"]:
            tested.append(messages)
        return failure if len(tested) > 5 else copies_the_last_example(messages)

    server.reply = fails_part_way
    with pytest.raises(coevo.Stopped):
        coevo.run(file, tmp_path / "run")
    server.reply = copies_the_last_example
    continued, undisturbed = coevo.run(file, tmp_path / "run"), coevo.run(file, tmp_path / "other")
    answers = [
        sorted((episode.id, episode.answer) for episode in run.episodes("best", split="test"))
        for run in (continued, undisturbed)
    ]
    assert answers[0] == answers[1] and len(answers[0]) >= 18
    assert continued.report().test.cells == undisturbed.report().test.cells


def test_a_named_key_is_sent_but_never_stored_and_the_export_uses_it(
    tmp_path, server, embedded, monkeypatch
):
    monkeypatch.setenv("OPENAI_API_KEY", "made-up-usual-key")
    monkeypatch.setenv("TEAM_ACCESS", KEY)
    server.reply = lambda _: f"Your key is {KEY}"
    file = with_policy(write_campaign(tmp_path, server.url, 50), 'api_key_env = "TEAM_ACCESS"')
    run = coevo.run(file, tmp_path / "run")
    stored = [path for path in (tmp_path / "run").rglob("*") if path.is_file()]
    assert not [path for path in stored if KEY.encode() in path.read_bytes()]
    export = run.export(tmp_path / "export")
    assert json.loads((export / "agent.json").read_text())["api_key_env"] == "TEAM_ACCESS"
    run_exported(export, "Hello")
    assert {headers["authorization"] for headers in server.request_headers} == {f"Bearer {KEY}"}
    monkeypatch.delenv("TEAM_ACCESS")
    run_exported(export, "Hello")
    assert server.request_headers[-1]["authorization"] == "Bearer none"


def test_a_named_variable_that_is_not_set_is_an_error(tmp_path, server, embedded):
    file = with_policy(write_campaign(tmp_path, server.url), 'api_key_env = "NOT_SET_ANYWHERE"')
    with pytest.raises(coevo.InputError, match=r"policy\.api_key_env .* Set NOT_SET_ANYWHERE"):
        coevo.run(file, tmp_path / "run")
    assert not server.bodies


@pytest.mark.parametrize(
    "value", ['"sk-made-up-7h2k"', '"gsk_madeup7h2kQ9x4Lm2Zp8"', '["madeup7h2k"]', '"$madeup7h2k"']
)
def test_a_key_in_place_of_its_variable_is_refused_and_not_repeated(tmp_path, server, value):
    file = with_policy(write_campaign(tmp_path, server.url), f"api_key_env = {value}")
    with pytest.raises(coevo.InputError, match="name of an environment variable") as caught:
        coevo.run(file, tmp_path / "run")
    assert "7h2k" not in str(caught.value)
