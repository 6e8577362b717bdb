"""Chooses a builtin edit from the diagnosis, corrected by the results of similar attempts."""

from collections.abc import Callable, Iterator, Sequence

from archive.errors import AttemptFailed
from archive.index import Recalled
from evaluators.scoring.calls import offers_functions
from harness_gen.assignment import Assignment
from harness_gen.briefs.brief import Brief
from harness_gen.briefs.fitting import write_out
from harness_gen.builtin.call_ideas import FOR_CALLS
from harness_gen.builtin.ideas import FOR_ALL, FOR_ANSWERS, Idea
from harness_gen.builtin.stateful_ideas import own_tools, remember, skills
from harness_gen.checks.protection import protection_problem
from harness_gen.proposal import Proposal

_GUESS_WEIGHT = 1.0  # the diagnosis counts for as much as one measurement on the same failures
_BROKEN = -0.1  # the gain assumed for an edit that failed its checks
_JITTER = 0.005


def worth(idea: Idea, recalled: Sequence[Recalled]) -> float:
    """Estimate an idea's gain: its guess, averaged with the gains measured on similar failures."""
    total, weight = _GUESS_WEIGHT * idea.expected_gain, _GUESS_WEIGHT
    for memory in recalled:
        attempt, closeness = memory.attempt, max(memory.similarity, 0.0) ** 2
        gain = _BROKEN if attempt.dev_gain is None else attempt.dev_gain
        if attempt.one_answer_share > 0:
            gain = min(gain, 0.0)  # Giving nearly one answer to everything is no improvement.
        if attempt.edit == idea.edit:
            total, weight = total + closeness * gain, weight + closeness
        elif attempt.edit and idea.edit == f"remove:{attempt.edit.partition(':')[0]}":
            total, weight = total - closeness * gain, weight + closeness
    return total / weight


def _sources_of_ideas(brief: Brief) -> Sequence[Callable[[Brief], Iterator[Idea]]]:
    if brief.scores_state:
        return (*FOR_ALL, skills, own_tools, remember)
    if any(map(offers_functions, brief.train)):
        return FOR_CALLS
    return (*FOR_ALL, *FOR_ANSWERS, remember)


class BuiltinProposer:
    """Proposes the most promising builtin edit that gives a new harness."""

    tries = 1
    writes_code = False
    metered = False

    def propose(self, assignment: Assignment) -> Proposal:
        brief, random = assignment.brief, assignment.random
        # The brief is stored only so that users can inspect it.
        assignment.dialogue.ask("builtin", write_out(brief, ""))
        ideas = [idea for source in _sources_of_ideas(brief) for idea in source(brief)]
        ideas.sort(key=lambda idea: -worth(idea, brief.recalled) - random.gauss(0, _JITTER))
        promising = [idea for idea in ideas if worth(idea, brief.recalled) >= brief.least_gain]
        for idea in promising:
            harness = idea.apply()
            allowed = not protection_problem(brief.parent, harness, brief.protected)
            if allowed and harness.id not in brief.tried:
                assignment.dialogue.amend(reply=idea.hypothesis)
                return Proposal(harness, idea.hypothesis, idea.edit)
        if len(promising) < len(ideas):
            raise AttemptFailed("No builtin edit promises as much as more training.", "held_back")
        raise AttemptFailed(
            "The builtin proposer has tried every edit that it has for this parent.", "exhausted"
        )
