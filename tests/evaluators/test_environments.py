import json
import sys
from contextlib import closing
from pathlib import Path
from random import Random

import psutil
import pytest

from archive.errors import InputError, Stopped
from evaluators.environments.real import McpServers
from evaluators.environments.simulated import Simulator
from evaluators.suites.homebench.suite import HomeBench, HomeBenchSettings
from evaluators.suites.planner.generator import generate
from evaluators.suites.planner.suite import Planner, PlannerSettings
from tests.planner_agents import agent
from tests.rig import Rig, Scripted, hasty_gateway, task

SERVER = str(Path(__file__).with_name("counter_server.py"))
NAMES = {"reset": "reset", "check": "check"}
ADDS = """def run(task, client, tools):
    return repr([tools.call("add", {"amount": int(word)}) for word in task.prompt.split()])
"""


def servers(folder, command=None, names=NAMES, processes=2):
    command = command or [sys.executable, SERVER, str(folder)]
    return closing(McpServers(command, names, processes, 20, folder / "log", lambda: None))


@pytest.fixture(scope="module")
def counter(tmp_path_factory):
    with servers(tmp_path_factory.mktemp("counter")) as started:
        yield started


@pytest.fixture
def real(tmp_path, sandbox, counter):
    rig = Rig(tmp_path, sandbox)
    rig.change_suite(stand_ins={"real": counter})
    return rig


def counting(prompt, want=0, **private):
    return task(prompt, environment="real", private={"want": want, **private})


def test_a_real_server_is_reset_for_each_episode_and_checks_it(real):
    tasks = [counting(f"{n} 1", want=n + n % 2) for n in range(8)]
    episodes = real.runner.run(real.pairing(ADDS), tasks, "train")
    assert [(e.metric("count"), e.score) for e in episodes] == [(n + 1, n % 2) for n in range(8)]
    assert {(e.environment, e.verifier) for e in episodes} == {("real", "server")}
    assert episodes[2].feedback == "[2, 3]"


def test_a_harness_cannot_reach_the_reset_or_the_check_and_can_read_an_error(real):
    harness = """def run(task, client, tools):
    tried = [tools.call(n, {"amount": -1}) for n in ("reset", "check", "add")]
    return repr([[s["function"]["name"] for s in tools.schemas], ["error" in t for t in tried]])
"""
    episode = real.play(harness, counting("go"))
    assert (episode.answer, episode.score) == ("[['add'], [True, True, True]]", 1)


def test_a_reset_that_fails_once_is_tried_again_in_a_new_process(real):
    assert real.play(ADDS, counting("1", want=1, reset="once")).score == 1


@pytest.mark.parametrize("fault", ["false", "dies"])
def test_a_failed_reset_is_an_invalid_episode_in_which_no_harness_runs(real, fault):
    episode = real.play(ADDS, counting("1", want=1, reset=fault))
    assert (episode.outcome, episode.score, episode.steps) == ("reset_failed", None, [])
    assert real.play(ADDS, counting("1", want=1)).score == 1


def test_resets_that_keep_failing_stop_the_run(real, monkeypatch):
    monkeypatch.setattr("evaluators.episodes.runner._OUTAGES_TO_STOP", 2)
    monkeypatch.setattr("evaluators.environments.real._RESET_TRIES", 1)
    with pytest.raises(Stopped, match="environment keeps failing"):
        real.runner.run(real.pairing(ADDS), [counting(n, reset="false") for n in "12"], "train")


def test_a_tool_that_hangs_leaves_no_score_and_no_process(tmp_path, sandbox):
    rig = Rig(tmp_path, sandbox)
    with servers(tmp_path, processes=1) as started:
        started._copies[0].connection._timeout_s = 0.5
        with pytest.raises(Exception, match="did not return"), started(counting("")) as tools:
            tools.call("add", {"amount": 1000})
        rig.change_suite(stand_ins={"real": started})
        assert rig.play(ADDS, counting("1", want=1)).score == 1
    pids = [int(file.name) for file in tmp_path.glob("[0-9]*")]
    assert len(pids) == 2 and not any(map(psutil.pid_exists, pids))


def test_a_server_that_cannot_serve_is_refused_with_the_cause(tmp_path):
    with pytest.raises(InputError, match="did not start"):
        servers(tmp_path, [sys.executable, "-c", "pass"])
    with pytest.raises(InputError, match=r'mcp.check: the server has no tool "verify".*add'):
        servers(tmp_path, names=NAMES | {"check": "verify"})


def simulated(tmp_path, sandbox, suite, reply):
    rig, model = Rig(tmp_path, sandbox, suite=suite), Scripted(reply)
    rig.change_suite(
        stand_ins={"simulated": Simulator("sim", hasty_gateway(model, rig.ledger), 99, suite)}
    )
    return rig, model


def test_a_simulator_plays_the_tools_judges_the_state_and_is_billed(tmp_path, sandbox):
    def reply(request):
        return '```json\n{"files": 3}\n```' if request.response_format else "Verdict: correct"

    rig, model = simulated(tmp_path, sandbox, Planner(PlannerSettings(name="planner")), reply)
    harness = "def run(task, client, tools): return repr([tools.call('list_files') for _ in 'ab'])"
    episode = rig.play(harness, generate("files", Random(0)).changed(environment="simulated"))
    assert (episode.answer, episode.score) == (repr([{"files": 3}] * 2), 1)
    assert (episode.environment, episode.verifier) == ("simulated", "simulator")
    assert episode.cost.tokens == rig.ledger.spent.tokens == 30 and episode.tokens == 0
    second = json.loads(model.requests[1].messages[1]["content"])
    assert second["since"][0]["result"] == {"files": 3} and "goals" not in second["first_state"]


def test_skips_and_memory_are_measured_in_simulation_too(tmp_path, sandbox):
    def reply(request):
        return "{}" if request.response_format else "Verdict: correct"

    rig, model = simulated(tmp_path, sandbox, Planner(PlannerSettings(name="planner")), reply)
    stale = generate("stale_memory", Random(0)).changed(environment="simulated")
    episode = rig.play(agent(LOOKS=False), stale)
    assert [episode.metric(name) for name in ("skipped_prerequisite", "harmful_memory")] == [1, 1]
    told = json.loads(model.requests[0].messages[1]["content"])
    assert told["first_state"]["changes"] and told["since"] == [{"turn_begins": 1}]


def test_any_suites_tools_can_be_simulated_and_its_answers_are_scored_as_ever(tmp_path, sandbox):
    suite = HomeBench(HomeBenchSettings(name="homebench", data=[tmp_path]))
    rig, _ = simulated(tmp_path, sandbox, suite, lambda _: '{"first": "hall.light"}')
    harness = "def run(t, c, tools): return '{%s.on()}' % tools.call('list_devices')['first']"
    home = {"inputs": {"home": "hall.light: off"}, "environment": "simulated"}
    episode = rig.play(harness, task("On", "{hall.light.on()}", **home))
    assert (episode.score, episode.environment, episode.verifier) == (1, "simulated", "program")


def test_a_simulators_outage_is_no_score(tmp_path, sandbox):
    def down(_):
        raise ConnectionError("down")

    rig, _ = simulated(tmp_path, sandbox, Planner(PlannerSettings(name="planner")), down)
    harness = "def run(task, client, tools): return str(tools.call('list_files'))"
    one = generate("files", Random(0)).changed(environment="simulated")
    with pytest.raises(Stopped):
        rig.play(harness, one)
    assert not [e for e in rig.runner.log.of(rig.pairing(harness), "train") if e.score is not None]
