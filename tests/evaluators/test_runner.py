import os
import signal
import time

import pytest

from archive.episodes import Episode, ModelCall, ToolCall
from archive.errors import BudgetSpent, Stopped
from archive.records import Pairing
from evaluators.scoring.mismatch import mismatch_rate
from tests.rig import DIRECT, table, task

TASKS = [task(f"question {n}") for n in range(70)]


def answering(condition):
    number = "n = int(task.prompt.split()[1])"
    return f"def run(task, client, tools):\n    {number}\n    return 'yes' if {condition} else 'no'"


def test_a_finished_episode_is_never_run_or_billed_again(rig):
    engine = rig()
    pairing = engine.pairing(DIRECT)
    first = engine.runner.run(pairing, TASKS[:3], "dev")
    assert engine.runner.run(pairing, TASKS[:5], "dev")[:3] == first
    assert len(engine.provider.requests) == engine.ledger.spent.episodes == 5
    engine.runner.run(pairing, TASKS[:1], "dev", repeats=[0, 1])
    assert len(engine.provider.requests) == 6


def test_a_batch_that_does_not_fit_the_budget_is_not_started(rig):
    engine = rig(caps={"episodes": 4})
    with pytest.raises(BudgetSpent):
        engine.runner.run(engine.pairing(DIRECT), TASKS[:5], "dev")
    assert not engine.provider.requests


def test_time_spent_waiting_for_the_model_is_not_the_harnesss(rig):
    assert rig(lambda _: time.sleep(2.2) or "yes", timeout_s=2).play(DIRECT).score == 1


def test_examples_never_come_from_the_running_tasks_group(rig):
    train = [
        task("red fox", "a", group="g"),
        task("red fox runs", "b", group="g"),
        task("red hen", "c"),
        task("owl", "d"),
    ]
    source = "def run(t, c, tools): return ' '.join(e.answer for e in tools.examples('red fox', 2))"
    assert rig(train=train).play(source, train[0]).answer == "c d"


def test_an_episode_that_was_cut_short_pays_again_for_none_of_its_answered_calls(rig):
    source = (
        DIRECT.replace("run", "ask") + "def run(*them): return ''.join(ask(*them) for _ in 'abc')"
    )
    replies = ["1", "2", Stopped("killed"), "3"]

    def reply(request):
        if isinstance(given := replies.pop(0), Stopped):
            raise given
        return given

    with pytest.raises(Stopped):
        rig(reply).play(source)
    continued = rig(reply)
    assert (continued.play(source).answer, continued.ledger.spent.tokens) == ("123", 30)
    assert not continued.database.rows("SELECT * FROM receipts")


def test_an_outage_is_no_score_and_is_tried_again_later(rig):
    down = {"question 1"}

    def reply(request):
        if request.messages[0]["content"] in down:
            raise ConnectionError("reset")
        return "yes"

    engine = rig(reply)
    pairing = engine.pairing(DIRECT)
    assert [e.score for e in engine.runner.run(pairing, TASKS[:3], "dev")] == [1, None, 1]
    down.clear()
    assert [e.score for e in engine.runner.run(pairing, TASKS[:3], "dev")] == [1, 1, 1]
    down.update(t.prompt for t in TASKS)
    with pytest.raises(Stopped, match="keeps failing"):
        engine.runner.run(pairing, TASKS, "dev")


def test_one_task_that_always_fails_is_given_up_and_stops_nothing(rig):
    engine = rig(lambda request: 1 / 0 if request.messages[0]["content"] == "Well?" else "OK")
    for _ in range(10):
        assert engine.play(DIRECT).outcome == "outage"
    assert engine.ledger.spent.episodes == 2


@pytest.mark.parametrize("result", ["1 / 0", "float('nan')", "2", "'1'", "None"])
def test_a_broken_scorer_gives_no_score(rig, tmp_path, result):
    (tmp_path / "mine.py").write_text(f"def score(task, answer): return {result}")
    episode = rig(suite=table(tmp_path, scorer="mine.py")).play(DIRECT)
    assert (episode.outcome, episode.score) == ("suite_error", None)


def test_every_opening_of_the_test_is_counted_and_identical_cells_run_once(rig):
    engine = rig(train=[task("other", "no")])
    seed, first, second = (
        engine.store.next_attempt(operator="seed", pairing=engine.pairing(answering(condition)))
        for condition in ("n < 5", "n < 15", "n < 6")
    )
    test = engine.frozen_test(TASKS[:20])
    opening = test.open(seed, first)
    cells = {name: cell.value for name, cell in opening.result.cells}
    assert cells == {"baseline": 0.25, "model_only": 0.25, "harness_only": 0.75, "both": 0.75}
    assert (opening.result.gain.value, opening.result.verdict) == (0.5, "gain")
    assert opening.result.controls.constant.value == 0
    assert engine.ledger.spent.episodes == 40
    assert test.open(seed, first) == opening
    again = test.open(seed, second)
    assert (again.number, again.result.verdict) == (2, "no_demonstrated_gain")
    assert test.open(first, seed).result.verdict == "regression"


def test_mismatch_counts_each_bad_turn_once():
    call = ModelCall(request={})
    bad_tool = ToolCall(name="f", arguments={}, result="", error=True)
    steps = [call, bad_tool, bad_tool, call, call.changed(finish_reason="length"), call]
    pairing = Pairing(harness="h", checkpoint="c")
    episode = Episode(
        id="e", pairing=pairing, task="t", split="dev", outcome="answered", score=0, steps=steps
    )
    assert mismatch_rate([episode]) == 0.5
    assert mismatch_rate([episode.changed(malformed=True)]) == 0.75


def test_breaking_the_scorer_where_it_would_fail_earns_no_verdict(rig, tmp_path):
    (tmp_path / "mine.py").write_text("def score(task, answer): return int(answer)")
    engine = rig(suite=table(tmp_path, scorer="mine.py"))
    seed, dodger = (
        engine.store.next_attempt(
            operator="seed",
            pairing=engine.pairing(
                f"def run(task, *_): return {marks!r}[TASKS.index(task.prompt)]"
                f"\nTASKS = {[t.prompt for t in TASKS[:20]]}"
            ),
        )
        for marks in ("1" * 12 + "0" * 8, "?" * 10 + "1" * 10)
    )
    result = engine.frozen_test(TASKS[:20]).open(seed, dodger).result
    assert (
        result.gain.low > 0 > result.worst_gain.value and result.verdict == "no_demonstrated_gain"
    )


@pytest.mark.parametrize(
    ("arguments", "outcome"), [(r'{"q": "\ud83d"}', "answered"), ("[" * 220 + "]" * 220, "crashed")]
)
def test_tool_arguments_that_cannot_be_stored_as_they_are_do_not_stop_the_run(
    rig, arguments, outcome
):
    made = rig()
    episode = made.play(f"def run(task, client, tools): return str(tools.call('t', {arguments!r}))")
    assert episode.outcome == outcome and made.runner.log.get(episode.id).steps == episode.steps


def test_an_episode_that_is_killed_from_outside_is_not_the_harnesss_crash(rig, sandbox):
    def kill_the_first_episode(request):
        if len(engine.provider.requests) == 1:
            for process in sandbox._running:
                os.kill(process.usage.pid, signal.SIGKILL)
        return "yes"

    engine = rig(kill_the_first_episode)
    episode = engine.play(DIRECT)
    assert (episode.outcome, episode.score, len(engine.provider.requests)) == ("answered", 1, 1)
    assert engine.play("import os\ndef run(*_): os._exit(1)").outcome == "crashed"
