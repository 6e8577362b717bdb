import csv
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from archive.errors import InputError
from evaluators.data.splits import make_splits
from evaluators.suites.table.settings import TableSettings
from evaluators.suites.table.suite import Table
from tests.rig import table, task


def test_numbers_inside_json_values_stay_numbers(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"text": "q", "label": {"total": 1.5}, "rate": 2.5}')
    (one,) = table(tmp_path, context="rate").read(tmp_path / "a.jsonl")
    assert (one.answer, one.inputs) == ('{"total": 1.5}', {"rate": 2.5})
    assert '"rate":2.5' in one.model_dump_json()


def test_the_users_scorer_is_loaded_by_path_and_versioned_by_content(tmp_path):
    (tmp_path / "evaluators.py").write_text("def judge(task, answer): return 0.5, task.answer")
    suite = table(tmp_path, scorer="evaluators.py:judge")
    grade = suite.grade(task("q", "gold"), "a")
    assert (grade.score, grade.feedback) == (0.5, "gold")
    (tmp_path / "evaluators.py").write_text("def judge(task, answer): return True")
    assert table(tmp_path, scorer="evaluators.py:judge").version != suite.version


def split(folder, seed=0, **values):
    common = {"name": "table", "input": "text", "target": "label"}
    settings = TableSettings.model_validate(common | values, context=folder)
    return make_splits(Table(settings), settings, seed)


@given(
    st.lists(st.tuples(st.integers(0, 200), st.integers(0, 200), st.booleans()), max_size=40),
    st.integers(0, 9),
)
def test_no_group_and_no_text_is_in_two_splits(tmp_path_factory, extra, seed):
    folder = tmp_path_factory.mktemp("split")
    rows = [(f"alone {n}", f"alone {n}") for n in range(10)]
    rows += [(f"TEXT {text}!" if loud else f"text {text}", f"g{g}") for text, g, loud in extra]
    with (folder / "a.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("text", "label"), *rows])
    splits = split(folder, seed, data="a.csv", group="label")
    sides = [splits.train, splits.dev, splits.test]
    for key in (lambda t: t.answer, lambda t: t.prompt.lower().strip("!")):
        seen = [set(map(key, side)) for side in sides]
        assert sum(map(len, seen)) == len(set.union(*seen))
    assert sum(map(len, sides)) == len(set(rows))


def test_given_files_are_kept_apart_and_the_overlap_is_reported(tmp_path):
    for name, numbers in (("train", range(30)), ("test", range(27, 35))):
        lines = [json.dumps({"text": f"q {n}", "label": "x"}) for n in numbers]
        (tmp_path / f"{name}.jsonl").write_text("\n".join(lines))
    splits = split(tmp_path, train="train.jsonl", test="test.jsonl", dev_size=5)
    assert (len(splits.train), len(splits.dev), len(splits.test)) == (22, 5, 8)
    assert splits.notes == ["Rows left out because their text or group is also held out: 3."]


def test_large_groups_are_sampled_so_that_the_test_has_many_of_them(tmp_path):
    lines = [f"q {group} {n},g{group}" for group in range(130) for n in range(20)]
    (tmp_path / "a.csv").write_text("\n".join(["text,label", *lines]))
    splits = split(tmp_path, data="a.csv", group="label", test_size=100, dev_size=60)
    train, dev, test = (
        {t.answer for t in side} for side in (splits.train, splits.dev, splits.test)
    )
    assert (len(splits.test), len(splits.dev)) == (100, 60) and min(len(test), len(dev)) > 20
    assert not (train & dev or train & test or dev & test)
    assert splits.notes[0].endswith(f"{2600 - 160 - len(splits.train):,}.")


def test_too_little_data_is_an_error(tmp_path):
    (tmp_path / "a.csv").write_text("text,label\na,x\nA,y\n")
    with pytest.raises(InputError, match=r"a\.csv: no tasks are left"):
        split(tmp_path, data="a.csv")


def test_banking77_is_read_whole(public_data):
    tasks = table(public_data, target="category").read(public_data / "banking77" / "train.csv")
    assert (len(tasks), len({t.answer for t in tasks})) == (10_003, 77)
