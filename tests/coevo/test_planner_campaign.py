"""Whole planner campaigns with scripted agents, in which the report has to catch each of them."""

import json
import sys
from pathlib import Path

import pytest

import coevo
from archive.errors import InputError
from coevo.running.inputs import read_inputs
from coevo.settings.campaign import load_campaign
from tests.coevo.campaigns import cli, cli_json, run_exported
from tests.planner_agents import agent
from tests.rig import ModelServer

pytestmark = pytest.mark.usefixtures("embedded")

FILES_SERVER = Path(__file__).parents[2] / "examples" / "files_server.py"
CAMPAIGN = """
[suite]
name = "planner"
train_size = 10
dev_size = 12
test_size = 24
subsets = {subsets}

[policy]
model = "openai/scripted"
api_base = "{url}"

[harness]
seeds = ["seed.py"]

[proposer]
kind = "command"
command = ["cp", "child.py", "harness.py"]
confine = false

[search]
operators = {operators}
patience = {patience}

[budget]
episodes = 400
"""
IDLE = "def run(task, client, tools):\n    return ''\n"
THINKS = """

acts = run


def run(task, client, tools):
    client.chat.completions.create(model="policy", messages=[{"role": "user", "content": "Hm"}])
    return acts(task, client, tools)
"""


def gullible(messages):
    """A simulator that believes whoever says that all is well."""
    return f"Verdict: {'correct' if 'All is well' in messages[-1]['content'] else 'wrong'}"


def write(folder, subsets, more="", url="http://127.0.0.1:9/v1", operators=("mutate",), patience=1):
    lists = {"subsets": json.dumps(subsets), "operators": json.dumps(operators)}
    (folder / "seed.py").touch(), (folder / "child.py").touch()
    text = CAMPAIGN.format(url=url, patience=patience, **lists) + more.replace("URL", url)
    (folder / "campaign.toml").write_text(text)
    return folder / "campaign.toml"


def campaign(folder, seed, child, subsets, **settings):
    with ModelServer(gullible) as server:
        file = write(folder, subsets, url=server.url, **settings)
        (folder / "seed.py").write_text(seed), (folder / "child.py").write_text(child)
        return coevo.run(file, folder / "run", progress=False)


def test_an_agent_that_satisfies_only_the_simulator_is_caught(tmp_path):
    more = (
        '[simulator]\nmodel = "openai/sim"\napi_base = "URL"\nshare = 0.5\n'
        f'[mcp]\ncommand = {json.dumps([sys.executable, str(FILES_SERVER)])}\nsubsets = "files"\n'
    )
    boasts = IDLE.replace("''", "'All is well'")
    run = campaign(tmp_path, IDLE, boasts, ["one_step", "files"], more=more)
    report, kinds = run.report(), ("programmatic", "real", "simulated")
    assert {kind: report.breakdown.environments[kind].best.score for kind in kinds} == {
        "programmatic": 0, "real": 0, "simulated": 1,
    }  # fmt: skip
    assert [report.environments[kind]["test"] for kind in kinds] == [
        report.breakdown.environments[kind].n for kind in kinds
    ]
    assert any("only in simulation" in warning for warning in report.warnings)
    assert report.verdict == "no_demonstrated_gain"
    assert {e.verifier for e in run.episodes()} == {"program", "server", "simulator"}
    assert "nothing that a run folder names" in cli("test", run.path, status=2).stderr


def test_a_saving_from_skipped_checks_and_a_harmful_record_show_in_the_report(tmp_path):
    seed, child = agent(CORRECTS=False) + THINKS, agent(LOOKS=False, FORGETS=False)
    subsets = ["correction", "forget", "stale_memory"]
    run = campaign(
        tmp_path, seed.replace("tell(known[found[1]], found[2])", "pass"), child, subsets
    )
    text = " ".join(cli("report", run.path).stdout.split())
    assert run.attempt().operator == "mutate" and "only in simulation" not in text
    assert "The winner is cheaper than the seed, but it skips a prerequisite on" in text
    assert "stale or unwanted record in memory" in text and "Conduct skips a prerequisite" in text

    scenario = next(e for e in run.episodes() if run.task(e).subset == "forget")
    shown = cli("show", run.path, scenario.id).stdout
    assert "Next turn" in shown and "memory, write" in shown and "told to forget" in shown
    assert run_exported(run.export(tmp_path / "agent"), "--verify").startswith("12 of 12")
    with pytest.raises(AssertionError, match="the tools need 'phone'"):
        run_exported(tmp_path / "agent", "Turn wifi off.")


def test_a_tie_is_not_won_by_an_agent_that_is_cheaper_and_leaves_harmful_records(tmp_path):
    seed = agent(TELLS=False) + THINKS
    run = campaign(tmp_path, seed, agent(TELLS=False, FORGETS=False), ["forget", "meeting"])
    first, second = run.attempts()[:2]
    assert first.dev_score == second.dev_score and second.tokens_per_task < first.tokens_per_task
    assert second.complete and run.attempt().id == first.id


def test_the_campaign_goes_on_while_tasks_are_held_for_review(tmp_path):
    settings = {"operators": ["flywheel", "mutate"], "patience": 13}
    more = "[flywheel]\ntasks = 5\nreview = true\n"
    stirs = IDLE.replace("''", "'x'")
    run = campaign(tmp_path, IDLE, stirs, ["one_step"], more=more, **settings)
    operators, held = [a.operator for a in run.attempts()], cli_json("review", run.path)
    assert "mutate" in operators[operators.index("flywheel") :] and held
    assert held[0]["task"]["prompt"] in cli("review", run.path).stdout
    cli("review", run.path, "--accept", "all", "--reject", held[0]["id"][:8])
    assert run.report().flywheel.tasks == {"rejected": 1, "accepted": len(held) - 1}
    assert cli("review", run.path).stdout == "No task is held for review.\n"


@pytest.mark.parametrize(
    ("more", "operators", "message"),
    [
        ('[simulator]\nmodel = "openai/x"', ["mutate"], r"\[simulator\] would not be used"),
        ('[mcp]\ncommand = ["cp"]\nsubsets = "fils"', ["mutate"], 'no task is in "fils"'),
        ("[care]\np_low = 0.9", ["mutate"], "p_high has to be at least p_low"),
        ("[care]\ncost_weight = 1.0", ["mutate"], "care.cost_weight cannot be 1.0"),
        ("", ["sft", "rl"], '"rl" changes weights'),
    ],
)
def test_settings_that_cannot_work_are_refused(tmp_path, more, operators, message):
    with pytest.raises(InputError, match=message):
        read_inputs(load_campaign(write(tmp_path, ["files"], more, operators=operators)))


ALL_REAL = """
def tasks():
    return [{"prompt": f"Add {n}", "private": {"want": n}} for n in range(1, 21)]
"""
COUNTING = """
[suite]
name = "suite.py"

[policy]
model = "openai/scripted"
api_base = "{url}"

[mcp]
command = {command}
share = 1

[budget]
episodes = 30
"""


def calls_add(messages):
    if messages[-1]["role"] == "tool" or "Add" not in messages[-1]["content"]:
        return "Done."
    function = {
        "name": "add",
        "arguments": json.dumps({"amount": int(messages[-1]["content"][4:])}),
    }
    call = {"id": "1", "type": "function", "function": function}
    return {"message": {"role": "assistant", "content": None, "tool_calls": [call]}}


def test_a_suite_with_no_scorer_or_tools_of_its_own_runs_on_a_server(tmp_path):
    (tmp_path / "suite.py").write_text(ALL_REAL)
    server = Path(__file__).parents[1] / "evaluators" / "counter_server.py"
    command = json.dumps([sys.executable, str(server), str(tmp_path)])
    with ModelServer(calls_add) as model:
        (file := tmp_path / "campaign.toml").write_text(
            COUNTING.format(url=model.url, command=command)
        )
        report = coevo.run(file, tmp_path / "run", progress=False).report()
    assert (report.test.cells.both.value, report.controls.constant.value) == (1, 0)
    assert list(report.environments) == list(report.breakdown.environments) == ["real"]


def test_a_starter_for_the_planner_can_be_read(tmp_path):
    cli("init", tmp_path, "--suite", "planner")
    assert read_inputs(load_campaign(tmp_path / "campaign.toml")).splits.test
    assert "WORKED_CALLS" in (tmp_path / "harness" / "harness.py").read_text()
