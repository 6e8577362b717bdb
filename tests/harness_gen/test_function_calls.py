"""The seed and the builtin edits for tasks whose answers are function calls."""

import json
from dataclasses import replace
from random import Random

import pytest

from archive.concurrency import CancelToken
from archive.dialogue import Dialogue
from archive.errors import AttemptFailed
from evaluators.scoring.calls import calls_in, calls_text
from harness_gen.assignment import Assignment
from harness_gen.builtin.patching import add_edit
from harness_gen.builtin.proposer import BuiltinProposer
from harness_gen.templates import build_template
from harness_gen.templates.edits.fit_calls import repaired
from model_ops.checkpoints.facts import ModelFacts
from tests.rig import table, task

PARAMETERS = {
    "type": "dict",
    "properties": {
        "sides": {"type": "tuple", "items": {"type": "float"}},
        "type": {"type": "any"},
    },
}
AREA = {"type": "function", "function": {"name": "geo.area", "parameters": PARAMETERS}}
EARLIER = {"id": "1", "function": {"name": "geo.area", "arguments": {"sides": [1]}}}
HISTORY = [
    {"role": "system", "content": "Use metres."},
    {"role": "user", "content": "A square of 1?"},
    {"role": "assistant", "content": None, "tool_calls": [EARLIER]},
    {"role": "tool", "tool_call_id": "1", "content": "1"},
]
ANSWER = calls_text([{"name": "geo.area", "arguments": {"sides": [2]}}])
SQUARE = task("And of 2?", ANSWER, inputs={"tools": [AREA], "history": HISTORY})


def calls_the_first_tool(request):
    function = {"name": request.tools[0]["function"]["name"], "arguments": '{"sides": [2]}'}
    return {"tool_calls": [{"id": "2", "type": "function", "function": function}]}


@pytest.fixture
def seed(tmp_path):
    suite = table(tmp_path).changed(instruction="Be exact.")
    return build_template("function_call", suite, [SQUARE], ModelFacts("policy", hosted=True))


def test_the_seed_sends_what_hosted_apis_accept_and_answers_with_the_real_names(rig, seed):
    engine = rig(calls_the_first_tool)
    assert engine.play(seed, SQUARE).answer == ANSWER
    (request,) = engine.provider.requests
    sides = {"type": "array", "items": {"type": "number"}}
    parameters = {"type": "object", "properties": {"sides": sides, "type": {"type": "string"}}}
    assert request.tools[0]["function"] == {"name": "geo_area", "parameters": parameters}
    system, _, earlier, result, last = request.messages
    assert (system["content"], last["content"]) == ("Be exact.\n\nUse metres.", "And of 2?")
    assert earlier["tool_calls"][0]["function"] == {
        "name": "geo_area",
        "arguments": '{"sides": [1]}',
    }
    assert (result, request.temperature) == (HISTORY[-1], 0)


def test_the_edits_leave_a_right_call_as_it_is(rig, seed):
    engine = rig(calls_the_first_tool)
    harness = add_edit(
        add_edit(add_edit(seed, "vote"), "fit_calls"), "call_advice", ADVICE="Think."
    )
    assert engine.play(harness, SQUARE).answer == ANSWER
    assert engine.provider.requests[0].messages[-1]["content"] == "And of 2?\n\nThink."


@pytest.mark.parametrize(
    ("given", "drop_unstated", "wanted"),
    [
        ('[f(n="3", x=1, tags=None), f(n=3.0)]', False, [{"n": 3}]),
        ('f(n=3, tags="red")', False, [{"n": 3, "tags": ["red"]}]),
        ('f(n=3, tags="red")', True, [{"n": 3}]),
        ('f(n=9, tags=["Blue"])', True, [{"n": 9, "tags": ["Blue"]}]),
        ('[f(tags=["blue"]), g(n=3)]', False, []),
    ],
)
def test_calls_are_repaired_to_fit_their_schemas(given, drop_unstated, wanted):
    properties = {"n": {"type": "integer"}, "tags": {"type": "array", "items": {"type": "string"}}}
    function = {"name": "f", "parameters": {"properties": properties, "required": ["n"]}}
    asked = task("Three blue ones.", inputs={"tools": [{"function": function}]})
    answer = repaired(calls_text(calls_in(given)), asked, drop_unstated)
    assert json.dumps([call["arguments"] for call in calls_in(answer) or []]) == json.dumps(wanted)
    assert repaired("I cannot.", asked, drop_unstated) == "I cannot."


def test_the_builtin_proposer_first_addresses_needless_calls_and_offers_no_text_edit(rig, seed):
    train = [task(f"Sing song {n}.", "I cannot.", inputs={"tools": [AREA]}) for n in range(8)]
    engine = rig(calls_the_first_tool, train=train)
    search, store = engine.search(dev=[]), engine.store
    parent = store.next_attempt(operator="seed", pairing=engine.pairing(seed))
    attempt = store.next_attempt(operator="mutate", parents=[parent.id])
    brief, edits = search.briefer.brief(attempt, []), []
    with pytest.raises(AttemptFailed, match="tried every edit"):
        while True:
            dialogue = Dialogue(store, attempt.id)
            proposal = BuiltinProposer().propose(
                Assignment(attempt, brief, dialogue, Random(0), CancelToken())
            )
            edits.append(proposal.edit)
            brief = replace(brief, tried=brief.tried | {proposal.harness.id})
    assert edits[0] == "call_advice:decline"
    kinds = {edit.partition(":")[0] for edit in edits}
    assert kinds == {"call_advice", "fit_calls", "vote", "raise", "lower"}
