"""The edits for answers that are named fields, in several syntaxes."""

import json
import re
from itertools import cycle, product

import pytest

from archive.records import Harness
from harness_gen.briefs.answer_form import learn_form
from harness_gen.builtin.for_training import harness_to_train_under
from harness_gen.builtin.patching import edits_in
from harness_gen.templates.edits import copied_fields
from harness_gen.templates.edits.fields import read_fields
from harness_gen.templates.edits.hints import likely_labels, with_known_phrases
from harness_gen.templates.edits.likely_answers import plausible_answers
from tests.rig import DIRECT, task, tickets

SYNTAXES = {
    "semicolons": lambda kind, slots: "; ".join([kind, *(f"{k}={v}" for k, v in slots.items())]),
    "json": lambda kind, slots: json.dumps({"kind": kind, "slots": slots}, ensure_ascii=False),
    "lines": lambda kind, slots: "\n".join([kind, *(f"{k}: {v}" for k, v in slots.items())]),
    "call": lambda kind, slots: f"{kind}({', '.join(f'{k}={v}' for k, v in slots.items())})",
    "brackets": lambda kind, slots: " ".join([kind, *(f"[{k} : {v}]" for k, v in slots.items())]),
}
CITIES = [f"{first} {second}" for first, second in product(["New", "Old", "São"], "ABCDEFGHIJ")]


def trips(write):
    flights = [
        task(f"Fly to {city} at {n}:30", write("Fly", {"to.city": city, "time": f"{n}:30"}))
        for n, city in enumerate(CITIES)
    ]
    return flights + [task(f"Is {c} dry?", write("Weather", {"place": c})) for c in CITIES]


@pytest.mark.parametrize("syntax", SYNTAXES)
def test_replies_are_held_to_known_fields_and_the_requests_own_words(syntax, monkeypatch):
    write = SYNTAXES[syntax]
    form = learn_form(trips(write)).fields
    for name in ("markers", "other_values", "endings", "lower_case"):
        monkeypatch.setattr(copied_fields, name.upper(), getattr(form, name))
    allowed = re.compile(copied_fields.pattern("Fly to St. John's (Nfld) at 9:15"))
    assert allowed.fullmatch(write("Fly", {"to.city": "St. John's (Nfld)", "time": "9:15"}))
    assert not allowed.fullmatch(write("Fly", {"to.city": "st. john's"}))
    assert not allowed.fullmatch(write("Fly", {"to.city": "Boston"}))
    assert not allowed.fullmatch(write("Fly", {"to.city": "John", "seat": "9"}))
    assert not allowed.fullmatch(write("Drive", {"to.city": "John"}))


@pytest.mark.parametrize(("score", "has_tagger"), [(0.0, True), (0.6, False)])
def test_only_a_model_that_starts_badly_is_first_trained_beside_the_tagger(score, has_tagger):
    seed, form = Harness(files={"harness.py": DIRECT}), learn_form(trips(SYNTAXES["json"]))
    edited = harness_to_train_under(seed, [], score, form, None, True, []).harness
    assert ("likely_answers" in edits_in(edited)) == has_tagger


@pytest.mark.parametrize("syntax", SYNTAXES)
def test_an_answers_parts_join_to_the_answer(syntax):
    for one in trips(SYNTAXES[syntax]):
        head, fields, ending = read_fields(one.answer)
        assert head + "".join(f.marker + f.value for f in fields) + ending == one.answer
        assert any(field.value in CITIES for field in fields)


def test_values_may_be_in_lower_case_only_if_those_in_train_are():
    write = SYNTAXES["semicolons"]
    assert learn_form(trips(lambda kind, slots: write(kind, slots).lower())).fields.lower_case
    assert not learn_form(trips(write)).fields.lower_case


def test_labels_prose_and_invented_values_are_not_copied_fields():
    prose = [task(f"Why {c}?", f"Because {c} is far. Note: it rains.") for c in CITIES]
    invented = [task(f"Code for {c}", f"code={n * 37}x") for n, c in enumerate(CITIES)]
    assert [learn_form(train).fields for train in (tickets(60), prose, invented)] == [None] * 3


def test_a_hint_has_the_longest_known_phrases_that_are_usually_values():
    examples = [
        task("play New York now", "Play; song=New York"),
        task("go to York", "Go; city=York"),
        task("play Now", "Play; song=Now"),
        task("stop now at noon", "Stop; time=noon"),
    ]
    hinted = with_known_phrases("At noon, play new york now", examples, ["song", "city", "time"])
    assert hinted == "At [time=noon], play [song=new york] now"


@pytest.mark.parametrize("syntax", SYNTAXES)
def test_the_likeliest_answer_has_values_that_no_example_has_in_the_examples_syntax(syntax):
    write = SYNTAXES[syntax]
    examples, names = trips(write), learn_form(trips(write)).fields.names
    answers = plausible_answers("Fly to Port Louis at 41:30", examples, names)
    assert answers[0] == write("Fly", {"to.city": "Port Louis", "time": "41:30"})
    answers = plausible_answers("Is Lima dry?", examples[::-1], names)
    assert answers[0] == write("Weather", {"place": "Lima"})


def test_an_unknown_value_leaves_the_choice_of_its_field_to_the_model():
    examples = [
        task(f"Play {c}", f"Play; {n}={c}") for c, n in zip(CITIES, cycle(["band", "song"]))
    ]
    assert set(plausible_answers("Play Zed Q", examples, ["band", "song"])[:2]) == {
        "Play; band=Zed Q",
        "Play; song=Zed Q",
    }


def test_answers_are_found_in_a_script_without_spaces_and_none_without_examples():
    examples = [task(f"我想去{c}旅行", f"Go; city={c}") for c in ("北京", "上海", "广州", "深圳")]
    assert plausible_answers("我想去成都旅行", examples, ["city"])[0] == "Go; city=成都"
    assert plausible_answers("Anywhere", [], ["city"]) == []


def test_a_hint_for_labels_puts_the_nearest_and_most_frequent_first():
    assert likely_labels([task("x", label) for label in "abbbcd"]) == ["b", "a", "c"]
