"""Implements the `llm` proposer: a model reads the brief, and replies with edits or whole files."""

import contextlib
import logging
import math
from collections.abc import Callable
from dataclasses import dataclass

from archive.errors import AttemptFailed
from archive.records import Turn
from harness_gen.assignment import Assignment
from harness_gen.briefs.fitting import estimated_tokens, write_out
from harness_gen.briefs.quoting import shortened
from harness_gen.proposal import Proposal
from harness_gen.proposers.model import MOST_SHRINKS, PromptTooLong, ProposerModel, with_any_model
from harness_gen.replies.editing import apply_reply
from harness_gen.replies.thinking import without_thoughts

logger = logging.getLogger(__name__)

REPLY_FORMAT = """\
Begin with one line that starts with `HYPOTHESIS:` and says what is wrong and how your change fixes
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


@dataclass(frozen=True)
class LlmProposer:
    """Asks one of the proposer models for a change, and for repairs if its reply cannot be used."""

    models: list[ProposerModel]
    repairs: int
    warn: Callable[[str], None]
    writes_code = True
    metered = True

    @property
    def tries(self) -> int:
        return 1 + self.repairs + 1  # The last try asks for whole files.

    def propose(self, assignment: Assignment) -> Proposal:
        exchange = assignment.dialogue.current
        if exchange is None or exchange.reply is None:
            if rejected := assignment.dialogue.rejected:
                logger.info(
                    "Attempt %s: the last reply could not be used; asking for repair %d of %d.",
                    assignment.attempt.id,
                    len(rejected),
                    self.tries - 1,
                )
            exchange = with_any_model(
                self.models,
                assignment.attempt,
                self.warn,
                lambda model: self._ask(model, assignment),
            )
        return apply_reply(assignment.brief.parent, exchange.reply or "", exchange.finish_reason)

    def _ask(self, model: ProposerModel, assignment: Assignment) -> Turn:
        shrinks = 0
        while True:
            texts = self._texts(model, assignment)
            try:
                return model.ask(assignment.dialogue, texts, assignment.random.randrange(2**31))
            except PromptTooLong as refusal:
                shrinks += 1
                if shrinks > MOST_SHRINKS:
                    raise
                logger.info(
                    "The request was too long for the proposer %s; shrinking it.", model.name
                )
                model.ask_for_less(str(refusal), estimated_tokens(texts[0]))

    def _texts(self, model: ProposerModel, assignment: Assignment) -> list[str]:
        """Return the messages to send. A repair shows only the latest reply, to keep them short."""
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
