"""Chooses among the ideas: by the diagnosis, corrected by how similar attempts turned out."""

from collections.abc import Sequence

from archive.errors import AttemptFailed
from archive.index import Recalled
from harness_gen.briefs.fitting import write_out
from harness_gen.builtin.ideas import FOR_ALL, FOR_ANSWERS, Idea
from harness_gen.builtin.stateful_ideas import own_tools, remember, skills
from harness_gen.checks.protection import protection_problem
from harness_gen.proposal import Assignment, Proposal

_GUESS_WEIGHT = 1.0  # the diagnosis counts for as much as one measurement on the same failures
_BROKEN = -0.1  # what an edit that failed its checks counts as
_JITTER = 0.005


def worth(idea: Idea, recalled: Sequence[Recalled]) -> float:
    total, weight = _GUESS_WEIGHT * idea.expected_gain, _GUESS_WEIGHT
    for memory in recalled:
        attempt, closeness = memory.attempt, max(memory.similarity, 0.0) ** 2
        gain = _BROKEN if attempt.dev_gain is None else attempt.dev_gain
        if attempt.edit == idea.edit:
            total, weight = total + closeness * gain, weight + closeness
        elif attempt.edit and idea.edit == f"remove:{attempt.edit.partition(':')[0]}":
            total, weight = total - closeness * gain, weight + closeness
    return total / weight


class BuiltinProposer:
    tries = 1
    writes_code = False
    metered = False

    def propose(self, assignment: Assignment) -> Proposal:
        brief, random = assignment.brief, assignment.random
        assignment.dialogue.ask("builtin", write_out(brief, ""))  # for whoever inspects the run
        suited = (skills, own_tools) if brief.scores_state else FOR_ANSWERS
        ideas = [idea for source in (*FOR_ALL, *suited, remember) for idea in source(brief)]
        ideas.sort(key=lambda idea: -worth(idea, brief.recalled) - random.gauss(0, _JITTER))
        for idea in ideas:
            harness = idea.apply()
            allowed = not protection_problem(brief.parent, harness, brief.protected)
            if allowed and harness.id not in brief.tried:
                assignment.dialogue.amend(reply=idea.hypothesis)
                return Proposal(harness, idea.hypothesis, idea.edit)
        raise AttemptFailed(
            "The builtin proposer has tried every edit that it has for this parent.", "exhausted"
        )
