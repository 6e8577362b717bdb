from dataclasses import replace
from random import Random
from unittest.mock import Mock

import pytest

from archive.concurrency import CancelToken
from archive.index import Recalled
from archive.records import Attempt
from harness_gen.assignment import Assignment
from harness_gen.briefs.brief import Mate
from harness_gen.briefs.fitting import write_out
from harness_gen.builtin.proposer import BuiltinProposer

WARNING = "gives nearly one answer to everything, and gets no credit for that answer"


@pytest.fixture
def brief(briefed):
    return briefed(lambda _: "team_0")[1]


def past(edit, gain, share):
    figures = {"dev_gain": gain, "dev_score": 0.7, "dev_n": 48, "one_answer_share": share}
    attempt = Attempt(id=f"past-{edit}", number=1, operator="mutate", edit=edit, **figures)
    return Recalled(attempt, f"+{edit}()", 1.0)


def edit_proposed(brief, *recalled):
    brief = replace(brief, recalled=list(recalled))
    assignment = Assignment(brief.attempt, brief, Mock(), Random(0), CancelToken())
    return BuiltinProposer().propose(assignment).edit


def test_a_brief_says_which_past_attempts_give_one_answer(brief):
    recalled = [past("collapsed", 0.3, 0.9), past("honest", 0.2, 0.0)]
    lines = write_out(replace(brief, recalled=recalled), "").splitlines()
    (warned,) = [number for number, line in enumerate(lines) if WARNING in line]
    assert lines[warned - 1].startswith("- past-collapsed")


def test_a_brief_says_that_a_parent_gives_one_answer(brief):
    collapsed = brief.attempt.changed(dev_score=0.7, one_answer_share=0.9)
    assert WARNING not in write_out(brief, "")
    assert WARNING in write_out(replace(brief, attempt=collapsed), "")
    assert WARNING in write_out(replace(brief, mate=Mate(collapsed, brief.parent, [])), "")


def test_a_gain_from_giving_one_answer_does_not_favour_its_edit(brief):
    assert edit_proposed(brief, past("vote", 0.9, 0.0)) == "vote"
    assert edit_proposed(brief, past("vote", 0.9, 0.8)) == edit_proposed(brief) != "vote"


def test_a_loss_from_giving_one_answer_still_counts_against_its_edit(brief):
    usual = edit_proposed(brief)
    assert edit_proposed(brief, past(usual, -0.3, 0.8)) != usual
