"""How tables in the common layouts are recognised, shown to the model and scored."""

import json

import pandas as pd
import pytest

from archive.errors import InputError
from evaluators.rows import read_rows
from evaluators.suites.table.layout import recognise
from evaluators.suites.table.settings import TableSettings
from evaluators.suites.table.suite import Table

NAMES = [f"{first}{last}" for first in ("Al", "Bo", "Cy", "Di") for last in ("ra", "na", "ma")]


class Read:
    """Saves rows, and reads them as `coevo init` would with these flags."""

    def __init__(self, folder, row, suffix="jsonl", **given):
        rows, file = [row(n, name) for n, name in enumerate(NAMES)], folder / f"rows.{suffix}"
        if suffix == "csv":
            pd.DataFrame(rows).to_csv(file, index=False)
        else:
            file.write_text("\n".join(map(json.dumps, rows)))
        self.layout = recognise(read_rows(file), given)
        self.keys = self.layout.keys
        suite = Table(TableSettings.model_validate({"name": "table", "data": file} | self.keys))
        self.tasks = suite.read(file)
        self.suite = suite.fitted(self.tasks)

    def scores(self, *answers, row=1):
        return [self.suite.grade(self.tasks[row], answer).score for answer in answers]


def columns(*names):
    return lambda n, name: {column: f"{column} of {name}" for column in names}


@pytest.mark.parametrize(
    ("names", "inputs", "target", "left_out"),
    [
        ("id question passage answer", ["passage", "question"], "answer", ["id"]),
        ("input instruction output", ["instruction", "input"], "output", []),
        (
            "instruction context response category",
            ["context", "instruction"],
            "response",
            ["category"],
        ),
        ("problem solution answer level", "problem", "answer", ["solution", "level"]),
        ("premise hypothesis label idx", ["premise", "hypothesis"], "label", ["idx"]),
        ("ticket_id Subject Body Team", ["Subject", "Body"], "Team", ["ticket_id"]),
        ("text label label_text", "text", "label_text", ["label"]),
        ("question contexts reply category", ["contexts", "question"], "reply", ["category"]),
        ("question best_answer category", "question", "best_answer", ["category"]),
        ("article highlights", "article", "highlights", []),
    ],
)
def test_columns_are_recognised_and_the_rest_are_named(tmp_path, names, inputs, target, left_out):
    read = Read(tmp_path, columns(*names.split()))
    assert (read.keys["input"], read.keys["target"]) == (inputs, target)
    assert read.layout.left_out == left_out


@pytest.mark.parametrize(
    ("names", "flag"),
    [
        ("en de", "--target"),
        ("text category intent", "--target"),
        ("reference text category", "--target"),
        ("text category response", "--target"),
        ("db question query", "--target"),
        ("prompt chosen rejected", "--target"),
        ("left right label", "--input"),
        ("prompt response label", "--input"),
        ("category question resolution", "--target"),
    ],
)
def test_an_unclear_layout_asks_for_a_flag(tmp_path, names, flag):
    with pytest.raises(InputError, match=f"cannot tell.*{flag} COLUMN"):
        Read(tmp_path, columns(*names.split()))


def test_an_empty_input_is_skipped_and_a_column_with_the_answer_in_it_is_not_shown(tmp_path):
    def row(n, name):
        asked = f"Greet guest {n}."
        return {
            "instruction": asked,
            "input": "Be brief." * (n % 2),
            "output": name,
            "text": asked + name,
        }

    read = Read(tmp_path, row)
    assert [task.prompt for task in read.tasks[:2]] == [
        "instruction: Greet guest 0.",
        "instruction: Greet guest 1.\ninput: Be brief.",
    ]


@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
@pytest.mark.parametrize(
    "answers",
    [
        lambda texts: texts,
        lambda texts: {"text": texts, "answer_start": [0, 0]},
        lambda texts: [{"text": text, "answer_start": 0} for text in texts],
        lambda texts: {"value": texts[0], "aliases": texts},
    ],
)
def test_any_listed_answer_is_right(tmp_path, answers, suffix):
    read = Read(
        tmp_path,
        lambda n, name: {"question": f"Who is {n}?", "answers": answers([name, f"Dr{n}"])},
        suffix,
    )
    assert (read.tasks[1].answer, read.scores("Alna", "Dr1", "Dr2")) == ("Alna", [1, 1, 0])


def test_a_question_without_answers_is_unanswerable(tmp_path):
    read = Read(tmp_path, lambda n, name: {"question": f"Who is {n}?", "answers": [name][: n - 1]})
    assert read.scores("Unanswerable", "Alna", "") == [1, 0, 0]
    assert "reply: unanswerable" in read.suite.instruction


DRINKS = ["tea", "milk", "juice"]


@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
@pytest.mark.parametrize(
    "fields",
    [
        lambda i: {"choices": DRINKS, "answer": i},
        lambda i: {"options": DRINKS, "answer": i + 1},
        lambda i: {"options": DRINKS, "answer": DRINKS[i]},
        lambda i: {"options": ["A) tea", "B) milk", "C) juice"], "correct": "ABC"[i]},
        lambda i: {"options": dict(zip("ABC", DRINKS, strict=True)), "answer": "abc"[i]},
        lambda i: {"choices": {"text": DRINKS, "label": [*"123"]}, "answerKey": "123"[i]},
        lambda i: {"options": "a ) tea , b ) milk , c ) juice", "correct": "abc"[i]},
        lambda i: {"options": ["A)tea", "B)milk", "C)juice"], "answer_index": i, "category": "x"},
        lambda i: dict(zip("ABCD", [*DRINKS, ""], strict=True)) | {"answer": "ABC"[i]},
        lambda i: {f"option{k}": text for k, text in enumerate(DRINKS, 1)} | {"answer": i + 1},
    ],
)
def test_choices_are_shown_and_a_letter_or_a_text_picks_one(tmp_path, fields, suffix):
    read = Read(tmp_path, lambda n, name: {"question": f"For {name}?"} | fields(n % 3), suffix)
    assert read.tasks[1].prompt == "For Alna?\nA. tea\nB. milk\nC. juice"
    assert read.scores("B", "milk", "A", "tea", read.tasks[1].prompt) == [1, 1, 0, 0, 0]


def test_an_index_counts_as_the_column_does(tmp_path):
    def rows(first, choices=DRINKS, used=3):
        return lambda n, name: {"question": name, "choices": choices, "answer": first + n % used}

    assert Read(tmp_path, rows(0)).scores("1", "2") == [1, 0]
    assert Read(tmp_path, rows(1)).scores("1", "2") == [0, 1]
    assert Read(tmp_path, rows(0, ["2", "0", "1"])).scores("B", "0", "1") == [1, 1, 0]
    with pytest.raises(InputError, match=r"could count from 0 or from 1\. Set suite\.first_index"):
        Read(tmp_path, rows(1, used=2))
    assert Read(tmp_path, rows(1, used=2), first_index=0).tasks[0].answer == "B"
    with pytest.raises(InputError, match=r'line 5: the target "4" names none of'):
        Read(tmp_path, rows(0, [*DRINKS, "gin"], used=6))


@pytest.mark.parametrize(
    ("column", "target", "scorer"),
    [
        ("answer", lambda n: f"{n} and {n} make {2 * n}.\n#### {2 * n}", "numeric"),
        ("solution", lambda n: rf"Halve it: $\boxed{{\frac{{{n}}}{{2}}}}$.", "numeric"),
        ("response", lambda n: f"Add 1 to {n}.\n#### {n + 1}\nThe answer is: {n + 1}", "numeric"),
        ("response", lambda n: f"Add 1 to {n}. The answer is {n + 1}.", "numeric"),
        ("answer", lambda n: [str(n), str(-n), rf"{n}\sqrt{{3}}", "(1, 2)"][n % 4], "numeric"),
        ("answer", lambda n: n % 2, "numeric"),
        ("amount", lambda n: f"(${n},500.00)", "numeric"),
        ("label", lambda n: n % 2, "exact"),
        ("answer", lambda n: f"{n:03}", "exact"),
        ("account", lambda n: 4000 + n, "exact"),
        ("diagnosis", lambda n: f"E{n}.9", "exact"),
        ("output", lambda n: f"home > garden > tools > kind {n // 2}", "exact"),
        ("output", lambda n: f"Thank you for your letter number {n}.", "token_f1"),
        ("output", lambda n: f"感谢您的来信我们会尽快处理第{n}个问题", "token_f1"),
        ("output", lambda n: {"seats": n, "to": "Oslo"}, "json"),
        ("output", lambda n: json.dumps([{"seats": n}]), "json"),
        ("labels", lambda n: DRINKS[: n % 4], "set"),
        ("drinks", lambda n: "; ".join(DRINKS[n % 3 : n % 3 + 1 + n % 2]), "set"),
        ("label", lambda n: ["Food, drink", "Travel"][n % 2], "exact"),
    ],
)
def test_the_scorer_suits_the_targets(tmp_path, column, target, scorer):
    read = Read(tmp_path, lambda n, name: {"text": f"About {name}", column: target(n)})
    assert read.keys["scorer"] == scorer
    assert all(read.suite.grade(task, task.answer).score == 1 for task in read.tasks)


def test_lists_that_could_mean_any_or_all_ask_for_the_scorer(tmp_path):
    def row(n, name):
        return {"text": f"Note {n}", "people": [name, f"{name}s"]}

    with pytest.raises(InputError, match="--scorer set if"):
        Read(tmp_path, row)
    assert Read(tmp_path, row, scorer="set").scores("Alnas, Alna", "Alna") == [1, 2 / 3]
    assert Read(tmp_path, row, scorer="exact").scores("Alnas, Alna", "Alna") == [0, 1]
    assert Read(tmp_path, row, scorer="exact", any_of=False).tasks[1].answer == '["Alna", "Alnas"]'


def test_one_column_for_each_label_is_a_set(tmp_path):
    def row(n, name):
        return {"id": n, "text": name, "spam": n % 2, "rude": int(n % 3 == 0), "urgent": int(n > 9)}

    read = Read(tmp_path, row, "csv")
    assert [task.answer for task in read.tasks[:4]] == ["rude", "spam", "none", "spam, rude"]
    assert (read.keys["scorer"], read.layout.left_out) == ("set", ["id"])


@pytest.mark.parametrize(
    ("targets", "answer"),
    [
        (["0,125", "1,250"], "1.25"),
        (["2,5", "1.250"], "1250"),
        (["2.5", "1,250"], "1250"),
        (["300", "1,250"], "1250"),
        (["2.125", "1.250"], "1.25"),
    ],
)
def test_the_column_gives_the_decimal_mark(tmp_path, targets, answer):
    read = Read(tmp_path, lambda n, name: {"question": name, "answer": targets[n % 2]}, "csv")
    assert read.scores("1250", "1.25") == [answer == "1250", answer == "1.25"]


@pytest.mark.parametrize("targets", [["2,125", "1,250"], ["300", "1.250"]])
def test_a_column_that_does_not_show_its_decimal_mark_is_refused(tmp_path, targets):
    def row(n, name):
        return {"question": name, "answer": targets[n % 2]}

    with pytest.raises(InputError, match=r"line \d: .* could be .*suite\.decimal_mark"):
        Read(tmp_path, row, "csv")
    assert Read(tmp_path, row, "csv", decimal_mark=",").scores(targets[1]) == [1]


def test_nested_fields_are_found_and_the_target_cannot_be_shown_with_its_parent(tmp_path):
    def row(n, name):
        return {"data": {"text": f"Note {n}", "label": name, "by": "me"}}

    read = Read(tmp_path, row)
    assert (read.tasks[1].prompt, read.tasks[1].answer) == ("Note 1", "Alna")
    assert read.layout.left_out == ["data.by"]
    with pytest.raises(ValueError, match="would see the target"):
        Read(tmp_path, row, input=["data"], target="data.label")


FUNCTION = {"name": "find", "parameters": {"type": "object", "properties": {"who": {}, "k": {}}}}


def called(name):
    return {"name": "find", "arguments": json.dumps({"who": name, "k": 1})}


def chat(name, *replies):
    return [{"role": "user", "content": f"Find {name}."}, *replies]


@pytest.mark.parametrize(
    "row",
    [
        lambda n, name: {
            "messages": chat(
                name, {"role": "assistant", "tool_calls": [{"function": called(name)}]}
            ),
            "tools": [{"type": "function", "function": FUNCTION}],
        },
        lambda n, name: {
            "messages": chat(
                name,
                {"role": "assistant", "content": None, "function_call": called(name)},
                {"role": "function", "content": "room 4"},
                {"role": "assistant", "content": "In room 4."},
            ),
            "functions": [FUNCTION],
        },
        lambda n, name: {
            "conversations": [
                {"from": "human", "value": f"Find {name}."},
                {"from": "function_call", "value": json.dumps(called(name))},
            ],
            "tools": json.dumps([FUNCTION]),
        },
        lambda n, name: {
            "query": f"Find {name}.",
            "answers": json.dumps([called(name)]),
            "tools": json.dumps([{"name": "find", "parameters": {"who": {}, "k": {}}}]),
        },
    ],
)
def test_tools_are_offered_and_the_call_is_the_target(tmp_path, row):
    read = Read(tmp_path, row)
    assert read.tasks[1].inputs == {"tools": [{"type": "function", "function": FUNCTION}]}
    assert read.scores("find(k=1, who='Alna')", "find(k=1, who='Bo')", "In room 4.") == [1, 0, 0]
    assert read.suite.templates == ("function_call",)


def test_earlier_calls_and_their_results_stay_in_the_history(tmp_path):
    def row(n, name):
        call = {"id": "c7", "type": "function", "function": called(name)}
        earlier = chat(
            name,
            {"role": "assistant", "content": "", "tool_calls": [call]},
            {"role": "tool", "content": "room 4", "tool_call_id": "c7"},
        )
        last = [{"role": "user", "content": "Thanks."}, {"role": "assistant", "content": "Sure."}]
        return {"messages": earlier + last, "tools": [FUNCTION]}

    read = Read(tmp_path, row)
    assert read.tasks[1].inputs["history"] == row(1, "Alna")["messages"][:3]
    assert read.scores("Sure.", "find(who='Sure')") == [1, 0]


def test_a_context_column_that_is_only_named_tools_offers_no_functions(tmp_path):
    def row(n, name):
        return {"text": f"Job for {name}", "tools": "a hammer", "label": DRINKS[n % 2]}

    suite = Read(tmp_path, row, context="tools").suite
    assert suite.templates == () and "It is one of: milk, tea." in suite.instruction
