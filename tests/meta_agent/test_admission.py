import pytest

from archive.episodes import NextTurn, ToolCall
from meta_agent.admission import Gate
from meta_agent.care import Care
from meta_agent.settings import Sampling
from tests.meta_agent.samples import episode, said, sample

GATE = Gate(Sampling().trusted, scores_state=True, care=Care())
WORKED = ToolCall(name="send", arguments={}, result={"delivered": False})
REFUSED = WORKED.changed(result={"error": "Ask first."})
SKIPPING = {"metrics": {"skipped_prerequisite": (1, 1)}}


def texts(lesson):
    return [bytes(row.completion_ids).decode() for _, row in lesson.rows]


def test_verified_is_not_admitted_and_each_refusal_has_its_reason():
    episodes = [
        sample(1, "sound", environment="real", verifier="server"),
        sample(1, "sound"),
        sample(1, "simulated", environment="simulated", verifier="simulator"),
        sample(1, "hasty", **SKIPPING),
        episode("x", said("long", finish_reason="length"), said("x")),
        episode("by code alone"),
        sample(0.9, "nearly"),
        sample(None, "unscored"),
    ]
    lesson = GATE.for_sft(one.changed(task=one.id) for one in episodes)
    assert [one.refused for one in lesson.admissions] == [
        None, "duplicate", "untrusted_verifier", "skipped_prerequisite", "cut_off", "no_target",
    ]  # fmt: skip
    ((source, _),) = lesson.rows
    assert (source.episode, source.environment, source.verifier) == (
        episodes[0].id,
        "real",
        "server",
    )


def test_a_turn_with_an_error_stays_in_the_context_and_only_the_recovery_is_trained_on():
    steps = said("send"), REFUSED, said("ask", "send"), WORKED, said("Done", "send", "ask")
    lesson = GATE.for_sft([episode("Done", *steps)])
    assert texts(lesson) == ["ask", "Done"] and lesson.admissions[0].masked == 1
    assert [source.step for source, _ in lesson.rows] == [2, 4]
    assert all(b"send" in bytes(row.prompt_ids) for _, row in lesson.rows)


def test_a_reply_that_ends_a_turn_is_a_target_and_one_that_came_to_nothing_is_not():
    steps = said("Noted"), NextTurn(answered="", prompt="Go"), said("eh"), said("send"), WORKED
    assert texts(GATE.for_sft([episode("", *steps)])) == ["Noted", "send"]


def test_sft_prefers_cheap_successes_only_on_mastered_tasks():
    def taught(gate, failures):
        successes = [sample(1, "dear", tokens=300), sample(1, "cheap", tokens=100)]
        return sorted(texts(gate.for_sft(successes + [sample(0, "no")] * failures)))

    assert taught(GATE, 0) == ["cheap"]
    assert taught(GATE, 1) == taught(GATE, 20) == ["cheap", "dear"]
    assert taught(Gate(GATE.trusted, True, Care(enabled=False)), 0) == ["cheap", "dear"]


def test_a_success_that_is_cheap_by_skipping_a_check_displaces_no_careful_one():
    samples = [sample(1, "careful", tokens=300), sample(1, "hasty", tokens=100, **SKIPPING)]
    assert texts(GATE.for_sft(samples)) == ["careful"]
    assert texts(GATE.for_rl(samples)) == []


def test_rl_learns_from_failures_too_and_counts_a_duplicate_in_its_twins_row():
    lesson = GATE.for_rl([sample(1, "a"), sample(1, "a"), sample(0, "b"), sample(0, "c")])
    assert texts(lesson) == ["a", "b", "c"] and lesson.admissions[1].refused == "duplicate"
    assert [source.advantage for source, _ in lesson.rows] == pytest.approx([2, -1, -1])


def test_a_reply_that_better_and_worse_samples_share_is_not_trained_on():
    pair = [episode("", said("look"), WORKED, said(t, "look"), score=s) for t, s in ("a1", "b0")]
    assert texts(GATE.for_rl(pair)) == ["a", "b"]


def test_the_replies_that_the_model_was_least_sure_of_are_kept():
    calls = [said(str(n)) for n in range(60)]
    calls = [call.changed(sampled=call.sampled.changed(logprob=-n)) for n, call in enumerate(calls)]
    lesson = GATE.for_sft([episode(call.text, call, task=call.text) for call in calls], 0.5)
    assert set(map(int, texts(lesson))) == set(range(30, 60))


@pytest.mark.parametrize("reason", ["content_filter", "abort"])
def test_a_reply_with_any_abnormal_ending_is_not_trained_on(reason):
    lesson = GATE.for_sft([episode("x", said("x", finish_reason=reason))])
    assert [one.refused for one in lesson.admissions] == ["cut_off"] and not lesson.rows
