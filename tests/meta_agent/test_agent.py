"""The agent proposer, against a scripted model."""

import json
import re
import sys
from functools import partial

import pytest

from archive.dialogue import Dialogue
from archive.errors import Stopped
from archive.records import Harness, Turn
from archive.search_lock import current_lock
from archive.store import leader
from coevo.reporting.wording import exchanges
from harness_gen.proposers.agent import AgentProposer
from harness_gen.proposers.command import CommandProposer
from harness_gen.proposers.conversation import conversation
from harness_gen.proposers.model import ProposerModel
from harness_gen.proposers.screening import ScreenedProposer
from harness_gen.tools.lookups import Lookups
from harness_gen.tools.toolset import ToolError
from harness_gen.tools.workspace import Workspace
from meta_agent.loop.search_loop import SearchLoop
from meta_agent.operators.moves import AllowedMoves
from meta_agent.operators.table import build_operators
from model_ops.gateway.reasoning import reasoning_state
from model_ops.jobs import FieldRefused
from tests.meta_agent.learner import Learner
from tests.meta_agent.stand_in import Edits, learning, make_search, searched
from tests.meta_agent.test_coevolution import repeats_its_training
from tests.rig import DIRECT, Scripted, hasty_gateway, tickets


def call(name, **arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"tool_calls": [{"id": f"id_{name}", "type": "function", "function": function}]}


LEARN = call("replace_text", path="harness.py", old="'card',", new="'card', 'loan',")
SUBMIT = call("submit", hypothesis="It lacks loans.")


class Model(Scripted):
    """Gives these replies in turn. One may be a function of the request, or an error to raise."""

    def __init__(self, *replies, max_steps=8):
        super().__init__(self._next)
        self.replies, self._max_steps = list(replies), max_steps

    def _next(self, request):
        reply = self.replies.pop(0) if self.replies else "I have no more ideas."
        if isinstance(reply, Exception):
            raise reply
        return reply(request) if callable(reply) else reply

    def proposer(self, rig, name="writer"):
        model = ProposerModel(name, hasty_gateway(self, rig.ledger), None, 100, None)
        discard = rig.ledger.call_cache.discard
        return ScreenedProposer(AgentProposer([model], 1, self._max_steps, print, discard))


def results(rig, attempt):
    turns = Dialogue(rig.store, attempt.id).turns
    return [used.result for turn in turns for step in turn.steps for used in step.calls]


def test_it_looks_things_up_edits_tries_and_submits_and_all_is_billed_and_shown(tmp_path):
    def read_a_failure(request):
        listed = re.search(r"(\w{16}) scored 0", request.messages[-1]["content"])
        return call("read_transcript", transcript=listed[1])

    model = Model(
        call("list_transcripts"), read_a_failure, LEARN, call("try_edit", count=4), SUBMIT
    )
    rig, attempts = searched(tmp_path, model.proposer, patience=1)
    child, (_, transcript, _, tried, _) = attempts[1], results(rig, attempts[1])
    assert leader(attempts) == child and (child.hypothesis, child.author) == (
        "It lacks loans.",
        "writer",
    )
    assert "no idea about TRAIN 7001x" in transcript and tried.startswith("It solved 3 of 4")
    assert child.spent.tokens == 5 * 10 and not rig.database.rows("SELECT * FROM receipts")
    own = [job for job in rig.runner.player.played if job.pairing == child.pairing]
    assert sum(job.split == "train" for job in own) >= 4
    titles = [title for title, _ in exchanges(Dialogue(rig.store, child.id).turns)]
    assert titles[4] == 'Step 4: try_edit {"count": 4}'


def test_a_mistaken_call_gets_its_cause_and_changes_nothing(tmp_path):
    broken = call("submit")
    broken["tool_calls"][0]["function"]["arguments"] = '{"hypothesis": '
    mistakes = {
        "no such tool": call("open_dev"),
        "Invalid JSON": broken,
        "not changed the harness": SUBMIT,
        "is not in harness.py": call("replace_text", path="harness.py", old="nowhere", new=""),
        "not a path inside": call("write_file", path="../x.py", text=""),
        "is protected": call("write_file", path="rules.txt", text="No."),
        "less than or equal to 12": call("try_edit", count=99),
        "cut off": LEARN | {"finish_reason": "length"},
    }
    model = Model(*mistakes.values(), max_steps=len(mistakes))
    rig, attempts = searched(tmp_path, model.proposer, patience=1, protected=["rules.txt"])
    for cause, result in zip(mistakes, results(rig, attempts[1]), strict=True):
        assert result.startswith("Error") and cause in result
    assert attempts[1].outcome == "cut_off" and len(model.requests) == len(mistakes)


def test_nothing_is_tried_or_submitted_after_an_edit_that_failed_in_the_same_step(tmp_path):
    failing = call("replace_text", path="harness.py", old="nowhere", new="")
    together = [one["tool_calls"][0] for one in (LEARN, failing, call("try_edit"), SUBMIT)]
    model = Model({"tool_calls": together}, SUBMIT)
    rig, attempts = searched(tmp_path, model.proposer, patience=1)
    done, _, tried, submitted, _ = results(rig, attempts[1])
    assert done == "Done." and "not run" in tried and "not run" in submitted


def test_an_exact_quotation_may_cross_lines_and_fresh_tries_take_other_tasks(tmp_path):
    fresh = call("try_edit", count=3, fresh=True)
    model = Model(
        call("write_file", path="more.py", text="a = [1]\nb = 2\n"),
        call("replace_text", path="more.py", old="[1]\n", new="[1]\nc = 3\n"),
        fresh,
        fresh,
        SUBMIT,
    )
    rig, attempts = searched(tmp_path, model.proposer, patience=1)
    assert rig.store.harnesses[attempts[1].child.harness].files["more.py"] == (
        "a = [1]\nc = 3\nb = 2\n"
    )
    first, second = (re.findall("prompt: +(.+)", text) for text in results(rig, attempts[1])[2:4])
    assert len(first) == 3 and set(first) != set(second)
    assert results(rig, attempts[1])[2].count("The parent has not run it.") == 3


def test_steps_and_tries_are_capped_and_an_edit_that_was_never_submitted_is_scored(tmp_path):
    model = Model(LEARN, *[call("try_edit", count=1)] * 9, max_steps=6)
    rig, attempts = searched(tmp_path, model.proposer, patience=1)
    answers = results(rig, attempts[1])
    assert len(answers) == 6 and "no try left" in answers[5] and "Steps left: 1" in answers[4]
    assert attempts[1].outcome == "improved"


def test_a_stopped_run_goes_on_from_the_next_step_with_the_edits_so_far(tmp_path):
    model = Model(LEARN, call("try_edit", count=2), Stopped("killed"), SUBMIT)
    with pytest.raises(Stopped, match="killed"):
        searched(tmp_path, model.proposer, patience=1)
    _, attempts = searched(tmp_path, model.proposer, patience=1)
    assert model.requests[2] == model.requests[3] and len(model.requests[3].messages) == 5
    assert leader(attempts) == attempts[1] and attempts[1].spent.tokens == 3 * 10


@pytest.mark.parametrize("resumed_with", ["writer", "another"])
def test_only_the_model_that_signed_a_step_gets_its_signature_back(tmp_path, resumed_with):
    def signed(request):
        as_sent = LEARN | {"reasoning_details": ["sealed"]}
        return LEARN | {"reasoning_state": reasoning_state(request, LEARN, as_sent)}

    model = Model(signed, Stopped("killed"), SUBMIT)
    with pytest.raises(Stopped, match="killed"):
        searched(tmp_path, model.proposer, patience=1)
    searched(tmp_path, partial(model.proposer, name=resumed_with), patience=1)
    before, after = (one.messages[1].get("reasoning_details") for one in model.requests[1:3])
    assert before == ["sealed"] and after == (before if resumed_with == "writer" else None)


def test_an_edit_that_fails_a_check_is_repaired_in_the_same_conversation(tmp_path):
    pasted = json.dumps([(one.prompt, one.answer) for one in tickets(24, "TRAIN")])
    paste, undo = call("write_file", path="a.txt", text=pasted), call("delete_file", path="a.txt")
    model = Model(LEARN, paste, SUBMIT, undo, SUBMIT)
    _, attempts = searched(tmp_path, model.proposer, patience=1)
    assert "could not be used" in model.requests[3].messages[-1]["content"]
    assert len(model.requests[3].messages) == 8 and attempts[1].outcome == "improved"


def test_a_model_that_takes_no_tools_calls_them_in_text(tmp_path):
    def in_text(reply):
        function = reply["tool_calls"][0]["function"]
        return f'So: {{"tool": "{function["name"]}", "arguments": {function["arguments"]}}}'

    model = Model(FieldRefused("tools"), in_text(LEARN), in_text(SUBMIT))
    _, attempts = searched(tmp_path, model.proposer, patience=1)
    last = model.requests[2]
    assert last.tools is None and "- try_edit(" in last.messages[0]["content"]
    assert attempts[1].outcome == "improved"


def test_the_oldest_results_are_left_out_of_a_conversation_that_does_not_fit():
    steps = [
        {"calls": [{"id": "1", "name": "f", "arguments": "{", "result": t * 900}]} for t in "ab"
    ]
    turn = Turn(author="", sent=[{"role": "user", "content": "The brief."}], steps=steps)
    text = json.dumps(conversation([turn], by_text=False, most_tokens=600))
    assert "bbb" in text and "aaa" not in text and '"arguments": "{}"' in text


@pytest.fixture(scope="module")
def toolset(tmp_path_factory):
    """Every tool, over an archive with episodes on train, dev and the test."""
    proposer = Edits(learning("loan"), learning("nothing"))
    rig, search = make_search(tmp_path_factory.mktemp("archive"), proposer, patience=2)
    SearchLoop(search).run()
    attempts, brief = rig.store.attempts.all(), proposer.briefs[-1]
    rig.frozen_test(tickets(6, "FROZEN")).open(attempts[0], attempts[1])
    parts = rig.store, search.arena, search.index, search.briefer.flips, attempts[1], current_lock()
    lookups = Lookups(*parts)
    held_out = rig.database.rows("SELECT id, task FROM episodes WHERE split != 'train'")
    ids = [attempt.id for attempt in attempts[:3]] + [*held_out[0], *held_out[-1]]
    return lookups.toolset(Workspace(brief, lookups, brief.parent, 99).tools), ids


READING_TOOLS = {  # with something that each has to show
    "search_archive": "A guess",
    "list_attempts": "won 6 and lost 0",
    "show_lineage": "Its children",
    "show_diff": "+    'loan',",
    "show_grid": "33.3%",
    "read_archived_file": "KNOWS",
    "list_transcripts": "TRAIN",
    "search_transcripts": "TRAIN",
    "read_transcript": "no such train transcript",
    "search_train_tasks": "TRAIN",
    "read_file": "KNOWS",
    "try_edit": "TRAIN",
}


def test_every_tool_that_returns_anything_is_among_those_tried_for_leaks(toolset):
    names = {tool.__name__ for tool in toolset[0].tools}
    assert names - READING_TOOLS.keys() == {"replace_text", "write_file", "delete_file"}


@pytest.mark.parametrize("name", READING_TOOLS)
def test_no_tool_shows_a_dev_task_or_the_test(toolset, name):
    tools, ids = toolset
    schema = next(one["function"] for one in tools.schemas if one["function"]["name"] == name)
    texts = ["", "on", "heldout", "frozen", "dev", "test", "all", "harness.py", "../archive.sqlite"]
    calls = [{}]
    for argument, kind in schema["parameters"]["properties"].items():
        values = {"string": texts + ids, "array": [[key] for key in ids]}.get(kind["type"], [])
        calls += [earlier | {argument: value} for earlier in calls for value in values]
    shown = "\n".join(tools.call(name, json.dumps(arguments)) for arguments in calls)
    assert READING_TOOLS[name] in shown and "HELDOUT" not in shown and "FROZEN" not in shown


def test_a_command_gets_the_same_look_ups_and_cannot_use_them_to_read_a_file(tmp_path):
    (tmp_path / "dev.csv").write_text("search_archive\nHELDOUT")
    script = (
        f"ln -s {tmp_path}/dev.csv ../lookups/a.request;"
        f"ln {tmp_path}/dev.csv ../lookups/b.request;"
        f"{sys.executable} -S ../lookup.py list_transcripts only=all offset=1;"
        f"{sys.executable} -S ../lookup.py write_file path=a text=b; cat ../lookups/*.answer; true"
    )
    rig, attempts = searched(tmp_path, CommandProposer(["sh", "-c", script], 60), patience=1)
    (turn,) = Dialogue(rig.store, attempts[1].id).turns
    assert "Transcripts 2 to" in turn.reply and "Error: there is no such tool" in turn.reply
    assert "list_transcripts" in [step.calls[0].name for step in turn.steps]
    assert "- show_grid()" in turn.sent[0]["content"] and "HELDOUT" not in turn.model_dump_json()


def test_it_can_choose_another_parent_but_not_twice_in_a_row(tmp_path):
    def back_to_the_seed(request):
        seed = re.search(r"(\w{8}) \(seed\)", request.messages[-1]["content"])[1]
        return call("switch_parent", attempt=seed, reason="Loans were a dead end.")

    model = Model(LEARN, SUBMIT, call("show_lineage"), back_to_the_seed)
    _, (seed, _, asking, asked, *_) = searched(tmp_path, model.proposer, patience=2)
    assert asking.outcome == "delegated" and (asked.parents, asked.requested_by) == (
        [seed.id],
        asking.id,
    )
    request = model.requests[4]
    assert "Loans were a dead end." in request.messages[0]["content"]
    assert "switch_parent" not in json.dumps(request.tools)


def test_it_can_train_on_its_own_mix_under_its_edit_then_merge_and_try_a_checkpoint(rig):
    def trained(name, **arguments):
        def reply(request):
            ids = [one.id for one in search.population.attempts if one.operator in ("adapt", "sft")]
            chosen = {"attempts": ids} if name == "merge_checkpoints" else {"attempt": ids[0]}
            return call(name, reason="Why not?", **chosen, **arguments)

        return reply

    system = '[{"role": "system", "content": "Route it."}, {'
    model = Model(
        call("train", reason="?", mix={"label:team_9": 1}),
        call("replace_text", path="harness.py", old="[{", new=system),
        call("train", reason="Learn cards.", mix={"label:team_0": 1}),
        call("train", reason="Learn loans.", mix={"label:team_1": 3, "label:team_2": 1}),
        trained("merge_checkpoints", weights=[1]),
        trained("merge_checkpoints", weights=[1, 1]),
        call("replace_text", path="harness.py", old="Route it.", new="Route it!"),
        trained("try_checkpoint"),
        SUBMIT,
    )
    learner = Learner(rig(train=tickets(36), caps={"episodes": 400}), repeats_its_training)
    search = learner.search(tickets(6, "case"), proposer=model.proposer(learner.rig), patience=3)
    search.add_seeds({"seed": Harness(files={"harness.py": DIRECT})}, "hosted")
    loop = SearchLoop(search)
    object.__setattr__(loop.scheduler, "operators", {"mutate": loop.scheduler.operators["mutate"]})
    loop.run()
    asked = [one for one in search.population.attempts if one.requested_by]
    assert [one.operator for one in asked] == ["adapt", "sft", "merge"] and asked[
        0
    ].author == "writer"
    first, second = ([reply for _, _, reply in rows] for rows in learner.rounds)
    assert set(first) == {"team_0"} and set(second) == {"team_1", "team_2"}
    assert all(messages[0]["content"] == "Route it." for _, messages, _ in learner.rounds[0])
    assert [one.dev_score for one in asked] == pytest.approx([1 / 6, 3 / 6, 3 / 6])
    errors = " ".join(str(request.messages[-1]["content"]) for request in model.requests)
    assert "no group 'label:team_9'" in errors and "one number for each checkpoint" in errors
    assert "has paired that checkpoint with this harness" in errors


def test_it_is_refused_a_round_of_training_while_another_is_under_way(tmp_path):
    rig, search = make_search(tmp_path, Edits(), patience=1)
    SearchLoop(search).run()
    seed = rig.store.attempts.all()[0]
    asking = rig.store.next_attempt(operator="mutate", parents=[seed.id])
    operators = {"sft": build_operators(search)["mutate"]}
    moves = AllowedMoves(asking, operators, search.population, search.checks)
    rig.store.next_attempt(operator="mutate", outcome="delegated", move=moves.train({}, None))
    with pytest.raises(ToolError, match="working on the weights"):
        moves.train({}, None)
