import pytest

from archive.episodes import Episode, ModelCall, Sampled, ToolCall
from archive.records import Pairing
from evaluators.arena import Trace
from meta_agent.curation import kept_calls, training_rows
from tests.rig import task


def said(text, *earlier, **fields):
    messages = [{"role": "assistant", "content": content} for content in earlier]
    sampled = Sampled(prompt_ids=[1], completion_ids=list(text.encode()))
    return ModelCall(request={"messages": messages}, text=text, sampled=sampled, **fields)


def episode(answer, *steps, key="e", score=1):
    pairing = Pairing(harness="h", checkpoint="c")
    fields = {"task": "t", "split": "train", "outcome": "answered", "score": score}
    return Episode(id=key, pairing=pairing, answer=answer, steps=steps, **fields)


def kept(answer, *steps):
    return [call.text for call in kept_calls(episode(answer, *steps))]


@pytest.mark.parametrize(
    ("answer", "replies", "targets"),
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
def test_only_replies_that_the_answer_rests_on_are_targets(answer, replies, targets):
    assert kept(answer, *map(said, replies)) == targets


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


def test_rows_come_only_from_verified_episodes_and_only_once():
    episodes = [
        episode("no", said("no"), key="wrong", score=0),
        episode("so", said("so"), key="partly", score=0.9),
        episode("yes", said("yes"), key="right"),
        episode("yes", said("yes"), key="again"),
    ]
    rows = training_rows([Trace(task("q", "the reference"), one) for one in episodes])
    assert rows == [("right", said("yes").sampled)]


def test_the_replies_that_the_model_was_least_sure_of_are_kept():
    calls = [said(str(n)) for n in range(60)]
    calls = [call.changed(sampled=call.sampled.changed(logprob=-n)) for n, call in enumerate(calls)]
    traces = [Trace(task("q"), episode(call.text, call, key=call.text)) for call in calls]
    assert {int(key) for key, _ in training_rows(traces, 0.5)} == set(range(30, 60))
