"""What the built-in scorers make of answers as models and people write them."""

# ruff: noqa: RUF001

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evaluators.scoring.proof import prove_scorer
from evaluators.scoring.scorers import SCORERS
from tests.rig import table, task


def score(scorer, target, answer, request="q"):
    return SCORERS[scorer](task(request, target), answer).score


@pytest.mark.parametrize(
    ("answer", "right", "wrong"),
    [
        ("3 boxes, so $1,234.50.", "1234.5", "3"),
        ("3 or maybe 4", "4", "3"),
        (r"That is $\boxed{9{,}400}$, after 2 steps.", "9400", "400"),
        (r"\boxed{\$12,\!000}", "12000", "0"),
        (r"\boxed{12\,000 \text{ cm}^2}", "12000", "2"),
        (r"so \(x = -\dfrac{5}{8}\)", "-0.625", "8"),
        (r"\boxed{\frac{-1}{2}}", "-0.5", "0.5"),
        (r"\boxed{2\frac{1}{4}}", "2.25", "4"),
        (r"\boxed{90^\circ}", "90", "9"),
        (r"\(120\)", "120", "-120"),
        (r"$3.2 \times 10^{-4}$", "0.00032", "4"),
        ("6.02 × 10²³", "6.02e23", "23"),
        ("The area is 40 m².", "40", "2"),
        ("2^10", "1024", "10"),
        ("3*4 = 12\n#### 12", "2*6 = 12\n#### 12", "3*4 = 12\n#### 13"),
        ("It is 7.\n#### Summary", "7", "8"),
        ("<answer>7</answer> I am 90% sure.", "7", "90"),
        ("Answer: 24\n\nThat is 12 times 2.", "24", "2"),
        ("The answer is **20**, not 24.", "20", "24"),
        ("Answer: 3 boxes of 8 eggs make 24.", "24", "3"),
        ("The answer is 3 * 8 = 24.", "24", "3"),
        ('{"answer": 24, "confidence": 0.9}', "24", "0.9"),
        ("#### 24\nI hope that these 3 steps help.", "24", "3"),
        ("#### 1. Count\nThere are 24.\nDone", "24", "1"),
        (r"\boxed{- 3}", "-3", "3"),
        (r"\boxed{x = 3}", "3", "-3"),
        ("__24__", "24", "2"),
        ("negative 3", "-3", "3"),
        ("$2.5M", "2500000", "2.5"),
        ("答案是四分之三", "0.75", "3"),
        ("3/8", "0.375", "8"),
        ("1 1/2 cups", "1.5", "0.5"),
        ("2½", "2.5", "10.5"),
        ("0.6667", "2/3", "0.66"),
        ("The balance is −€40.", "-40", "40"),
        ("$-40", "-$40.00", "40"),
        ("- 40", "40", "-40"),
        ("(75)", "-75", "75"),
        ("Net income was ($1,200.50).", "(1,200.50)", "1200.5"),
        ("a dozen eggs (12)", "12", "-12"),
        ("75-", "-75", "75"),
        ("pages 10-14", "14", "-14"),
        ("Rs.750", "750", "0.75"),
        ("USD750", "750", "75"),
        ("12,34,567", "1234567", "567"),
        ("1'234.5", "1234.5", "234.5"),
        ("1\u202f234,5 €", "1234.5", "5"),
        ("1.234.567,8", "1234567.8", "8"),
        ("It is 7,5", "7.5", "5"),
        ("0,250", "0.25", "250"),
        ("2,4,6", "6", "246"),
        ("40%", "0.4", "4"),
        ("40 percent", "40", "400"),
        ("0.4", "40%", "4%"),
        ("2.5 million", "2500000", "2.5"),
        ("9007199254740993", "9007199254740993", "9007199254740992"),
        ("12345678.91", "12345678.91", "12345678.92"),
        ("17.999999999999996", "18", "17.9999"),
        ("先买2本，一共24元。", "24", "2"),
        ("温度是-6度", "-6", "6"),
        ("答えは２４個です", "24", "2"),
        ("分别是100，200", "200", "100200"),
        ("约3万5千人", "35000", "5"),
        ("1.2亿", "120000000", "1.2"),
        ("重5千克", "5", "5000"),
        ("一共是一百零八个", "108", "1"),
        ("정답은 24개입니다", "24", "2"),
        ("الجواب ٢٤", "24", "2"),
        ("24, as for H2O", "24", "2"),
    ],
)
def test_numeric_reads_the_final_number(answer, right, wrong):
    assert (score("numeric", right, answer), score("numeric", wrong, answer)) == (1, 0)


def test_numeric_does_not_take_a_formulas_digits_for_its_value():
    for answer in (r"\boxed{\sqrt{2}}", r"\boxed{2\pi}", r"\boxed{\frac{\pi}{2}}", "2/0"):
        assert score("numeric", "2", answer) == 0
    for answer in (r"\boxed{1x}", r"\boxed{x+1}", r"\boxed{3, 1}", "抱歉，我无法回答这一问题"):
        assert score("numeric", "1", answer) == 0
    assert score("numeric", r"So \boxed{2\sqrt{3}}.", r"\boxed{2 \sqrt{3}}") == 1
    assert score("numeric", r"So \boxed{2\sqrt{3}}.", r"\boxed{3}") == 0


def test_a_scale_that_the_request_names_may_be_left_out():
    assert score("numeric", "2.5", "2.5 million", "How many, in millions?") == 1


@pytest.mark.parametrize(
    ("scorer", "target", "answer", "expected"),
    [
        ("exact", "a_b", " a_b\n", 1),
        ("exact", "a_b", "a_b.", 0),
        ("exact", "caf\u00e9", "cafe\u0301", 1),
        ("contains", "New York", "It is new york.", 1),
        ("contains", "10", "105", 0),
        ("contains", "10", "10.5", 0),
        ("contains", "5", "It is -5", 0),
        ("contains", "O'Hare", "_O’Hare_", 1),
        ("contains", "بيروت", "هي بَيْرُوت", 1),
        ("token_f1", "3.5", "5.3", 0),
        ("token_f1", "1,000", "1000", 1),
        ("token_f1", "C++", "C#", 0),
        ("contains", "大阪", "たぶん大阪でしょう", 1),
        ("contains", "京都", "東京都に住む", 0),
        ("contains", "北京", "答案是北京市", 1),
        ("contains", "24", "共24个", 1),
        ("contains", "Python", "我用Python写的", 1),
        ("contains", "เชียงใหม่", "คำตอบคือเชียงใหม่ครับ", 1),
        ("contains", "부산", "답은 부산입니다", 1),
        ("contains", "산", "부산", 0),
        ("contains", "कम", "कमी है", 0),
        ("contains", "कमी", "कमी है", 1),
        ("token_f1", "the red fox", "red fox runs far", 4 / 7),
        ("token_f1", "the red fox", "", 0),
        ("token_f1", "上海交通大学", "是上海交通大学", 6 / 7),
        ("token_f1", "上海交通大学", "广州", 0),
        ("token_f1", "मेल", "माल", 0),
        ("token_f1", "부산", "부산입니다", 1),
        ("json", '{"a": 1, "b": [2, 3]}', '```json\n{"b":[2,3.0],\n"a":1}\n```', 1),
        ("json", '{"a": 1}', 'Here: {"a": 1}, as in [2].', 1),
        ("json", '{"a": 1, "b": 2}', '{"a": 1, "b": 3}', 0.5),
        ("json", '{"a": 1}', '{"a": 1, "b": 3}', 2 / 3),
        ("json", '{"a": 1}', '{"a": true}', 0),
        ("json", '{"a": 1}', '{"a": "1"}', 0),
        ("json", '{"a": 1}', '{"wrapper": {"a": 1}, "cut', 0),
        ("json", "[1, 2]", "[2, 1]", 0),
        ("json", "{}", "[]", 0),
        ("json", '{"a": 1}', '{"a": 1} Otherwise I would give {}.', 1),
        ("set", "billing, login", '["Login", "billing"]', 1),
        ("set", "billing, login", "- login\n- billing\n- login", 1),
        ("set", "billing, login, refund", "Labels: refund, login, and billing.", 1),
        ("set", "billing, login", "billing", 2 / 3),
        ("set", "C, C++", "C#, C", 0.5),
        ("set", "billing, login", '{"labels": ["billing", "login"]}', 1),
        ("set", "billing, login", "The labels are billing and login.\n\nAsk me more!", 1),
        ("set", "billing, login", "They are:\n\n- **billing**: paid twice\n- login (locked)", 1),
        ("set", '["Washington, D.C.", "Lima"]', "Lima; Washington, D.C.", 1),
        ("set", "none", "Labels: **None**", 1),
        ("set", "none", "[]", 1),
        ("set", "none", "", 0),
    ],
)
def test_text_and_structured_scorers(scorer, target, answer, expected):
    assert score(scorer, target, answer) == pytest.approx(expected)


def test_json_feedback_names_each_wrong_field():
    reference = task("q", '{"to": {"city": "Oslo"}, "seats": 2}')
    grade = SCORERS["json"](reference, '{"to": {"city": "Rome"}, "pets": 0}')
    assert grade.feedback == (
        '"to.city" is "Rome", and should be "Oslo". "seats" is missing, and should be 2. '
        '"pets" should not be there.'
    )


@pytest.mark.parametrize(
    ("answer", "picked"),
    [
        ("B", "B"),
        ("(b)", "B"),
        ("**C.**", "C"),
        ("green tea", "B"),
        ("Tea.", "A"),
        ("B. Green tea", "B"),
        ("C) Milk\nIt is white, unlike tea.", "C"),
        ("A cow gives it, so the answer is (C).", "C"),
        ("The answer is a glass of milk.", "C"),
        ("Tea is brown. Answer: milk", "C"),
        ("I would pick B here.", "B"),
        (r"\boxed{\text{B}}", "B"),
        ("答案是B。", "B"),
        ("The answer is A or B.", None),
        ("A. Milk", None),
        ("A. Tea\nB. Green tea\nC. Milk", None),
        ("The answer is A since it is hot.", "A"),
        ("I choose A because it is hot.", "A"),
        ("**C) Milk**\n\nThe others:\n- A) Tea is brown", "C"),
        ("A is wrong. B is wrong. That leaves C.", "C"),
        ("It is not tea; it is milk.", "C"),
        ("Ｂ", "B"),
        ("Not B", None),
        ("The answer is not milk.", None),
        ("F", None),
        ("", None),
    ],
)
def test_choice_finds_the_one_that_an_answer_picks(answer, picked):
    request = "Which?\nA. Tea\nB. Green tea\nC. Milk"
    scores = {letter: score("choice", letter, answer, request) for letter in "ABC"}
    assert scores == {letter: letter == picked for letter in "ABC"}


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("<think>Not Lima.</think>\nQuito", 1),
        ("Not Lima.\n</think>\nQuito", 1),
        ("Quito<think>Or Lima?</think>", 1),
        ("[THINK]Lima?[/THINK]Quito", 1),
        ("<|channel|>analysis<|message|>Lima?<|end|><|channel|>final<|message|>Quito", 1),
        ("Quito, perhaps.</think>Lima", 0),
        ("analysisMaybe Quito.assistantfinalLima", 0),
        ("Quito</think>", 0),
        ("<think>Quito", 0),
        ("<thinking>Quito</thinking>", 0),
        ("<think>Hm.</think><think>Quito", 0),
    ],
)
def test_thinking_is_never_scored(tmp_path, reply, expected):
    for scorer in ("exact", "contains", "token_f1", "set"):
        assert table(tmp_path, scorer=scorer).grade(task("q", "Quito"), reply).score == expected


def test_the_users_scorer_gets_no_thinking_and_each_accepted_answer(tmp_path):
    (tmp_path / "mine.py").write_text("def score(task, answer): return answer == task.answer")
    suite = table(tmp_path, scorer="mine.py")
    either = task("q", "Kyiv").changed(private={"accepted": ["Kyiv", "Kiev"]})
    assert [suite.grade(either, f"<think>.</think>{a}").score for a in ("Kiev", "Lviv")] == [1, 0]


PIECES = [*"019,./-^e(){}[]%$万二½A \n", "9999", r"\boxed{", r"\frac"]


@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=2), max_size=12).map("".join))
def test_no_answer_breaks_a_scorer(answer):
    for name in SCORERS:
        assert 0 <= score(name, "1", answer) <= 1


def test_the_proof_warns_of_a_scorer_under_which_wrong_answers_score_well(tmp_path):
    train = [
        task(f"Add {n} to itself.", f"Adding it to itself gives #### {2 * n}") for n in range(9)
    ]
    loose = prove_scorer(table(tmp_path, scorer="token_f1"), train)
    assert loose.reference == 1 and loose.warnings[0].startswith("Another task's answer scores 83%")
    strict = prove_scorer(table(tmp_path, scorer="numeric"), train[1:])
    assert (strict.reference, strict.another_answer, strict.echo, strict.warnings) == (1, 0, 0, [])


def test_the_proof_warns_of_a_scorer_that_fails_the_reference_or_passes_an_echo(tmp_path):
    (tmp_path / "mine.py").write_text("def score(task, answer): return answer in task.prompt")
    proof = prove_scorer(table(tmp_path, scorer="mine.py"), [task("q1", "x"), task("q2", "y")])
    assert (proof.reference, proof.echo) == (0, 1)
    assert '"x" scores 0' in proof.warnings[0] and "An echo" in proof.warnings[1]
