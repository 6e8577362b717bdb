"""Campaigns on data that holds near-duplicates, against a model that copies its nearest example."""

import sys
from functools import partial
from random import Random

import pytest

import coevo
from archive.errors import InputError
from coevo.running.inputs import read_inputs
from coevo.settings.campaign import load_campaign
from evaluators.data.splits import make_splits
from tests.coevo.campaigns import HOSTED
from tests.evaluators.copies import copied_rows, forwarded, write_rows
from tests.rig import DIRECT, ModelServer, copies_the_last_example

pytestmark = pytest.mark.usefixtures("embedded")

FILES = 'train = "train.csv"\ndev = "dev.csv"\ntest = "test.csv"'
DATA = 'data = "rows.jsonl"\ndev_size = 30\ntest_size = 60'
ROWS = copied_rows()


@pytest.fixture
def write(tmp_path):
    def reply(messages):
        """Without an example, it guesses the same label every time."""
        return copies_the_last_example([{"role": "assistant", "content": "red"}, *messages])

    def campaign(episodes=200, data=DATA, more=""):
        text = HOSTED.format(url=server.url, episodes=episodes).replace(FILES, data) + more
        (tmp_path / "campaign.toml").write_text(text)
        return tmp_path / "campaign.toml"

    write_rows(tmp_path / "rows.jsonl", ROWS)
    (tmp_path / "agent.py").write_text(DIRECT)
    with ModelServer(reply) as server:
        yield campaign


def run_without_grouping(file, run, monkeypatch):
    """Start a run as releases did that grouped only equal texts."""
    with monkeypatch.context() as patch:
        ungrouped = partial(make_splits, group_near_duplicates=False)
        patch.setattr("coevo.running.inputs.make_splits", lambda *a, **_: ungrouped(*a))
        coevo.run(file, run, test=False)


def with_a_copy_elsewhere(splits):
    origins = {row["text"]: row["origin"] for row in ROWS}
    seen = {origins[one.prompt] for one in splits.train + splits.dev}
    return {one.id for one in splits.test if origins[one.prompt] in seen}


def test_copying_examples_gains_nothing_on_random_labels(write, tmp_path):
    report = coevo.run(write(420), tmp_path / "run").report()
    assert report.verdict not in (None, "gain")


def test_a_run_begun_without_grouping_keeps_its_splits_and_knows_its_leaks(
    write, tmp_path, monkeypatch
):
    run_without_grouping(write(50), tmp_path / "run", monkeypatch)
    file = write(70)
    coevo.run(file, tmp_path / "run", test=False)
    kept, fresh = (read_inputs(load_campaign(file), tmp_path / run) for run in ("run", "new"))
    assert kept.identity["the test tasks"] == "1a8a16fdda2f449b"
    assert kept.splits.leaked_test == with_a_copy_elsewhere(kept.splits) != set()
    assert fresh.splits.leaked_test == with_a_copy_elsewhere(fresh.splits) == set()


def test_a_run_begun_without_grouping_gains_nothing_from_its_leaks(write, tmp_path, monkeypatch):
    run_without_grouping(write(50), tmp_path / "run", monkeypatch)
    report = coevo.run(write(420), tmp_path / "run").report()
    assert report.test.gain.low > 0 and report.test.objections == ["leaked_tasks"]


def test_leaked_tasks_are_known_by_their_ids_in_another_environment(write, tmp_path, monkeypatch):
    run_without_grouping(write(50), tmp_path / "run", monkeypatch)
    file = write(more=f'[mcp]\ncommand = ["{sys.executable}"]\nshare = 0.5')
    splits = read_inputs(load_campaign(file), tmp_path / "run").splits
    assert splits.environments["real"]["test"] > 0
    assert splits.leaked_test == with_a_copy_elsewhere(splits)


@pytest.mark.parametrize("grouped", [True, False])
def test_a_run_can_start_from_one_on_the_same_data(write, tmp_path, monkeypatch, grouped):
    if grouped:
        coevo.run(write(50), tmp_path / "first", test=False)
    else:
        run_without_grouping(write(50), tmp_path / "first", monkeypatch)
    file = write(110, more='[search]\nstart_from = "first"')
    coevo.run(file, tmp_path / "second", test=False)
    first, second = (read_inputs(load_campaign(file), tmp_path / r) for r in ("first", "second"))
    assert second.identity == first.identity
    assert second.splits.leaked_test == with_a_copy_elsewhere(second.splits)


def test_a_run_can_start_from_one_with_the_same_stock_prompt(write, tmp_path):
    write_rows(
        tmp_path / "rows.jsonl", [{**r, "text": "Label it", "body": r["text"]} for r in ROWS]
    )
    data = f'{DATA}\ncontext = "body"'
    coevo.run(write(50, data), tmp_path / "first", test=False)
    file = write(110, data, '[search]\nstart_from = "first"')
    second = coevo.run(file, tmp_path / "second", test=False)
    assert any(attempt.dev_n for attempt in second.attempts())


def test_a_run_cannot_start_from_one_that_trained_on_copies_of_its_test(write, tmp_path):
    rows, random = copied_rows(copies=1, texts=200), Random(0)
    write_rows(tmp_path / "rows.jsonl", rows[:100])
    coevo.run(write(50, 'data = "rows.jsonl"'), tmp_path / "first", test=False)
    write_rows(tmp_path / "rows.jsonl", rows[100:])
    test = [row | {"text": forwarded(row["text"], random)} for row in rows[:100]]
    data = f'data = "rows.jsonl"\ntest = "{write_rows(tmp_path / "test.jsonl", test)}"'
    file = write(110, data, '[search]\nstart_from = "first"')
    with pytest.raises(InputError, match="55 were in that run's train and 20 in its dev"):
        coevo.run(file, tmp_path / "second", test=False)
