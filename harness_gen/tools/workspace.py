"""Holds the harness that the `agent` proposer is editing, and lets it try that on train tasks."""

from dataclasses import dataclass
from itertools import islice, zip_longest
from random import Random
from typing import Annotated

from pydantic import Field

from archive.episodes import Task
from archive.errors import BudgetSpent
from archive.records import Harness
from harness_gen.briefs.brief import Brief
from harness_gen.briefs.quoting import quoted
from harness_gen.checks.protection import protection_problem
from harness_gen.checks.secrets import secret_problem
from harness_gen.checks.static import static_problem, tree_problem
from harness_gen.replies.replacing import replace_once
from harness_gen.tools.lookups import Lookups, Offset, file_page, trace_row
from harness_gen.tools.toolset import Tool, ToolError

MOST_TRIED = 12  # tasks in one try
TRIES = 4  # in one attempt


@dataclass
class Workspace:
    brief: Brief
    lookups: Lookups
    harness: Harness
    tries_left: int

    @property
    def editing_tools(self) -> list[Tool]:
        return [self.replace_text, self.write_file, self.delete_file]

    @property
    def tools(self) -> list[Tool]:
        return [self.read_file, *self.editing_tools, self.try_edit]

    @property
    def is_changed(self) -> bool:
        return self.harness != self.brief.parent

    def read_file(self, path: str, offset: Offset = 0) -> str:
        """Read a file of the harness that you are editing, as it is now."""
        return file_page(self.harness, path, offset)

    def replace_text(self, path: str, old: str, new: str) -> str:
        """Replace text that occurs exactly once in a file."""
        file_page(self.harness, path, 0)  # This raises if there is no such file.
        if not old.strip():
            raise ToolError("`old` is empty. Give the text to replace, or use write_file.")
        text, old = self.harness.files[path].replace("\r\n", "\n"), old.replace("\r\n", "\n")
        # An argument, unlike a block in a reply, says exactly where its lines begin and end.
        if "\n" in old and text.count(old) == 1:
            return self.write_file(path, text.replace(old, new))
        return self.write_file(path, replace_once(path, text, old, new))

    def write_file(self, path: str, text: str) -> str:
        """Write a whole file, new or not."""
        if "\r\n" in self.harness.files.get(path, ""):  # A file keeps its style of line ending.
            text = text.replace("\r\n", "\n").replace("\n", "\r\n")
        return self._change(self.harness.files | {path: text})

    def delete_file(self, path: str) -> str:
        """Delete a file."""
        file_page(self.harness, path, 0)
        return self._change(
            {name: text for name, text in self.harness.files.items() if name != path}
        )

    def try_edit(
        self,
        transcripts: Annotated[list[str], Field(max_length=MOST_TRIED)] = [],  # noqa: B006
        count: Annotated[int, Field(ge=1, le=MOST_TRIED)] = 6,
        fresh: bool = False,
    ) -> str:
        """Run the harness as it is now on train tasks: those of the given transcripts, or else
        `count` of them, half of which the parent failed. With `fresh`, they are drawn from the
        rest of train. Each is billed, and has a transcript to read. You have four tries."""
        self.require_that_it_runs()
        if self.tries_left <= 0:
            raise ToolError("You have no try left.")
        arena, parent = self.lookups.arena, self.lookups.parent.child
        chosen = self._fresh_tasks(count) if fresh else []
        tasks = [*map(self._task_of, transcripts)] or chosen or self._usual_tasks(count)
        pairing = parent.changed(harness=self.lookups.store.add_harness(self.harness))
        try:
            traces = arena.run_train(pairing, tasks)
        except BudgetSpent as unit:
            raise ToolError(f"There are not enough {unit} left for that.") from None
        self.tries_left -= 1
        before, rows = arena.solved_on_train(parent), []
        for trace in traces:
            was = {True: "solved it", False: "failed it", None: "has not run it"}
            row = (
                trace_row(trace) if trace.episode.score is not None else "An episode had no score."
            )
            rows.append(f"{row}\n  The parent {was[before.get(trace.task.id)]}.")
        solved = sum(trace.solved for trace in traces)
        tokens = sum(trace.episode.tokens for trace in traces) / len(traces)
        heading = f"It solved {solved} of {len(traces)}, with {tokens:,.0f} tokens a task."
        return f"{heading}\n" + quoted("\n".join(rows))

    def require_that_it_runs(self) -> None:
        if problem := static_problem(self.harness):
            raise ToolError(problem)

    def _change(self, files: dict[str, str]) -> str:
        edited, brief = Harness(files=dict(sorted(files.items()))), self.brief
        problem = tree_problem(edited) or protection_problem(brief.parent, edited, brief.protected)
        if problem := problem or secret_problem(edited):
            raise ToolError(f"{problem} Nothing was changed.")
        self.harness = edited
        return f"Done. {static_problem(edited) or ''}".strip()

    def _task_of(self, transcript: str) -> Task:
        trace = self.lookups.arena.train_trace(transcript.strip())
        if trace is None:
            raise ToolError(f"{transcript!r} is no train transcript. See list_transcripts.")
        return trace.task

    def _fresh_tasks(self, count: int) -> list[Task]:
        """Return tasks outside the diagnosis: other ones at each try, and the same on resuming."""
        diagnosed = {trace.task.id for trace in self.brief.diagnosis.traces}
        others = [task for task in self.lookups.arena.all_train() if task.id not in diagnosed]
        random = Random(f"{self.brief.attempt.id} {self.tries_left}")
        return random.sample(others, min(count, len(others)))

    def _usual_tasks(self, count: int) -> list[Task]:
        traces = self.brief.diagnosis.traces
        failed, solved = ([t.task for t in traces if t.solved is kind] for kind in (False, True))
        alternating = (task for pair in zip_longest(failed, solved) for task in pair if task)
        tasks = {task.id: task for task in (*alternating, *self.brief.train[:count])}
        return list(islice(tasks.values(), count))
