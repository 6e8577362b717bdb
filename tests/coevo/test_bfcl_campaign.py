"""A whole campaign on tool calling, from `coevo init` to the exported agent."""

import json
import re

import coevo
from tests.coevo.campaigns import cli, run_exported
from tests.rig import ModelServer

CAMPAIGN = """[suite]
name = "bfcl"
data = "data"
dev_size = 12
test_size = 8
[policy]
model = "openai/scripted"
api_base = "{url}"
[budget]
episodes = 80
"""
REQUESTS = {
    "book": r"Book the (\w+) in (?P<city>[\w ]+) for (?P<people>\d+)",
    "cancel": r"Cancel my (\w+) booking (?P<number>\d+)",
    "rate": r"Give the (\w+) in (?P<city>[\w ]+?) (?P<stars>[\d.]+) stars",
}


def calls_with_quoted_numbers(messages):
    calls = [
        {"name": f"{match[1]}_{action}", "arguments": json.dumps(match.groupdict())}
        for action, pattern in REQUESTS.items()
        for match in re.finditer(pattern, messages[-1]["content"])
    ]
    if not calls:
        return "I cannot."
    tool_calls = [{"id": str(n), "type": "function", "function": c} for n, c in enumerate(calls)]
    message = {"role": "assistant", "content": None, "tool_calls": tool_calls}
    return {"message": message, "finish_reason": "tool_calls"}


def test_the_search_repairs_a_models_calls_and_the_export_answers_alike(tmp_path, embedded):
    cli("init", tmp_path, "--suite", "bfcl")
    assert "def functions_of" in (tmp_path / "harness" / "harness.py").read_text()
    with ModelServer(calls_with_quoted_numbers) as server:
        (tmp_path / "campaign.toml").write_text(CAMPAIGN.format(url=server.url))
        run = coevo.run(tmp_path / "campaign.toml", tmp_path / "run", progress=False)
        exported = run.export(tmp_path / "out")
        assert run_exported(exported, "--verify").startswith("12 of 12")
    report = run.report()
    assert report.baseline.hypothesis == "template:function_call"
    assert report.breakdown.overall.best.metrics["call_accuracy"] > 0
    assert any(exported.rglob("fit_calls.py"))
