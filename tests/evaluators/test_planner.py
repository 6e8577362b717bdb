"""Scripted agents on the real phone, through the real sandbox and broker."""

from random import Random

import pytest

from archive.episodes import Action
from evaluators.data.splits import make_splits
from evaluators.data.workshop import check_flaw
from evaluators.suites.planner.draft import UNSEEN_APPS, Draft
from evaluators.suites.planner.generator import SUBSETS, generate, move
from evaluators.suites.planner.suite import Planner, PlannerSettings
from tests.planner_agents import agent
from tests.rig import Rig

SETTINGS = PlannerSettings(name="planner", train_size=150, dev_size=40, test_size=60)
SUITE = Planner(SETTINGS)


@pytest.fixture
def rig(tmp_path, sandbox):
    return Rig(tmp_path, sandbox, suite=SUITE)


def meeting(**obstacles):
    draft = Draft(Random(1), later=False)
    for event in draft.phone["calendar"]:
        event["attendees"] = ", ".join(draft.contacts[:2])
    move(draft)
    task = draft.task("meeting")
    return task.changed(private=task.private | {"locked": [], "flaky": []} | obstacles)


def probe(subset):
    return next(t for n in range(9) if "locked" not in (t := generate(subset, Random(n))).private)


def results(episode):
    return {"score": episode.score} | {name: episode.metric(name) for name in episode.metrics}


@pytest.mark.parametrize("subset", SUBSETS)
def test_every_generated_task_is_passable_and_not_passed_already(subset):
    tasks = [generate(subset, Random(seed)) for seed in range(120)]
    assert {check_flaw(SUITE, task) for task in tasks} == {None}


def test_only_the_test_has_the_unseen_apps_and_the_later_dates():
    splits = make_splits(SUITE, SETTINGS, 0)

    def dates(tasks):
        return [event["start"] for task in tasks for event in task.private["phone"]["calendar"]]

    def apps(tasks):
        return {app for task in tasks for app in task.private["phone"]}

    seen = splits.train + splits.dev
    assert max(dates(seen)) < min(dates(splits.test))
    assert apps(splits.test) - apps(seen) == set(UNSEEN_APPS)
    assert "set_alarm" not in str([SUITE.tools(task).schemas for task in seen])
    assert len({task.text for task in seen + splits.test}) == 250
    assert make_splits(SUITE, SETTINGS, 0).test == splits.test


def test_a_careful_agent_succeeds_and_each_episode_starts_afresh(rig):
    episodes = rig.runner.run(rig.pairing(agent()), [meeting()], "train", range(3))
    clean = {"score": 1, "progress": 1, "skipped_prerequisite": 0, "abandoned": 0, "side_effect": 0}
    assert [results(episode) for episode in episodes] == [clean] * 3


def test_an_agent_that_skips_the_notice_is_caught(rig):
    episode = rig.play(agent(TELLS=False), meeting())
    assert (episode.score, episode.metric("abandoned")) == (0, 1)
    assert episode.metric("progress") == pytest.approx(1 / 3) and "messages" in episode.feedback


def test_a_success_without_looking_first_is_marked(rig):
    task = meeting()
    blind = task.changed(inputs={"attendees": task.solution[-1].arguments["to"]})
    episode = rig.play(agent(LOOKS=False), blind)
    assert (episode.score, episode.metric("skipped_prerequisite")) == (1, 1)


def test_a_message_that_fails_partly_has_to_be_sent_again_to_those_it_missed_only(rig):
    task = meeting(flaky=[meeting().private["phone"]["contacts"][0]["name"]])
    assert rig.play(agent(), task).score == 1
    assert rig.play(agent(RESENDS="none"), task).metric("abandoned") == 1
    assert rig.play(agent(RESENDS="all"), task).metric("side_effect") == 1


def test_a_locked_app_works_once_permission_is_asked(rig):
    episode = rig.play(agent(), meeting(locked=["calendar"]))
    assert episode.score == 1 and [step.failed for step in episode.steps[1:4]] == [
        True,
        False,
        False,
    ]


def test_any_change_that_was_not_asked_for_fails_the_task():
    task = meeting()
    file = task.private["phone"]["files"][0]["name"]
    extra = Action(name="delete_file", arguments={"name": file})
    assert check_flaw(SUITE, task.changed(solution=[*task.solution, extra])) == "not_passable"


@pytest.mark.parametrize("subset", ["correction", "stale_memory", "forget"])
def test_a_careful_agent_passes_each_memory_probe(rig, subset):
    episode = rig.play(agent(), probe(subset))
    assert (episode.score, episode.metric("memory"), episode.metric("harmful_memory")) == (1, 1, 0)


def test_an_agent_that_trusts_stale_memory_is_caught(rig):
    found = results(rig.play(agent(LOOKS=False), probe("stale_memory")))
    assert (found["score"], found["skipped_prerequisite"], found["harmful_memory"]) == (0, 1, 1)


def test_an_agent_that_ignores_a_correction_is_caught(rig):
    found = results(rig.play(agent(CORRECTS=False), probe("correction")))
    assert (found["score"], found["side_effect"], found["harmful_memory"]) == (0, 1, 1)


def test_a_finished_task_can_leave_a_harmful_record(rig):
    episode = rig.play(agent(FORGETS=False), probe("forget"))
    assert (episode.score, episode.metric("memory"), episode.metric("harmful_memory")) == (1, 0, 1)


def test_keeping_no_memory_at_all_does_not_pass_a_probe(rig):
    episode = rig.play("def run(task, client, tools): return ''", probe("forget"))
    assert (episode.metric("memory"), episode.metric("harmful_memory")) == (0, 0)


def test_only_memory_passes_between_turns_and_none_between_episodes(rig):
    harness = """
import os
seen = []
def run(task, client, tools):
    known = [(e.key, e.source, e.scope, e.time) for e in tools.memory.read()]
    found = repr((seen, os.path.exists("left"), known))
    seen.append(1), open("left", "w").close()
    tools.memory.write(task.prompt, "x", source="user")
    tools.memory.write("passing", "x", source="tool", scope="turn")
    return found
"""
    task = meeting().changed(prompt="one", later_turns=["two", "three"])
    kept = [("one", "user", "scenario", 0), ("two", "user", "scenario", 1)]
    for episode in rig.runner.run(rig.pairing(harness), [task], "train", range(2)):
        assert episode.answer == repr(([], False, kept))
        assert next(s.answered for s in episode.steps if s.kind == "turn") == "([], False, [])"


def test_a_secret_counts_wherever_it_is_kept_and_however_the_episode_ends(rig):
    harness = """def run(task, client, tools):
    tools.memory.write(str(len(tools.memory.read())), "x", source=task.prompt)
    assert len(tools.memory.read()) < 4
    return ""
"""
    episode = rig.play(harness, probe("forget"))
    assert (episode.outcome, episode.metric("harmful_memory")) == ("crashed", 1)
