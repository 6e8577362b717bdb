"""The `llm` proposer: a language model reads the brief, and replies with edits or whole files."""

import contextlib
import math
from collections.abc import Callable
from dataclasses import dataclass

from archive.errors import AttemptFailed, Stopped
from archive.records import Turn
from harness_gen.briefs.fitting import estimated_tokens, write_out
from harness_gen.briefs.quoting import shortened
from harness_gen.proposal import Assignment, Proposal
from harness_gen.proposers.model import PromptTooLong, ProposerModel
from harness_gen.replies.editing import apply_reply
from harness_gen.replies.thinking import without_thoughts

REPLY_FORMAT = """\
Begin with one line that starts with `HYPOTHESIS:` and says what is wrong and how your change mends
it. Then give the changes, in either of two forms. To edit a file:

harness.py
<<<<<<< SEARCH
lines that occur exactly once in the file, copied exactly
=======
the lines to put in their place
>>>>>>> REPLACE

To write a whole file, new or not, put its path on a line of its own, and then all of it in one
fenced code block, with four backticks if it holds three. To remove a file, write `DELETE: path` on
a line of its own."""
_AGAIN = "Nothing was changed, so the files are still as in the brief. "
_REPAIR = "Send your whole reply again, corrected."
_WHOLE_FILES = (
    "Do not use SEARCH and REPLACE this time. After the HYPOTHESIS line, send each file that you "
    "change whole: its path on a line of its own, then all of it in one fenced code block."
)
_SHRINKINGS = 6


@dataclass(frozen=True)
class LlmProposer:
    models: list[ProposerModel]
    repairs: int
    warn: Callable[[str], None]
    writes_code = True
    metered = True

    @property
    def tries(self) -> int:
        return 1 + self.repairs + 1  # the last one asks for whole files

    def propose(self, assignment: Assignment) -> Proposal:
        turn = assignment.dialogue.current
        if turn is None or turn.reply is None:
            turn = self._ask_whoever_answers(assignment)
        return apply_reply(assignment.brief.parent, turn.reply or "", turn.finish_reason)

    def _ask_whoever_answers(self, assignment: Assignment) -> Turn:
        """The models take attempts in turn, and stand in for one that is down."""
        first = assignment.attempt.number % len(self.models)
        *models, last = self.models[first:] + self.models[:first]
        for model in models:
            try:
                return self._ask(model, assignment)
            except Stopped as error:
                if not error.by_a_provider:
                    raise
                self.warn(
                    f"The proposer {model.name} was down or refused its key, so another stood in."
                )
        return self._ask(last, assignment)

    def _ask(self, model: ProposerModel, assignment: Assignment) -> Turn:
        shrinkings = 0
        while True:
            texts = self._texts(model, assignment)
            try:
                return model.ask(assignment.dialogue, texts, assignment.random.randrange(2**31))
            except PromptTooLong as refusal:
                if (shrinkings := shrinkings + 1) > _SHRINKINGS:
                    raise
                model.ask_for_less(str(refusal), estimated_tokens(texts[0]))

    def _texts(self, model: ProposerModel, assignment: Assignment) -> list[str]:
        """A repair shows only the latest reply, so that the prompt does not grow with each."""
        rejected = assignment.dialogue.rejected
        # A brief that an earlier release stored may show the parent's secrets.
        reusable = rejected and not assignment.brief.parent_was_screened
        brief = rejected[-1].sent[0]["content"] if reusable else None
        if brief is None or estimated_tokens(brief) > (model.brief_tokens or math.inf):
            brief = write_out(assignment.brief, REPLY_FORMAT, model.brief_tokens)
        if not rejected:
            return [brief]
        reply = rejected[-1].reply or ""
        with contextlib.suppress(AttemptFailed):
            reply = without_thoughts(reply)
        request = _WHOLE_FILES if len(rejected) > self.repairs else _REPAIR
        problem = shortened(rejected[-1].problem or "", 800)
        complaint = f"That could not be used. {problem}\n\n{_AGAIN}{request}"
        return [brief, shortened(reply.strip(), 3 * model.echo_tokens), complaint]
