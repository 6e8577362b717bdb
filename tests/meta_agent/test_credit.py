import pytest

from archive.episodes import ToolCall
from meta_agent.training.credit import targets
from tests.meta_agent.samples import episode, said


def kept(answer, *steps, scores_state=False):
    return [call.text for call in targets(episode(answer, *steps), scores_state).values()]


@pytest.mark.parametrize(
    ("answer", "replies", "wanted"),
    [
        ("{a.on()}", ["{a.on()}"], ["{a.on()}"]),
        ("{a.on(),b.off()}", ["{a.on()}", "{b.off()}"], ["{a.on()}", "{b.off()}"]),
        ("42", ["Six sevens are 42."], ["Six sevens are 42."]),
        ("{error_input}", ["{a.on()}"], []),  # overruled by a check
        ("{a.on(),error_input}", ["{a.on()}", "{b.off()}"], ["{a.on()}"]),
        ("{a.on(),error_input}", ["{a.on(),b.off()}"], []),  # overruled in part
        ("{b.off()}", ["{a.on(), b.off()}"], []),  # part of it thrown away
        ("cat", ["dog", "cat", "cat"], ["cat", "cat"]),  # outvoted
        ("card fee", ["card", "card fee"], ["card fee"]),  # a draft
        ("card_fee", ["card fee"], []),  # snapped to a known choice
        ("spam", ["not spam", "Spam", '{"label": "spam"}'], ["Spam", '{"label": "spam"}']),
        ("5", ["-5", "0.5", "15", ""], []),
    ],
)
def test_only_replies_that_the_answer_rests_on_are_targets(answer, replies, wanted):
    assert kept(answer, *map(said, replies)) == wanted


def test_a_cut_off_reply_is_no_target_even_if_right():
    assert kept("yes", said("yes", finish_reason="length")) == []


def test_a_tool_call_that_went_through_is_a_target_and_a_failed_one_is_not():
    worked = ToolCall(name="find", arguments={}, result="found")
    failed = worked.changed(error=True)
    steps = said("find x"), failed, said("find y"), worked, said("yes", "find x", "find y")
    assert kept("yes", *steps) == ["find y", "yes"]


def test_a_draft_that_the_harness_checked_and_had_rewritten_is_no_target():
    check = ToolCall(name="check", arguments={}, result={"fine": True})
    assert kept("yes", said("maybe"), check, said("yes", "maybe")) == ["yes"]


@pytest.mark.parametrize(
    "result", [False, {"in_stock": False}, "No orders were found.", "Not yet", "Error rate: 2%"]
)
def test_a_tool_call_with_a_negative_answer_is_a_target(result):
    looked = ToolCall(name="find", arguments={}, result=result)
    assert kept("no", said("find x"), looked, said("no", "find x")) == ["find x", "no"]


@pytest.mark.parametrize("result", [{"error": "No such city."}, "Error: no such city."])
def test_a_tool_call_that_reports_an_error_is_no_target(result):
    looked = ToolCall(name="find", arguments={}, result=result)
    assert kept("no", said("find x"), looked, said("no", "find x")) == ["no"]
    assert kept("no", said("find x"), looked, said("no", "find x"), scores_state=True) == ["no"]
