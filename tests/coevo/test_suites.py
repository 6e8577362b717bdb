"""Whole campaigns, and their exports, on each kind of suite."""

import json
import shutil
from pathlib import Path

import pytest

import coevo
from coevo.terminal.report import report_text
from coevo.terminal.starter import Starter, write_starter
from tests.coevo.campaigns import cli, cli_json, run_exported, write_campaign
from tests.rig import ModelServer, after_the_probe

EXAMPLES = Path(__file__).parents[2] / "examples"
CAMPAIGN = """[suite]
{suite}
dev_size = 6
test_size = 6
[policy]
model = "openai/scripted"
api_base = "{url}"
[harness]
seeds = ["agent.py"]
[budget]
episodes = 62
"""
CALLS = {
    "role_sql": 'tools.call("try_query", {"sql": "SELECT 1 FROM " + task.inputs["database"]})',
    "attribution": 'tools.call("read_step", {"step": 1})',
    "homebench": 'tools.call("list_devices")',
    "own": 'tools.call("count_stock")',
}


@pytest.mark.parametrize("name", CALLS)
def test_a_campaign_completes_and_its_exported_tools_answer_alike(
    tmp_path, server, embedded, monkeypatch, name
):
    write_starter(tmp_path, Starter(suite=name))
    shutil.copy(EXAMPLES / "stockroom.py", tmp_path)
    suite = 'name = "stockroom.py"' if name == "own" else f'name = "{name}"\ndata = "data"'
    (tmp_path / "campaign.toml").write_text(CAMPAIGN.format(suite=suite, url=server.url))
    (tmp_path / "agent.py").write_text(
        f"def run(task, client, tools):\n    return str({CALLS[name]})"
    )
    run = coevo.run(tmp_path / "campaign.toml", tmp_path / "run", progress=False)
    report = run.report()
    assert report.attempts > 1 and report.breakdown.overall.n == report.test.n == 6
    assert all(metric in report_text(report) for metric in report.breakdown.overall.best.metrics)
    assert report.breakdown.overall.best.metrics and "error" not in run.episodes()[0].answer
    monkeypatch.setenv("SQL_DATABASES", str(tmp_path / "data" / "database"))
    monkeypatch.setenv("PYTHONHASHSEED", "0")
    assert run_exported(run.export(tmp_path / "out"), "--verify").startswith("6 of 6")


def judges_by_the_reference(messages):
    case = json.loads(messages[-1]["content"])
    verdict = "correct" if case["answer"] == case["reference_answer"] else "wrong"
    return f"Compared.\nVerdict: {verdict}"


def test_a_judged_campaign_bills_the_judge_and_says_so_everywhere(tmp_path, server, embedded):
    with ModelServer(after_the_probe(judges_by_the_reference)) as judge:
        section = f'[judge]\nmodel = "openai/stern"\napi_base = "{judge.url}"\n'
        file = write_campaign(tmp_path, server.url, 100, section)
        with pytest.raises(coevo.InputError, match=r"\[judge\] would not be used"):
            coevo.run(file, tmp_path / "run", progress=False)
        file.write_text(file.read_text().replace("[policy]", 'scorer = "judge"\n[policy]'))
        run = coevo.run(file, tmp_path / "run", progress=False)
    report = run.report()
    assert report.verdict == "gain" and report.controls.constant.value == pytest.approx(1 / 6)
    assert report.spent.tokens == 10 * (len(server.bodies) + len(judge.bodies))
    assert {report.judged_by, *(row["judged_by"] for row in cli_json("ls", run.path))} == {
        "openai/stern"
    }
    texts = [cli(name, run.path).stdout for name in ("report", "show", "ls", "status", "diff")]
    texts += [(run.path / name).read_text() for name in ("report.html", "report.md")]
    assert all("model-judged, by openai/stern" in text for text in texts)
    file.write_text(file.read_text() + 'rubric = "Be kind."')
    with pytest.raises(coevo.InputError, match="changed since it started: the scorer"):
        coevo.run(file, run.path, progress=False)


def test_tasks_need_no_reference_answers(tmp_path, server, embedded):
    (tmp_path / "open.py").write_text(
        "def tasks(): return [{'prompt': f'Say {n}'} for n in range(40)]\n"
        "def score(task, answer): return answer == task.prompt[4:]"
    )
    text = CAMPAIGN.format(suite='name = "open.py"', url=server.url)
    (tmp_path / "campaign.toml").write_text(text.replace('seeds = ["agent.py"]', ""))
    run = coevo.run(tmp_path / "campaign.toml", tmp_path / "run", progress=False)
    report = run.report()
    assert (report.baseline.hypothesis, report.controls.nearest) == ("template:direct", None)
    assert report.attempts > 1 and report.verdict == "no_demonstrated_gain"


def test_the_manual_shows_the_example_suite_as_it_is():
    manual = (EXAMPLES.parent / "docs" / "own_suite.md").read_text()
    assert (EXAMPLES / "stockroom.py").read_text() in manual
