import pytest

from archive.episodes import NextTurn, ToolCall
from meta_agent.training.care import Care
from meta_agent.training.filtering import RolloutFilter
from meta_agent.training.objectives import GroupRelative, ImitateSuccesses
from meta_agent.training.settings import SamplingSettings
from tests.meta_agent.samples import episode, said, sample

FILTER = RolloutFilter(SamplingSettings().trusted, scores_state=True)
SFT, RL = ImitateSuccesses(FILTER, Care()), GroupRelative(FILTER, Care())
WORKED = ToolCall(name="send", arguments={}, result={"delivered": False})
REFUSED = WORKED.changed(result={"error": "Ask first."})
SKIPPING = {"metrics": {"skipped_prerequisite": (1, 1)}}


def texts(batch):
    return [bytes(row.completion_ids).decode() for _, row in batch.rows]


def test_verified_is_not_admitted_and_each_refusal_has_its_reason():
    episodes = [
        sample(1, "sound", environment="real", verifier="server"),
        sample(1, "sound"),
        sample(1, "simulated", environment="simulated", verifier="simulator"),
        sample(1, "hasty", **SKIPPING),
        episode("x", said("long", finish_reason="length"), said("x")),
        episode("by code alone"),
        sample(0.1, "poor"),
        sample(None, "unscored"),
    ]
    batch = SFT.batch([one.changed(task=one.id) for one in episodes])
    assert [one.refused for one in batch.admissions] == [
        None, "duplicate", "untrusted_verifier", "skipped_prerequisite", "cut_off", "no_target",
    ]  # fmt: skip
    ((source, _),) = batch.rows
    assert (source.episode, source.environment, source.verifier) == (
        episodes[0].id,
        "real",
        "server",
    )


def test_a_turn_with_an_error_stays_in_the_context_and_only_the_recovery_is_trained_on():
    steps = said("send"), REFUSED, said("ask", "send"), WORKED, said("Done", "send", "ask")
    batch = SFT.batch([episode("Done", *steps)])
    assert texts(batch) == ["ask", "Done"] and batch.admissions[0].masked == 1
    assert [source.step for source, _ in batch.rows] == [2, 4]
    assert all(b"send" in bytes(row.prompt_ids) for _, row in batch.rows)


def test_a_reply_that_ends_a_turn_is_a_target_and_one_that_came_to_nothing_is_not():
    steps = said("Noted"), NextTurn(answered="", prompt="Go"), said("eh"), said("send"), WORKED
    assert texts(SFT.batch([episode("", *steps)])) == ["Noted", "send"]


def test_sft_prefers_cheap_successes_only_on_mastered_tasks():
    def taught(objective, failures):
        successes = [sample(1, "dear", tokens=300), sample(1, "cheap", tokens=100)]
        return sorted(texts(objective.batch(successes + [sample(0, "no")] * failures)))

    assert taught(SFT, 0) == ["cheap"]
    assert taught(SFT, 1) == taught(SFT, 20) == ["cheap", "dear"]
    assert taught(ImitateSuccesses(FILTER, Care(enabled=False)), 0) == ["cheap", "dear"]


def test_a_success_that_is_cheap_by_skipping_a_check_displaces_no_careful_one():
    samples = [sample(1, "careful", tokens=300), sample(1, "hasty", tokens=100, **SKIPPING)]
    assert texts(SFT.batch(samples)) == ["careful"]
    assert texts(RL.batch(samples)) == []


def test_rl_learns_from_failures_too_and_counts_a_duplicate_in_its_twins_row():
    batch = RL.batch([sample(1, "a"), sample(1, "a"), sample(0, "b"), sample(0, "c")])
    assert texts(batch) == ["a", "b", "c"] and batch.admissions[1].refused == "duplicate"
    assert [source.advantage for source, _ in batch.rows] == pytest.approx([2, -1, -1])


def test_a_reply_that_better_and_worse_samples_share_is_not_trained_on():
    pair = [episode("", said("look"), WORKED, said(t, "look"), score=s) for t, s in ("a1", "b0")]
    assert texts(RL.batch(pair)) == ["a", "b"]


@pytest.mark.parametrize(("doubt", "first_kept"), [(0.01, 30), (0.1, 7)])
def test_only_replies_that_the_model_would_give_anyway_are_left_out(doubt, first_kept):
    calls = [said(str(n)) for n in range(60)]
    calls = [c.changed(sampled=c.sampled.changed(logprob=-n * doubt)) for n, c in enumerate(calls)]
    batch = ImitateSuccesses(FILTER, Care(), keep=0.5).batch(
        [episode(call.text, call, task=call.text) for call in calls]
    )
    assert set(map(int, texts(batch))) == set(range(first_kept, 60))


@pytest.mark.parametrize("reason", ["content_filter", "abort"])
def test_a_reply_with_any_abnormal_ending_is_not_trained_on(reason):
    batch = SFT.batch([episode("x", said("x", finish_reason=reason))])
    assert [one.refused for one in batch.admissions] == ["cut_off"] and not batch.rows


def test_with_graded_scores_a_tasks_better_samples_are_kept():
    scores = {"nearly": [0.99], "mixed": [0.2, 0.6, 0.1], "poor": [0.1, 0.1], "wrong": [0]}
    episodes = [sample(s, f"{name} {s}", task=name) for name, some in scores.items() for s in some]
    assert texts(SFT.batch(episodes)) == ["nearly 0.99", "mixed 0.6"]


def test_rl_sees_graded_scores():
    batch = RL.batch([sample(0.9, "better"), sample(0.5, "worse")])
    assert [source.advantage for source, _ in batch.rows] == pytest.approx([1, -1])
