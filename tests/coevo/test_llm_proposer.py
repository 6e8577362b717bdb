"""The llm proposer's dealings with a provider, against scripted servers on loopback."""

import threading

import pytest

import coevo
from tests.coevo.campaigns import cli, cli_json, write_campaign
from tests.rig import DIRECT, ModelServer, after_the_probe


def whole(source):
    return f"HYPOTHESIS: A guess.\n```python\n{source}```"


def constant(answer):
    return whole(f"def run(task, client, tools):\n    return {answer!r}\n")


@pytest.fixture
def run_with(tmp_path, server, embedded):
    def run(proposer, settings='model = "openai/writer"', episodes=80):
        section = f'[proposer]\nkind = "llm"\napi_base = "{proposer.url}"\n{settings}\n'
        file = write_campaign(tmp_path, server.url, episodes, section)
        return coevo.run(file, tmp_path / "run", test=False, progress=False)

    return run


def test_errors_are_repaired_a_bounded_number_of_times_and_then_whole_files_are_asked_for(run_with):
    missing = "<<<<<<< SEARCH\nnowhere\n=======\n>>>>>>> REPLACE"
    replies = [
        missing,
        whole("def run(:\n"),
        whole("def run(*_): return 1 / 0\n"),
        constant("team_1"),
    ]
    with ModelServer(after_the_probe(lambda _: replies.pop(0) if replies else missing)) as proposer:
        run = run_with(proposer)
    repaired, hopeless = run.attempts()[1:3]
    asked = [turn.sent[-1]["content"] for turn in run.dialogue(repaired.id)]
    assert repaired.outcome == "improved" and len(asked) == 4
    assert "'nowhere' is not in harness.py" in asked[1] and "line 1" in asked[2]
    assert "ZeroDivisionError" in asked[3]
    assert ["Do not use SEARCH" in text for text in asked] == [False, False, False, True]
    assert (hopeless.outcome, len(run.dialogue(hopeless.id)), hopeless.dev_n) == ("unapplied", 4, 0)


def test_a_poor_proposer_is_billed_in_full_and_the_report_says_what_went_wrong(run_with):
    cut = {"finish_reason": "length", "message": {"role": "assistant", "content": constant("x")}}
    replies = ["<think>Hmm.</think>", cut, whole(f"# Better.\n{DIRECT}")] * 4
    with ModelServer(after_the_probe(lambda _: replies.pop(0))) as proposer:
        run = run_with(proposer, 'model = "openai/writer"\nusd_per_million_tokens = [1e5, 1e5]')
    report, attempts = cli_json("report", run.path), run.attempts()[1:]
    assert report["stop_reason"] == "barren" and len(proposer.bodies) == 1 + 10
    assert report["proposer"]["outcomes"] == {"empty_reply": 4, "cut_off": 3, "no_change": 3}
    assert (report["proposer"]["usd"], report["spent"]["usd"]) == pytest.approx((10, 11))
    assert all(a.spent.usd == pytest.approx(1) and not a.dev_n for a in attempts)
    text = cli("report", run.path).stdout
    assert (
        "10 of 10 proposals gave nothing" in text
        and "3 cut off (raise proposer.max_tokens)" in text
    )
    assert "# The harness contract" in cli("show", run.path, attempts[0].id, "--dialogue").stdout
    second_brief = proposer.bodies[2]["messages"][0]["content"]
    assert attempts[0].id in second_brief.partition("# Edits that failed before")[2]


def test_proposals_side_by_side_are_asked_for_at_once_with_different_starting_points(run_with):
    together, answers = threading.Barrier(3), ["team_1", "team_2", "team_3"]

    def reply(messages):
        if not answers:
            return ""
        together.wait(20)
        return constant(answers.pop())

    with ModelServer(after_the_probe(reply)) as proposer:
        run = run_with(proposer, 'model = ["openai/a", "openai/b"]\nparallel = 3', episodes=90)
    trio = run.attempts()[1:4]
    briefs = [run.dialogue(attempt.id)[0].sent[0]["content"] for attempt in trio]
    assert len({brief.split("**")[1] for brief in briefs}) == 3
    assert [attempt.author for attempt in trio] == ["openai/b", "openai/a", "openai/b"]
    assert all(attempt.dev_n for attempt in trio) and any(attempt.resembles for attempt in trio)
    # Their harnesses call no model, and one of them paid for the parent's diagnosis.
    assert sorted(attempt.spent.tokens for attempt in trio)[:2] == [10, 10]


def test_a_brief_that_overflows_an_unknown_context_is_made_shorter(run_with):
    def reply(messages):
        too_long = len(messages[0]["content"]) > 5000
        return {"error": {"message": "maximum context length"}} if too_long else constant("team_1")

    with ModelServer(after_the_probe(reply)) as proposer:
        run = run_with(proposer, 'model = "openai/writer"\nmax_tokens = 500', episodes=55)
    assert run.attempts()[1].outcome == "improved" and len(proposer.bodies) > 2


def test_a_refused_key_stops_the_run_and_no_reply_is_paid_for_twice(run_with):
    replies = [whole("def run(:\n"), 401, constant("team_1")]
    with ModelServer(after_the_probe(lambda _: replies.pop(0) if replies else "")) as proposer:
        with pytest.raises(coevo.Stopped, match="Check the key"):
            run_with(proposer, episodes=55)
        run = run_with(proposer, episodes=55)
    assert [turn.reply for turn in run.dialogue("best")] == [
        whole("def run(:\n"),
        constant("team_1"),
    ]
    assert proposer.bodies[2]["messages"] == proposer.bodies[3]["messages"]


def test_one_model_of_a_list_stands_in_for_another_and_the_report_says_so(run_with):
    with ModelServer(
        lambda _: 402 if proposer.bodies[-1]["model"] == "b" else constant("team_1")
    ) as proposer:
        run = run_with(proposer, 'model = ["openai/a", "openai/b"]', episodes=55)
    assert (
        run.attempt("best").author == "openai/a" and "openai/b was down" in run.report().warnings[0]
    )


def test_a_dollar_cap_needs_the_proposers_price(tmp_path, server, embedded):
    file = write_campaign(
        tmp_path, server.url, more='usd = 1\n[proposer]\nkind = "llm"\nmodel = "openai/x"'
    )
    file.write_text(
        file.read_text().replace("[policy]", "[policy]\nusd_per_million_tokens = [1, 1]")
    )
    with pytest.raises(coevo.InputError, match=r"proposer\.usd_per_million_tokens"):
        coevo.run(file, tmp_path / "run", progress=False)


def test_the_model_writes_crossovers_from_both_parents(run_with):
    answers = ["team_1", "team_2"]

    def reply(messages):
        if "# The second harness" in messages[0]["content"]:
            return whole("def run(t, *_): return 'team_1' if 'loan' in t.prompt else 'team_2'\n")
        return constant(answers.pop(0)) if answers else ""

    with ModelServer(after_the_probe(reply)) as proposer:
        # Either proposal may get either answer, and a race could drop one by the luck of its draw.
        settings = 'model = "openai/writer"\nparallel = 2\n[search]\nracing = false'
        run = run_with(proposer, settings, episodes=130)
    best = run.attempt("best")
    brief = run.dialogue(best.id)[0].sent[0]["content"]
    assert (best.operator, len(best.parents), best.author) == ("crossover", 2, "openai/writer")
    assert "return 'team_1'" in brief and "return 'team_2'" in brief
    assert "The second harness, where the first fails" in brief
    assert not [
        body for body in proposer.bodies if "DEV 70" in repr(body) or "TEST 70" in repr(body)
    ]
