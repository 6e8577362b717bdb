import json
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evaluators.suites.homebench.generator import generate
from evaluators.suites.homebench.suite import REFUSAL, HomeBench, HomeBenchSettings, calls_in
from tests.rig import percentages, task


def load(folder):
    suite = HomeBench(HomeBenchSettings(name="homebench", data=folder))
    return suite, suite.read(folder)


def share_possible(suite, tasks):
    calls = [(t, call) for t in tasks for call in calls_in(t.answer) if call != REFUSAL]
    return fmean(
        suite.tools(t).call("check_call", {"call": c}).result["possible"] for t, c in calls
    )


@pytest.fixture
def generated(tmp_path):
    generate(tmp_path, 200, seed=0)
    (tmp_path / "test_data.jsonl").write_text("A folder's test file must not be read.")
    return load(tmp_path)


def test_generated_tasks_are_varied_and_their_calls_possible(generated):
    suite, tasks = generated
    assert {t.subset for t in tasks} >= {"VS", "IS", "VM", "MM"}
    assert len({t.prompt for t in tasks}) > 190
    assert share_possible(suite, tasks) == 1


def test_success_is_the_same_calls_in_any_order(generated):
    suite, gold = generated[0], task("q", "{a.b.c(1),error_input,error_input}")
    assert suite.grade(gold, "So: {error_input, a.b.c( 1 )}\n{error_input}").score == 1
    assert suite.grade(gold, "{a.b.c(1),error_input}").score == 0
    assert suite.grade(gold, "a.b.c(1),error_input,error_input").malformed


def test_tools_answer_from_the_home_and_never_from_the_answer(generated):
    suite, (first, *_) = generated
    tools, blind = suite.tools(first), suite.tools(first.changed(answer="", prompt=""))
    device = tools.call("list_devices", {}).result[0]
    assert tools.call("get_device", {"device": device}) == blind.call(
        "get_device", {"device": device}
    )
    for call in ("dungeon.light.turn_on()", f"{device}.explode()", "nonsense"):
        assert blind.call("check_call", {"call": call}).result["possible"] is False
    assert tools.call("check_call", {"call": 3}).error and tools.call("nothing", {}).error


def test_the_real_train_and_valid_files_load_with_all_their_dirt(public_data):
    suite, tasks = load(public_data / "homebench")
    assert len(tasks) == 1655 + 900
    assert {t.subset for t in tasks} == {"VS", "IS", "VM", "IM", "MM"}
    assert share_possible(suite, tasks[::5]) > 0.98
    assert fmean(suite.grade(t, "{error_input}").score for t in tasks) == pytest.approx(
        0.38, abs=0.01
    )


def test_success_and_f1_match_the_official_scorer(public_data, generated):
    rows = json.loads((public_data / "reference" / "homebench_predictions.json").read_text())
    gold = [task("q", "{" + row["expected"].replace("'''", "") + "}") for row in rows]
    found = percentages(generated[0], gold, [row["generated"] for row in rows])
    assert found == {"score": 24.75, "f1": 37.38}


_CALLS = st.lists(st.from_regex(r"error_input|[a-z]{1,3}\.[a-z]\.[a-z]\([0-9]?\)", fullmatch=True))


@given(_CALLS, st.sampled_from([",", ", ", ",\n", "} and {"]), st.text("ab }\n,", max_size=9))
def test_calls_are_read_back_whatever_is_around_them(calls, separator, noise):
    assert calls_in(f"{noise}{{{separator.join(calls)}}}{noise}") == calls
