import json
from collections import Counter

import pytest
from jsonschema import Draft202012Validator

from archive.errors import InputError
from evaluators.data.splits import make_splits
from evaluators.suites.bfcl.generator import generate
from evaluators.suites.bfcl.matching import Expected, calls_problem
from evaluators.suites.bfcl.suite import Bfcl, BfclSettings
from tests.rig import percentages

FLOATS = {"type": "array", "items": {"type": "float"}}
STRINGS = {"type": "tuple", "items": {"type": "string"}}
DICTS = {"type": "array", "items": {"type": "dict"}}
ROOM = {"kind": ["Twin Room"], "beds": [2, ""]}


def load(*paths):
    settings = BfclSettings(name="bfcl", data=list(paths))
    suite = Bfcl(settings)
    return suite, suite.gather(settings, 0)["train"]


@pytest.fixture
def folder(tmp_path):
    generate(tmp_path, 0)
    return tmp_path


@pytest.mark.parametrize(
    ("schema", "accepted", "right", "wrong"),
    [
        ("string", ["April 1, 2024", "it's"], ["april-1_2024", 'IT"S'], ["April 2", 1, ""]),
        ("integer", [1], [1], [1.0, "1", True]),
        ("float", [1.0], [1, 1.0], ["1.0", True, 10**400]),
        ("boolean", ["", True], [True], [1, "true", False, None]),
        ("any", ["My Data"], ["my_data"], [["My Data"]]),
        ("string", ["", None], [None], ["none"]),
        (FLOATS, [[1.0, 2.5]], [[1.0, 2.5]], [[1, 2.5], [2.5, 1.0]]),
        (FLOATS, ["data['x']"], ["data['x']"], ["DATA['x']", [1.0]]),
        (STRINGS, [["New York", "LA"], ""], [["newyork", "l.a."], []], [["LA", "New York"]]),
        ("dict", [ROOM], [{"kind": "twin-room"}], [{"beds": 2}, {"kind": "Twin Room", "tv": 1}]),
        (DICTS, [[ROOM]], [[{"kind": "twin room", "beds": 2}]], [[], ["Twin Room"], [{}]]),
    ],
)
def test_values_are_matched_by_bfcls_rules(schema, accepted, right, wrong):
    schema = {"type": schema} if isinstance(schema, str) else schema
    expected = Expected("f", {"properties": {"x": schema}}, {"x": accepted})
    calls = [{"name": "f", "arguments": {"x": value}} for value in right + wrong]
    assert [call["arguments"]["x"] for call in calls if not expected.problem(call)] == right
    assert expected.problem(expected.reference()) is None


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ({"a": 1, "b": 2}, None),
        ({"a": 1, "b": 2, "c": 3}, None),
        ({"b": 2}, "f lacks the argument a."),
        ({"a": 1}, "f lacks the argument b."),
        ({"a": 1, "b": 2, "d": 4}, "f should not be given d."),
        ({"a": 1, "b": 2, "c": 0}, "The argument c of f is 0, but should be left out or 3."),
    ],
)
def test_an_argument_may_be_left_out_only_if_both_schema_and_answer_say_so(arguments, problem):
    schema = {"properties": {key: {"type": "integer"} for key in "abcd"}, "required": ["a"]}
    expected = Expected("f", schema, {"a": ["", 1], "b": [2], "c": ["", 3]})
    assert calls_problem([{"name": "f", "arguments": arguments}], [expected]) == problem
    assert expected.reference()["arguments"] == {"a": 1, "b": 2}
    assert expected.reference("Make it 3.")["arguments"] == {"a": 1, "b": 2, "c": 3}


def test_parallel_calls_match_in_any_order_with_dots_or_underscores(folder):
    suite, (first, *_) = load(folder / "BFCL_v4_parallel.json")
    one, other = json.loads(first.answer.replace("hotel.book", "hotel_book"))
    answers = [[other, one], [one, one], [one], [one, other, other]]
    assert [suite.grade(first, json.dumps(calls)).score for calls in answers] == [1, 0, 0, 0]


def test_only_a_deliberate_refusal_is_right_on_irrelevance(folder):
    suite, (first, *_) = load(folder / "BFCL_v4_irrelevance.json")
    answers = ["I cannot.", "[]", "", '<tool_call>{"name": "hotel', "hotel.book(city='Oslo')"]
    grades = [suite.grade(first, answer) for answer in answers]
    assert [grade.score for grade in grades] == [1, 1, 0, 0, 0]
    assert [grade.metrics["irrelevance_official"][0] for grade in grades] == [1, 1, 1, 1, 0]
    assert suite.unanswered(first)["irrelevance"] == (0, 1)


def test_other_categories_are_left_out_of_a_folder_and_refused_by_name(folder):
    (folder / "BFCL_v4_simple_java.json").write_text("not read")
    suite, tasks = load(folder)
    assert len(tasks) == 256 and "1, in simple_java" in suite.notes()[0]
    with pytest.raises(InputError, match='category "simple_java"'):
        load(folder / "BFCL_v4_simple_java.json")


def test_missing_answers_and_broken_rows_are_named(folder):
    file, answers = (at / "BFCL_v4_multiple.json" for at in (folder, folder / "possible_answer"))
    assert answers.parent in BfclSettings(name="bfcl", data=file).secrets
    file.write_text(file.read_text().replace('"question": [[', '"question": [[], [', 1))
    with pytest.raises(InputError, match="line 1 is not a single-turn"):
        load(file)
    answers.write_text(answers.read_text().partition("\n")[2])
    with pytest.raises(InputError, match="no answer for multiple_0"):
        load(file)
    answers.unlink()
    with pytest.raises(InputError, match="has no answers in"):
        load(file)


def test_every_published_reference_passes_and_nothing_gives_the_category_away(public_data):
    suite, tasks = load(public_data / "bfcl")
    sizes = {"simple_python": 400, "multiple": 200, "live_simple": 256, "irrelevance": 240}
    assert Counter(one.subset for one in tasks) == sizes
    assert "fails BFCL's rules: 2, in live_simple" in suite.notes()[0]
    assert percentages(suite, tasks, [one.answer for one in tasks])["score"] == 100
    assert percentages(suite, tasks, ["No."] * len(tasks))["score"] == 21.9
    assert {key for one in tasks for key in one.inputs} == {"tools", "history"}
    for one in tasks[::20]:
        Draft202012Validator.check_schema(one.inputs["tools"][0]["function"]["parameters"])


def test_the_splits_share_no_function(folder):
    settings = BfclSettings(name="bfcl", data=folder)
    splits = make_splits(Bfcl(settings), settings, 0).by_name.values()
    names = [{f["function"]["name"] for t in tasks for f in t.inputs["tools"]} for tasks in splits]
    assert sum(map(len, names)) == len(set().union(*names)) and all(names)
