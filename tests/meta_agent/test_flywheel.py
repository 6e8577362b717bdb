import json
from contextlib import closing
from random import Random

import pytest

from archive.errors import InputError
from coevo.terminal.review import decide
from evaluators.arena import Arena
from evaluators.data.overlap import HeldOut
from evaluators.suites.own.suite import OwnSettings, OwnSuite
from evaluators.suites.planner.generator import generate
from evaluators.suites.planner.suite import Planner, PlannerSettings
from meta_agent.operators.table import build_operators
from meta_agent.training.rollouts import most_informative_first
from meta_agent.training.settings import FlywheelSettings
from meta_agent.training.task_writer import TaskWriter
from tests.planner_agents import agent
from tests.rig import DIRECT, Rig, Scripted, hasty_gateway, task, tickets


def planner_rig(folder, sandbox):
    subsets = ["stale_memory", "files"] * 4
    train = [generate(subset, Random(n)) for n, subset in enumerate(subsets)]
    return Rig(folder, sandbox, suite=Planner(PlannerSettings(name="planner")), train=train)


def turn(rig, search, harness):
    parent = rig.store.next_attempt(operator="seed", pairing=rig.pairing(harness))
    attempt = rig.store.next_attempt(operator="flywheel", parents=[parent.id])
    search.diagnoser.diagnose(parent.changed(parents=[parent.id]))
    return build_operators(search)["flywheel"].apply(attempt, [])


def writer(rig, replies, solves=lambda prompt: ""):
    replies = iter(replies)

    def reply(request):
        text = request.messages[-1]["content"]
        written = next(replies) if "Write a new task" in text else solves(text)
        return written if isinstance(written, str) else json.dumps(written)

    return TaskWriter("scribe", hasty_gateway(Scripted(reply), rig.ledger), 500, "Do it.", "")


def test_new_tasks_are_like_the_failures_and_are_sampled_before_the_untried(tmp_path, sandbox):
    rig = planner_rig(tmp_path, sandbox)
    search = rig.search([], flywheel=FlywheelSettings(tasks=10))
    attempt = turn(rig, search, agent())
    made = [one.task for one in search.arena.workshop.made()]
    assert attempt.outcome == "made_tasks" and len(made) > 5
    assert {(one.subset, one.made_by) for one in made} == {("files", "generator")}
    order = most_informative_first(search.arena, rig.pairing(DIRECT), ["program"], Random(0))
    assert {one.id for one in order[: len(made)]} == {one.id for one in made}
    assert build_operators(search)["flywheel"].apply(attempt, []) == attempt and len(
        search.arena.workshop.made()
    ) == len(made)


def test_only_sound_model_written_tasks_are_kept_and_they_are_marked(tmp_path, sandbox):
    rig = planner_rig(tmp_path, sandbox)

    def note(prompt, text="a", says="a", **more):
        goals = [{"app": "notes", "to": {}, "says": [says]}]
        solution = [{"name": "add_note", "arguments": {"text": text}}]
        private = {"phone": {"notes": []}, "goals": goals, "locked": []} | more
        return {"prompt": prompt, "private": private, "solution": solution}

    secret = task("Write down the SECRET word.")
    replies = [
        note("Note a."),
        note("note A"),
        note("Note b.", says="b"),
        note("Note c.", phone="broken"),
        note("write down the secret word"),
        note("Note d, which its own second try does not pass.", "d", "d"),
        {"prompt": "Do something that the old check knows nothing of."},
        "I would rather not.",
        {"prompt": 3},
    ]
    arena = Arena(rig.runner, rig.train, [], HeldOut([secret]))
    search = rig.search(
        [],
        arena=arena,
        flywheel=FlywheelSettings(tasks=9),
        task_writer=writer(rig, replies, lambda _: note("")),
    )
    attempt = turn(rig, search, agent())
    (made,) = arena.workshop.made()
    assert (made.task.made_by, made.author, made.status) == ("model", "scribe", "accepted")
    assert rig.store.task_batches[attempt.id].dropped == {
        "duplicate": 1, "not_passable": 4, "overlaps_held_out": 1, "unreadable": 2,
    }  # fmt: skip
    tables = [
        name for (name,) in rig.database.rows("SELECT name FROM sqlite_master WHERE type = 'table'")
    ]
    assert "secret" not in str([rig.database.rows(f"SELECT * FROM {t}") for t in tables]).lower()


def test_a_written_answer_needs_a_second_that_agrees_and_a_check_that_can_fail(tmp_path, sandbox):
    rig = Rig(tmp_path, sandbox, train=tickets(4))
    replies = [
        {"prompt": f"about a {p}", "answer": a} for p, a in (("card", "team_0"), ("loan", "team_5"))
    ]
    scribe = writer(rig, [*replies, {"prompt": "nothing", "answer": ""}], lambda _: "team_0")
    search = rig.search([], flywheel=FlywheelSettings(tasks=3), task_writer=scribe)
    attempt = turn(rig, search, DIRECT)
    assert [one.task.prompt for one in search.arena.workshop.made()] == ["about a card"]
    assert rig.store.task_batches[attempt.id].dropped == {"not_passable": 1, "already_true": 1}


def test_a_task_overlaps_by_its_group_or_by_nearly_all_of_its_words():
    long = "please move the meeting with all of our team to next week and tell them why it"
    held_out = HeldOut([task(long, group="g")])
    assert held_out.overlaps(task("other", group="g")) and held_out.overlaps(task(f"{long} moved"))
    assert not held_out.overlaps(task("please move the meeting"))
    assert "meeting" not in str(vars(held_out))


def test_held_tasks_are_not_used_until_they_are_accepted_from_outside(tmp_path, sandbox):
    rig = planner_rig(tmp_path, sandbox)
    search = rig.search([], flywheel=FlywheelSettings(tasks=4, review=True))
    assert "coevo review" in turn(rig, search, agent()).detail
    first, *rest = (one.task for one in search.arena.workshop.made())
    assert search.arena.all_train() == rig.train
    with pytest.raises(InputError, match="no flywheel task"):
        decide(tmp_path, ["all"], ["zz"])
    assert search.arena.all_train() == rig.train
    decide(tmp_path, ["all"], [first.id[:8]])
    assert search.arena.all_train() == rig.train + rest
    with pytest.raises(InputError, match="cannot be undone"):
        decide(tmp_path, [], [rest[0].id])


def test_a_task_with_a_stock_prompt_overlaps_by_its_inputs_alone():
    held_out = HeldOut([task("Summarise this", inputs={"text": "one"})], {"Summarise this"})
    assert not held_out.overlaps(task("Summarise this", inputs={"text": "two"}))
    assert held_out.overlaps(task("Sum it up", inputs={"text": "one"}))


OWN = """
import random

def tasks():
    return [{"prompt": f"Say {n}", "answer": n} for n in range(4)]

def score(task, answer):
    return answer == task.answer

def generate(task):
    number = random.randrange(10, 9999)
    assert number % 3, "a bad draw"
    return vars(task) | {"prompt": f"Say {number}", "answer": number}
"""


def test_a_users_generator_is_used_and_one_bad_draw_loses_no_other(tmp_path, sandbox):
    (file := tmp_path / "suite.py").write_text(OWN)
    with closing(OwnSuite(OwnSettings(name=str(file)))) as suite:
        rig = Rig(tmp_path, sandbox, suite=suite, train=suite.read(file))
        search = rig.search([], flywheel=FlywheelSettings(tasks=12))
        batch = rig.store.task_batches[turn(rig, search, DIRECT).id]
    assert batch.kept and batch.kept + batch.dropped["unreadable"] == 12
    assert "a bad draw" in rig.store.state.warnings[0]
