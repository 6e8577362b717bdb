"""Reading and comparing answers that are function calls."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from archive.episodes import Episode
from evaluators.scoring.calls import calls_in, calls_made, calls_text, same_calls
from evaluators.scoring.collapse import Answered, one_answer_share
from tests.rig import table, task

CALL = {"name": "geo.area", "arguments": {"sides": [3, -4], "exact": True}}
OBJECT = '{"name": "geo.area", "arguments": {"sides": [3, -4], "exact": true}}'
TWO = task("?", calls_text([CALL, {"name": "say", "arguments": {"text": "hi"}}]))


@pytest.mark.parametrize(
    "answer",
    [
        f"[{OBJECT}]",
        OBJECT,
        OBJECT.replace("arguments", "parameters"),
        '{"tool_calls": [{"id": "1", "function": {"name": "geo.area", "arguments": '
        r'"{\"exact\": true, \"sides\": [3, -4]}"}}]}',
        f"Here:\n```json\n{OBJECT}\n```",
        f"One moment. <tool_call>\n{OBJECT}\n</tool_call>",
        "[geo.area(sides=(3, -4), exact=True)]",
        "```python\ngeo.area(sides=[3, -4], exact=true)\n```",
    ],
)
def test_a_call_is_read_in_each_common_form(answer):
    assert calls_in(answer) == [CALL]


@pytest.mark.parametrize("answer", ["Sorry", "I cannot (yet).", "42", '{"age": 3, "name": "Al"}'])
def test_prose_is_a_decision_to_make_no_call(answer):
    assert (calls_in(answer), calls_made(answer)) == (None, [])


@pytest.mark.parametrize("answer", ["", " ", OBJECT[:-9], "<tool_call>{", "[geo.area(3, 4)]"])
def test_an_empty_answer_or_a_broken_call_is_not_a_refusal(answer):
    grade = same_calls(task("?", "I cannot."), answer)
    assert (grade.score, grade.malformed) == (0, True)


@given(st.text('[]{}()"\\:,=*.1f \n\0`') | st.text())
def test_no_answer_breaks_the_scorer(answer):
    assert same_calls(TWO, answer).score == 0


@pytest.mark.parametrize(
    ("answer", "feedback"),
    [
        ("[say(text='hi'), geo_area(exact=True, sides=[3.0, -4])]", ""),
        ("[say(text='hi'), geo.area(exact=1, sides=[3, -4])]", "exact of geo.area is 1, not true"),
        ("[say(text='hi'), geo.area(sides=[3, -4])]", "geo.area lacks the argument exact"),
        (f"[{OBJECT}, say(text='hi', loud=1)]", "say should not be given loud"),
        (f"[{OBJECT}, shout(text='hi')]", "It calls shout, not say"),
        (f"[{OBJECT}, {OBJECT}]", "It calls geo.area, not say"),
        (OBJECT, "1 (geo.area), not 2"),
        ("No.", "It makes no call"),
    ],
)
def test_the_feedback_names_the_wrong_function_or_argument(answer, feedback):
    grade = same_calls(TWO, answer)
    assert feedback in grade.feedback and grade.score == (not feedback)


def test_never_calling_is_a_collapse_however_it_is_worded_unless_it_is_right(tmp_path):
    tools, suite = {"tools": [{"name": "f"}]}, table(tmp_path)
    references = [f"I cannot do {n}." for n in range(18)] + ["f(n=1)", "f(n=2)"]
    tasks = [task("?", reference, inputs=tools) for reference in references]

    def share(answers):
        results = []
        for one, answer in zip(tasks, answers, strict=True):
            grade = same_calls(one, answer)
            fields = {"answer": answer, "read_as": grade.read_as, "score": grade.score}
            results.append(Answered.of(suite, one, Episode.model_construct(steps=[], **fields)))
        return one_answer_share(results)

    assert share([f"No, not {n}." for n in range(20)]) == 1
    assert share(references) == 0
