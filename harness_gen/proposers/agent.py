"""Implements the `agent` proposer: a model with tools, in a LangGraph loop.

The model thinks and acts in turn, until it submits an edit or chooses another step. Each reply and
each tool's result is stored as it comes, so a resumed run goes on from the very next one.
"""

import logging
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypedDict

from langgraph.graph import END, START, StateGraph

from archive.call_cache import caching_calls
from archive.episodes import ModelCall
from archive.errors import AttemptFailed
from archive.finish_reasons import how_cut_off, is_cut_off
from archive.records import Harness, Turn
from harness_gen.assignment import Assignment
from harness_gen.briefs.fitting import estimated_tokens, write_out
from harness_gen.briefs.quoting import quoted, shortened
from harness_gen.proposal import Proposal
from harness_gen.proposers.conversation import BY_TEXT, conversation, step_of
from harness_gen.proposers.model import (
    MOST_SHRINKS,
    PromptTooLong,
    ProposerModel,
    ToolsRefused,
    with_any_model,
)
from harness_gen.replies.editing import NO_HYPOTHESIS, stated_hypothesis
from harness_gen.tools.decisions import Decisions
from harness_gen.tools.workspace import TRIES, Workspace

logger = logging.getLogger(__name__)

_BRIEF_TOKENS = 8_000  # It is sent again at every step, and the rest can be looked up.
_STEPS_FOR_A_REPAIR = 4
_WARN_AT = 3  # steps left
_GROUPS_LISTED = 100
_AFTER_A_FAILED_EDIT = "Error: not run, because an edit before it failed."
_HOW_TO_ANSWER = """\
Work with your tools. You can look into the archive and the train transcripts, edit the harness, and
try your edit on a few train tasks. Finish by calling {finishing}. You have {steps} steps, and may
call several tools in each. Every step and every try is paid for from the search's budget."""


class _State(TypedDict):
    steps_left: int


@dataclass(frozen=True)
class AgentProposer:
    models: list[ProposerModel]
    repairs: int
    max_steps: int
    warn: Callable[[str], None]
    discard_cached_calls: Callable[[str], None]
    writes_code = True
    metered = True

    @property
    def tries(self) -> int:
        return 1 + self.repairs

    def propose(self, assignment: Assignment) -> Proposal:
        return _Session(self, assignment).run()


class _Session:
    """Runs one try at an assignment. A repair carries on from the earlier tries' conversation."""

    def __init__(self, proposer: AgentProposer, assignment: Assignment) -> None:
        assert assignment.lookups is not None
        self._proposer, self._assignment = proposer, assignment
        self._dialogue, turns = assignment.dialogue, assignment.dialogue.turns
        files = next((one.files for one in reversed(turns) if one.files), None)
        harness = Harness(files=files) if files else assignment.brief.parent
        calls = [call for turn in turns for step in turn.steps for call in step.calls]
        tried = sum(call.name == "try_edit" and _succeeded(call.result) for call in calls)
        self._workspace = Workspace(assignment.brief, assignment.lookups, harness, TRIES - tried)
        self._decisions = Decisions(self._workspace, assignment.moves)
        self._tools = assignment.lookups.toolset([*self._workspace.tools, *self._decisions.tools])

    def run(self) -> Proposal:
        graph = StateGraph(_State)
        graph.add_node("think", self._think)
        graph.add_node("act", self._act)
        for node in (START, "think", "act"):
            graph.add_conditional_edges(node, self._next, ["think", "act", END])
        allowed = _STEPS_FOR_A_REPAIR if self._dialogue.rejected else self._proposer.max_steps
        taken = len(turn.steps) if (turn := self._dialogue.current) else 0
        graph.compile().invoke({"steps_left": allowed - taken}, {"recursion_limit": sys.maxsize})
        return self._proposal()

    def _next(self, state: _State) -> str:
        turn = self._dialogue.current
        if turn and turn.reply is not None:
            return END
        if turn and turn.steps and any(call.result is None for call in turn.steps[-1].calls):
            return "act"
        return "think" if state["steps_left"] > 0 else END

    def _think(self, state: _State) -> _State:
        """Ask the model for its next step, and store that."""
        assignment, proposer = self._assignment, self._proposer
        assignment.cancel.check()
        with caching_calls(assignment.attempt.id):  # A kill may come just after the reply.
            author, reply = with_any_model(
                proposer.models, assignment.attempt, proposer.warn, self._ask
            )
        turn = self._turn()
        step = step_of(reply, sum(len(one.steps) for one in self._dialogue.turns), author)
        is_cut = is_cut_off(reply.finish_reason)
        if is_cut:  # Its arguments may be incomplete, even if they parse.
            error = f"Error: your reply was cut off {how_cut_off(reply.finish_reason)}. Write less."
            step = step.changed(calls=[call.changed(result=error) for call in step.calls])
        self._dialogue.amend(
            steps=[*turn.steps, step],
            tokens=turn.tokens + reply.prompt_tokens + reply.completion_tokens,
            usd=turn.usd + reply.usd,
            finish_reason=reply.finish_reason if is_cut else "stop",
        )
        proposer.discard_cached_calls(assignment.attempt.id)
        # A model that answers twice without calling a tool has nothing more to do.
        is_idle = bool(turn.steps) and not turn.steps[-1].calls and not step.calls
        return {"steps_left": 0 if is_idle else state["steps_left"] - 1}

    def _act(self, state: _State) -> None:
        """Run the first call that has no result yet. Its effects are stored with that result."""
        *earlier, step = self._turn().steps
        calls = list(step.calls)
        position = next(at for at, call in enumerate(calls) if call.result is None)
        result = self._tools.call(calls[position].name, calls[position].arguments)
        decisions, is_last = self._decisions, position == len(calls) - 1
        if is_last and 0 < state["steps_left"] <= _WARN_AT and decisions.hypothesis is None:
            result += f"\n\nSteps left: {state['steps_left']}. Finish before they run out."
        calls[position] = calls[position].changed(result=result)
        if decisions.hypothesis is not None:
            calls = [call.changed(result=call.result or "Not run.") for call in calls]
        edits = [tool.__name__ for tool in self._workspace.editing_tools]
        if calls[position].name in edits and not _succeeded(result):
            # The later calls would try, or submit, half of what the model meant.
            calls = [call.changed(result=call.result or _AFTER_A_FAILED_EDIT) for call in calls]
        self._dialogue.amend(
            steps=[*earlier, step.changed(calls=calls)],
            files=self._workspace.harness.files,
            reply=decisions.hypothesis,
            move=decisions.move,
        )

    def _proposal(self) -> Proposal:
        """Return what it decided. An edit that it did not submit is scored all the same."""
        turn = self._turn()
        if turn.reply is not None:
            return Proposal(self._workspace.harness, turn.reply, move=turn.move)
        last_words = turn.steps[-1].text if turn.steps else ""
        if self._workspace.is_changed:
            hypothesis = stated_hypothesis(last_words) or NO_HYPOTHESIS
            self._dialogue.amend(reply=hypothesis)
            return Proposal(self._workspace.harness, hypothesis)
        self._dialogue.amend(reply=last_words)
        if is_cut_off(turn.finish_reason):
            raise AttemptFailed(
                f"The reply was cut off {how_cut_off(turn.finish_reason)}.", "cut_off"
            )
        raise AttemptFailed(f"It made no edit in {len(turn.steps)} steps.", "no_change")

    def _turn(self) -> Turn:
        turn = self._dialogue.current
        assert turn is not None
        return turn

    def _ask(self, model: ProposerModel) -> tuple[str, ModelCall]:
        """Return the model's name and its reply.

        It is asked again with less text, or without the `tools` field, if it refuses either.
        """
        steps = [step for turn in self._dialogue.turns for step in turn.steps]
        seed = self._assignment.attempt.number
        for shrinks in range(MOST_SHRINKS + 1):
            messages = self._messages(model, anew=bool(shrinks))
            schemas = self._tools.schemas if model.calls_tools else None
            try:
                return model.name, model.complete(messages, seed, schemas, steps)
            except ToolsRefused:
                logger.info("The proposer %s takes no tools, so it calls them in text.", model.name)
                model.calls_tools = False
            except PromptTooLong as refusal:
                if shrinks == MOST_SHRINKS:
                    raise
                model.ask_for_less(str(refusal), estimated_tokens(str(messages)))
        raise AttemptFailed(f"The proposer {model.name} refuses every request.")

    def _messages(self, model: ProposerModel, anew: bool) -> list[dict[str, Any]]:
        """A stored brief is used again, since its reply may be in the cache."""
        dialogue, turn = self._dialogue, self._dialogue.current
        if turn is None or (not turn.steps and (anew or turn.author != model.name)):
            dialogue.ask(model.name, self._request(model))
        messages = conversation(dialogue.turns, not model.calls_tools, model.brief_tokens)
        if model.calls_tools:
            return messages
        return [{"role": "system", "content": BY_TEXT + self._tools.summary}, *messages]

    def _request(self, model: ProposerModel) -> str:
        if rejected := self._dialogue.rejected:
            return (
                f"That could not be used:\n{quoted(shortened(rejected[-1].problem or '', 1500))}\n"
                f"Your edits are still there. Correct them, in at most {_STEPS_FOR_A_REPAIR} steps."
            )
        finishing = " or ".join(f"`{tool.__name__}`" for tool in self._decisions.tools)
        text = _HOW_TO_ANSWER.format(finishing=finishing, steps=self._proposer.max_steps)
        text += f" The harness above is that of attempt {self._assignment.brief.attempt.id}."
        if (moves := self._assignment.moves) and "sft" in moves.allowed:
            groups = list(moves.task_groups().items())[:_GROUPS_LISTED]
            sizes = ", ".join(f"{name} ({size})" for name, size in groups)
            text += f"\n\nA mix for `train` may name these groups of tasks:\n{quoted(sizes)}"
        room = model.brief_tokens and model.brief_tokens * 2 // 3  # The rest is for the steps.
        return write_out(self._assignment.brief, text, room, _BRIEF_TOKENS)


def _succeeded(result: str | None) -> bool:
    return result is not None and not result.startswith("Error")
