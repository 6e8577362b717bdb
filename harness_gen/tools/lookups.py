"""Answers a proposer's questions about the archive. Nothing here changes it, or costs an episode.

Tasks and episodes come only from the arena's train side. Of dev, there are only counts and means.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from archive.index import DesignIndex, Recalled
from archive.records import Attempt, Harness
from archive.search_lock import SearchLock
from archive.secrets import without_keys
from archive.store import Store, ancestry, by_id
from evaluators.arena import Arena, Trace
from harness_gen.briefs import evidence
from harness_gen.briefs.brief import Flips
from harness_gen.briefs.evidence import one_line
from harness_gen.briefs.quoting import quoted
from harness_gen.briefs.transcripts import Transcriber
from harness_gen.checks.secrets import without_values
from harness_gen.tools.toolset import LONGEST_RESULT, Tool, ToolError, Toolset

Offset = Annotated[int, Field(ge=0)]
_PAGE = 20  # rows
_RECALLED, _GRID_ROWS, _GRID_COLUMNS = 8, 15, 8
_ATTEMPTS_SEARCHED, _EPISODES_READ = 20, 500  # the latest, and for each of them
_FILE_PAGE = LONGEST_RESULT - 1000  # characters


def _page(rows: Sequence[str], offset: int, what: str) -> str:
    shown = rows[offset : offset + _PAGE]
    if not shown:
        return f"There are {len(rows)} such {what}."
    heading = f"{what.capitalize()} {offset + 1} to {offset + len(shown)} of {len(rows)}:"
    return f"{heading}\n" + quoted("\n".join(shown))


def trace_row(trace: Trace) -> str:
    task, episode = trace.task, trace.episode
    returned = episode.answer if episode.outcome == "answered" else episode.feedback
    return (
        f"{episode.id} scored {episode.score:g}\n"
        f"  prompt:   {one_line(task.text, 240)}\n"
        f"  returned: {one_line(returned, 160)}\n"
        f"  expected: {one_line(task.answer or episode.feedback, 160)}"
    )


def file_page(harness: Harness, path: str, offset: int) -> str:
    if path not in harness.files:
        raise ToolError(f"There is no such file. The files are: {', '.join(harness.files)}.")
    text, end = harness.files[path], offset + _FILE_PAGE
    more = f"\nThere is more. Read on with offset={end}." if end < len(text) else ""
    return quoted(text[offset:end]) + more


@dataclass(frozen=True)
class Lookups:
    store: Store
    arena: Arena
    index: DesignIndex
    flips: Callable[[str], Flips | None]
    parent: Attempt
    lock: SearchLock
    # These three keep out the secrets that an older run may hold (see proposers/screening.py).
    shareable: Callable[[Harness], Harness] = lambda harness: harness
    with_a_safe_diff: Callable[[Recalled], Recalled] = lambda design: design
    withheld: frozenset[str] = frozenset()

    def toolset(self, more: Sequence[Tool] = ()) -> Toolset:
        own: list[Tool] = [
            self.search_archive,
            self.list_attempts,
            self.show_lineage,
            self.show_diff,
        ]
        own += [self.show_grid, self.read_archived_file, self.list_transcripts]
        own += [self.search_transcripts, self.read_transcript, self.search_train_tasks]
        return Toolset([*own, *more], self.lock, self._screened)

    def search_archive(self, query: str) -> str:
        """Find past attempts by meaning: by what they did, or by the failures they aimed at."""
        found = self.index.search(query, _RECALLED)
        return self._rows(one.attempt for one in found) or "No attempt has finished yet."

    def list_attempts(self, order: Literal["best", "latest"] = "best", offset: Offset = 0) -> str:
        """List the attempts so far, with their results."""
        attempts = self.store.attempts.all()[::-1]
        if order == "best":
            attempts.sort(key=lambda attempt: (attempt.dev_score is None, -attempt.credited_score))
        shown = self._rows(attempts[offset : offset + _PAGE])
        return f"There are {len(attempts)} attempts.\n{shown}"

    def show_lineage(self, attempt: str = "") -> str:
        """Show an attempt's ancestors and children. The default is the parent."""
        own, attempts = self.attempt(attempt), self.store.attempts.all()
        ancestors = self._rows(ancestry(by_id(attempts), own)[-_PAGE:])
        children = self._rows([one for one in attempts if own.id in one.parents][-_PAGE:])
        return f"Its ancestors and itself:\n{ancestors}\n\nIts children:\n{children or 'none'}"

    def show_diff(self, attempt: str) -> str:
        """Show what an attempt changed in its parent's harness."""
        key = attempt if self.store.inherited_designs.get(attempt) else self.attempt(attempt).id
        design = self.with_a_safe_diff(self.index.recalled(key, 0.0))
        diff = quoted(design.diff, None, "diff") if design.diff else "It has no diff to show."
        return f"{self._rows([design.attempt])}\n{diff}"

    def show_grid(self) -> str:
        """Show held-out scores in a table of the best harnesses by the best checkpoints."""
        scored = [one for one in self.store.attempts.all() if one.dev_score is not None]
        scored.sort(key=lambda attempt: -attempt.credited_score)
        rows = list(dict.fromkeys(one.child.harness for one in scored))[:_GRID_ROWS]
        columns = list(dict.fromkeys(one.child.checkpoint for one in scored))[:_GRID_COLUMNS]
        cells = {
            (a.child.harness, a.child.checkpoint): f"{evidence.score(a)} ({a.id})" for a in scored
        }
        lines = [["harness", *columns], ["---"] * (len(columns) + 1)]
        lines += [[row, *(cells.get((row, column), "") for column in columns)] for row in rows]
        table = "\n".join(f"| {' | '.join(line)} |" for line in lines)
        origins = "\n".join(f"- {key}: {self.store.checkpoints[key].origin}" for key in columns)
        return f"Each cell has a score and its attempt.\n\n{table}\n\nThe checkpoints:\n{origins}"

    def read_archived_file(self, attempt: str, path: str = "harness.py", offset: Offset = 0) -> str:
        """Read a file of an attempt's harness. The offset is in characters."""
        harness = self.store.harnesses[self.with_a_child(attempt).child.harness]
        return file_page(self.shareable(harness), path, offset)

    def list_transcripts(
        self,
        attempt: str = "",
        only: Literal["failed", "solved", "all"] = "failed",
        offset: Offset = 0,
    ) -> str:
        """List an attempt's stored train episodes. The default is the parent."""
        traces = self._traces(self.with_a_child(attempt))
        wanted = [one for one in traces if only == "all" or one.solved == (only == "solved")]
        return _page([*map(trace_row, wanted)], offset, "transcripts")

    def search_transcripts(self, text: str, attempt: str = "", offset: Offset = 0) -> str:
        """Find the train episodes that hold this text anywhere, ignoring case. Without an attempt,
        the latest attempts are all searched."""
        latest = [one for one in self.store.attempts.all() if one.dev_n][-_ATTEMPTS_SEARCHED:]
        attempts = [self.with_a_child(attempt)] if attempt else [self.parent, *latest[::-1]]
        rows = [
            f"attempt {one.id}, transcript {trace_row(trace)}"
            for one in by_id(attempts).values()
            for trace in self._traces(one)
            if text.casefold() in self._screened(self._written(trace)).casefold()
        ]
        return _page(rows, offset, "transcripts")

    def read_transcript(self, transcript: str) -> str:
        """Read a train episode in full: each model and tool call, and the scorer's feedback."""
        trace = self.arena.train_trace(transcript.strip())
        if trace is None or trace.episode.score is None:
            raise ToolError("There is no such train transcript. Give an id from list_transcripts.")
        return self._written(trace)

    def search_train_tasks(self, text: str = "", offset: Offset = 0) -> str:
        """List the train tasks whose request, answer or subset holds this text, ignoring case."""
        rows = [
            f"{one_line(task.text, 400)}\n  -> {one_line(task.answer, 300)}"
            for task in self.arena.all_train()
            if text.casefold() in f"{task.text}\n{task.answer}\n{task.subset or ''}".casefold()
        ]
        return _page(rows, offset, "tasks")

    def attempt(self, key: str) -> Attempt:
        found = self.store.attempts.get(key.strip() or self.parent.id)
        if found is None:
            raise ToolError("There is no such attempt in this run. Give an id from list_attempts.")
        return found

    def with_a_child(self, key: str) -> Attempt:
        found = self.attempt(key)
        if found.pairing is None:
            raise ToolError(f"Attempt {found.id} has made no harness.")
        return found

    def _screened(self, text: str) -> str:
        return without_values(without_keys(text), self.withheld)

    def _traces(self, attempt: Attempt) -> list[Trace]:
        traces = self.arena.stored_on_train(attempt.child, _EPISODES_READ)
        scored = (trace for trace in traces if trace.episode.score is not None)
        return sorted(scored, key=lambda trace: trace.task.prompt)

    def _written(self, trace: Trace) -> str:
        return Transcriber(longest=6000, most_steps=40).write(trace.episode.id, trace)

    def _rows(self, attempts: Iterable[Attempt]) -> str:
        return "\n".join(map(self._row, attempts))

    def _row(self, attempt: Attempt) -> str:
        origin = f"{attempt.operator} of {' and '.join(attempt.parents)}".removesuffix(" of ")
        row = f"- {attempt.id} ({origin}) {one_line(attempt.hypothesis, 300)}"
        if attempt.outcome == "unfinished":
            return f"{row}\n  It is still in flight."
        if attempt.parents:
            row += f"\n  Result: {evidence.result(attempt, self.flips(attempt.id))}"
        elif attempt.dev_score is not None:
            row += f"\n  It scores {evidence.score(attempt)} on held-out tasks."
        return row
