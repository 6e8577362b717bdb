from dataclasses import replace
from random import Random
from unittest.mock import Mock

import pytest

from archive.concurrency import CancelToken
from archive.errors import AttemptFailed, InputError
from archive.records import Note
from harness_gen.assignment import Assignment
from harness_gen.builtin.proposer import BuiltinProposer
from harness_gen.files import read_harness
from tests.rig import DIRECT, tickets


def propose(brief):
    return BuiltinProposer().propose(
        Assignment(brief.attempt, brief, Mock(), Random(0), CancelToken())
    )


def test_wrong_answers_call_for_examples(briefed):
    assert propose(briefed(lambda _: "team_0")[1]).edit == "nearest_examples"


def test_buried_answers_call_for_digging_them_out(briefed):
    answers = {task.prompt: task.answer for task in tickets(24)}
    _, brief = briefed(lambda prompt: f"Surely {answers[prompt]}, friend!")
    assert brief.diagnosis.counts == [("buried", 24)]
    assert propose(brief).edit.partition(":")[0] in ("clean_up", "known_choices")


def test_what_the_index_recalls_changes_what_is_proposed(briefed):
    search, brief = briefed(lambda _: "team_0")

    def after_remembering(edit, gain, failures):
        past = search.store.next_attempt(
            operator="mutate", outcome="raced_out", edit=edit, dev_gain=gain
        )
        search.index.add(Note(attempt=past.id, kind="failure", text=failures))
        return propose(
            replace(brief, recalled=search.index.recall(brief.diagnosis.summary, 5))
        ).edit

    assert after_remembering("nearest_examples", -0.3, "something unrelated") == "nearest_examples"
    assert (
        after_remembering("nearest_examples", -0.3, brief.diagnosis.summary) != "nearest_examples"
    )
    assert after_remembering("vote", 0.6, brief.diagnosis.summary) == "vote"


def test_no_harness_is_proposed_twice(briefed):
    brief, edits = briefed(lambda _: "team_0")[1], []
    with pytest.raises(AttemptFailed, match="every edit"):
        for _ in range(50):
            proposal = propose(brief)
            edits.append(proposal.edit)
            brief = replace(brief, tried=brief.tried | {proposal.harness.id})
    assert len(edits) == len(set(edits)) > 3


def test_no_edit_is_proposed_to_what_is_protected(briefed):
    brief = replace(briefed(lambda _: "team_0")[1], protected=["harness.py"])
    with pytest.raises(AttemptFailed, match="every edit"):
        propose(brief)


def test_hidden_files_are_no_part_of_a_harness_and_binary_ones_are_refused(tmp_path):
    (tmp_path / "harness.py").write_text(DIRECT, encoding="utf-8-sig")
    (tmp_path / ".env").write_text("KEY=1")
    assert read_harness(tmp_path).files == {"harness.py": DIRECT}
    (tmp_path / "logo.png").write_bytes(b"\x89PNG")
    with pytest.raises(InputError, match=r"logo\.png is not UTF-8"):
        read_harness(tmp_path)
