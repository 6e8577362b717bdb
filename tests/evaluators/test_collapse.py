import pytest

from evaluators.scoring.collapse import Answered, one_answer_share
from evaluators.scoring.scorers import contains, names_one_label
from tests.rig import task

REFERENCES = ["refuse"] * 12 + [f"query {n}" for n in range(8)]


def share(answers, passes=str.__eq__, least_evidence=1):
    pairs = zip(answers, REFERENCES, strict=True)
    results = [Answered(answer, right, passes(right, answer)) for answer, right in pairs]
    return one_answer_share(results, least_evidence)


def test_only_the_one_answer_loses_its_credit():
    assert share(["refuse"] * 20) == 1
    assert share(["refuse"] * 18 + REFERENCES[18:]) == 12 / 14
    assert share([" ".join(REFERENCES)] * 20, lambda right, answer: right in answer) == 1


def test_giving_the_majority_answer_where_it_belongs_is_no_collapse():
    assert share(REFERENCES) == share(["refuse"] * 12 + ["bad query"] * 8) == 0
    assert share(["refuse"] * 20, least_evidence=9) == 0


LABELS = ["card", "card arrival", "Fraud", "refund"]


@pytest.mark.parametrize(
    ("prompt", "target", "answer", "score"),
    [
        ("Where is it?", "Fraud", "This is fraud.", 1),
        ("Where is it?", "Fraud", "Fraud, or else a refund.", 0),
        ("Where is it?", "card arrival", "It is about card arrival.", 1),
        ("Where is it?", "card", "It is about card arrival.", 0),
        ("My card was copied", "Fraud", "A copied card is fraud.", 1),
        ("I want a refund", "refund", "You said: I want a refund", 0),
    ],
)
def test_contains_wants_one_label_of_a_closed_set(prompt, target, answer, score):
    assert names_one_label(task(prompt, target), answer, LABELS).score == score


def test_contains_lets_an_answer_show_its_working_but_not_just_echo_the_request():
    assert names_one_label(task("Add three and four", "7"), "3 + 4 = 7", "3457").score == 1
    passage = "Ada lives in Oslo. Where does she live?"
    assert contains(task(passage, "Oslo"), passage).score == 0
    assert contains(task(passage, "Oslo"), f"{passage} In Oslo.").score == 1
    assert contains(task("paris", "Paris, France"), "Paris, France").score == 1
