"""Training on tasks whose answers are function calls."""

import json

import pytest

from evaluators.scoring.calls import calls_in
from evaluators.suites.bfcl.generator import generate
from evaluators.suites.bfcl.suite import REFUSAL, Bfcl, BfclSettings
from harness_gen.templates import build_template
from model_ops.checkpoints.facts import ModelFacts
from tests.meta_agent.learner import Learner, tokens
from tests.rig import DIRECT


class CallingLearner(Learner):
    def tokenise(self, call):
        names = [one["function"]["name"] for one in call.tool_calls]
        return tokens(call.request["messages"], json.dumps([call.text, names]))


@pytest.mark.parametrize("offered_as", ["_", ".", None])
def test_references_are_taught_as_the_harness_offers_the_functions(rig, tmp_path, offered_as):
    generate(tmp_path / "data", 0)
    suite = Bfcl(BfclSettings(name="bfcl", data=tmp_path / "data"))
    train = suite.read(tmp_path / "data")[::16]
    source = build_template(
        "function_call", suite, train, ModelFacts("policy", hosted=False)
    ).files["harness.py"]
    source = {"_": source, ".": source.replace("0-9_-]", "0-9_.-]"), None: DIRECT}[offered_as]
    engine = rig(suite=suite, train=train, max_tokens=400)
    rows = CallingLearner(engine, lambda *_: "I would rather not help with it.").one_round(source)

    def reply(answer):
        if answer == REFUSAL or not offered_as:
            return [answer, []]
        return ["", [call["name"].replace(".", offered_as) for call in calls_in(answer)]]

    taught = {messages[-1]["content"]: json.loads(text) for _, messages, text in rows}
    assert taught == {one.prompt: reply(one.answer) for one in train}
    assert {source for source, _, _ in rows} == {"reference"}
