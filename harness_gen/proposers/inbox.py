"""Implements the `inbox` proposer, which posts the brief in a folder and waits for an answer."""

import contextlib
import itertools
import logging
import os
import re
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from archive.clock import active_time
from archive.dialogue import Dialogue
from archive.errors import AttemptFailed, InputError
from evaluators.rows import read_text
from harness_gen.assignment import Assignment
from harness_gen.briefs.attachment import ABOUT, attach_train_tasks
from harness_gen.briefs.fitting import write_out
from harness_gen.briefs.quoting import quoted
from harness_gen.checks.secrets import redacted
from harness_gen.files import read_harness, write_harness
from harness_gen.proposal import Proposal
from harness_gen.proposers.screening import refuse_secrets
from harness_gen.replies.blocks import read_blocks
from harness_gen.replies.editing import apply_reply, hypothesis_in
from harness_gen.replies.thinking import without_thoughts
from harness_gen.tools import lookup_service

logger = logging.getLogger(__name__)

_HOW_TO_ANSWER = """\
The folder `harness/` beside this brief holds the harness to change. Edit it in place. When you have
finished, submit your work by writing `reply.md` beside this brief:

    HYPOTHESIS: what is wrong, and how your change fixes it
    AUTHOR: your name, or the model's

If you leave `harness/` as it is, `reply.md` may hold the changes: each file's path on a line of
its own, and then all of the file in a fenced code block."""
_AUTHOR = re.compile(r"^\W*author\W*:[*\s]*(.{1,100})", re.IGNORECASE | re.MULTILINE)
_UNNAMED = "inbox"


def _unused(path: Path) -> Path:
    """Return the path, or a numbered one beside it if something is there already."""
    numbered = (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))
    return next(
        candidate
        for candidate in itertools.chain([path], numbered)
        if not os.path.lexists(candidate)
    )


def _is_ours(folder: Path, dialogue: Dialogue) -> bool:
    """Return whether the folder holds this attempt's brief. Ids recur from run to run."""
    if not dialogue.turns or not (folder / "brief.md").is_file():
        return False
    posted = (folder / "brief.md").read_bytes().decode(errors="replace")
    first = dialogue.turns[0].sent[0]["content"]
    return "".join(first.split()) in "".join(posted.split())  # An editor may change white space.


@dataclass(frozen=True)
class InboxProposer:
    """Lets a person or an agent propose, by editing a copy of the parent in a watched folder."""

    folder: Path
    repairs: int
    context_tokens: int | None
    timeout_s: float | None
    say: Callable[[str], None]
    poll_s: float = 0.5
    writes_code = True
    metered = False

    @property
    def tries(self) -> int:
        return 1 + self.repairs

    def propose(self, assignment: Assignment) -> Proposal:
        folder, dialogue = self.folder / assignment.attempt.id, assignment.dialogue
        try:
            self._post(folder, assignment)
        except OSError as error:
            raise InputError(f"{folder} cannot be written: {error.strerror}.") from error
        with lookup_service.serving(folder, assignment.lookups, dialogue, redacted) as serve:
            self._wait(folder, assignment, serve)
        try:
            reply = read_text(folder / "reply.md")
            shown = redacted(reply)
            author = _AUTHOR.search(shown)
            dialogue.amend(reply=shown, author=author[1].strip() if author else _UNNAMED)
            harness = read_harness(folder / "harness")
        except (InputError, OSError) as error:
            raise AttemptFailed(str(error).replace(f"{folder}/", ""), "invalid") from error
        refuse_secrets(harness)  # before the files are stored
        dialogue.amend(files=harness.files)
        untouched = [
            assignment.brief.parent.files,
            *(exchange.files for exchange in dialogue.rejected),
        ]
        if harness.files in untouched and read_blocks(reply):
            harness = apply_reply(harness, reply).harness
            shown = without_thoughts(shown)
        return Proposal(harness, hypothesis_in(shown))

    def _post(self, folder: Path, assignment: Assignment) -> None:
        """Put the brief in the attempt's folder. A resumed run keeps any work that is in it."""
        dialogue, rejected = assignment.dialogue, assignment.dialogue.rejected
        if os.path.lexists(folder) and not _is_ours(folder, dialogue):
            raise InputError(
                f"{folder} exists, and does not hold this run's brief, so it is left alone. Move "
                "it, or set proposer.folder."
            )
        exchange = dialogue.current
        if exchange is None:
            if rejected:
                logger.info(
                    "Attempt %s: asking in the inbox for repair %d of %d.",
                    assignment.attempt.id,
                    len(rejected),
                    self.repairs,
                )
                text = (
                    f"{dialogue.turns[0].sent[0]['content']}\n# Your last answer could not be used"
                    f"\n\n{quoted(rejected[-1].problem or '')}\n\nYour files are still in "
                    "`harness/`. Correct them, and write `reply.md` again.\n"
                )
                if (folder / "reply.md").exists():
                    (folder / "reply.md").rename(_unused(folder / f"rejected-{len(rejected)}.md"))
            else:
                how = f"{ABOUT}\n\n{lookup_service.about(assignment.lookups)}{_HOW_TO_ANSWER}"
                text = write_out(assignment.brief, how, self.context_tokens)
            exchange = dialogue.ask(_UNNAMED, text)
        brief = exchange.sent[0]["content"].encode()
        if folder.exists():
            if rejected:
                (folder / "brief.md").write_bytes(brief)
            return
        self.folder.mkdir(parents=True, exist_ok=True)
        # Whoever watches the inbox sees the folder only when it is complete.
        with tempfile.TemporaryDirectory(dir=self.folder, prefix=".coevo-") as scratch:
            unready = Path(scratch, folder.name)
            write_harness(assignment.brief.parent, unready / "harness")
            (unready / "brief.md").write_bytes(brief)
            attach_train_tasks(assignment.brief, unready)
            lookup_service.install(unready)
            unready.rename(folder)

    def _close(self, folder: Path) -> None:
        """Move an unanswered folder, with any work in it, away from whoever watches for briefs."""
        expired = self.folder / "expired"
        if os.path.lexists(expired) and not expired.is_dir():
            expired = self.folder / "expired-briefs"
        with contextlib.suppress(OSError):
            expired.mkdir(exist_ok=True)
            folder.rename(_unused(expired / folder.name))

    def _wait(self, folder: Path, assignment: Assignment, serve: Callable[[], None]) -> None:
        """Wait until reply.md is not empty and has stopped growing."""
        started, size_before, reply = active_time(), 0, folder / "reply.md"
        if not reply.exists():
            rejected = assignment.dialogue.rejected
            again = f" again. {rejected[-1].problem}" if rejected else ""
            self.say(f"Waiting for an answer to {folder / 'brief.md'}{again}")
        while True:
            time.sleep(self.poll_s)
            try:
                size = reply.stat().st_size
            except OSError:
                size = 0
            if size and size == size_before:
                return
            size_before = size
            assignment.cancel.check()
            serve()
            if not size and self.timeout_s and active_time() > started + self.timeout_s:
                self._close(folder)
                raise AttemptFailed(f"Nobody answered within {self.timeout_s:g} s.")
