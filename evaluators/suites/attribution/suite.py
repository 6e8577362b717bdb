"""Defines the failure attribution suite's tasks and metrics."""

import re
from pathlib import Path

from archive.episodes import Metrics, Task
from archive.errors import InputError
from evaluators.settings import SuiteSettings
from evaluators.suite import Grade, Suite, Toolbox, sources
from evaluators.suites.attribution import tools
from evaluators.suites.attribution.answers import answer_text, blamed, official_hits, speaker
from evaluators.suites.attribution.formats import LabelledTrace, read_traces
from evaluators.suites.attribution.generator import generate
from evaluators.suites.left_out import LeftOut

_SAMPLE_TRACES = 160


class AttributionSettings(SuiteSettings):
    show_right_answer: bool = False


class Attribution(Suite):
    settings_type = AttributionSettings
    version = "attribution/1"
    templates = ("all_at_once", "step_by_step", "binary_search")
    needs_inputs = True
    max_calls = 200  # one for each step of the longest published traces
    instruction = (
        "A team of agents worked on a question and failed. Find the first mistake that led to the "
        "failure. Give the agent that made it and the number of its step, as in the trace, in this "
        "form:\nAgent Name: NAME\nStep Number: NUMBER"
    )
    scoring = (
        "An answer scores a half for naming exactly the right agent, and a half for the right "
        "step. Naming several counts as naming none."
    )

    def __init__(self, settings: AttributionSettings) -> None:
        self._shows_right_answer, self._left_out = settings.show_right_answer, LeftOut("Traces")
        self._encoding = settings.encoding

    @staticmethod
    def write_sample(folder: Path) -> dict[str, str]:
        generate(folder / "data" / "generated", _SAMPLE_TRACES, 0)
        return {"data": "data"}

    def read(self, path: Path) -> list[Task]:
        if not (traces := list(read_traces(path, self._encoding))):
            raise InputError(f"{path} holds no traces. Name a folder of Who&When or TraceElephant.")
        return [task for trace in traces if (task := self._task(trace))]

    def notes(self) -> list[str]:
        return self._left_out.notes()

    def _task(self, trace: LabelledTrace) -> Task | None:
        number = re.fullmatch(r"(?:step\s*)?([0-9]{1,9})(?:\.0)?", trace.step, re.IGNORECASE)
        step, agent = int(number[1]) if number else -1, speaker(trace.agent)
        if not agent or all(record["step"] != step for record in trace.steps):
            self._left_out.add("their label names no agent, or no step that they have", trace.name)
            return None
        shown = {"right_answer": trace.right_answer} if self._shows_right_answer else {}
        return Task(
            prompt=trace.question,
            inputs=shown | {"steps": trace.steps},
            answer=answer_text(agent, step),
            group=trace.group,
            subset=trace.subset,
            private={"agent": agent, "step": step},
        )

    def score(self, task: Task, answer: str, tools: Toolbox) -> Grade:
        right_agent, right_step = task.private["agent"], task.private["step"]
        agent, step = blamed(answer)
        hits = (agent or "").casefold() == right_agent.casefold(), step == right_step
        official = official_hits(answer, right_agent, right_step)
        return Grade(
            score=sum(hits) / 2,
            feedback="" if all(hits) else f"Expected: {task.answer}",
            malformed=agent is None or step is None,
            read_as=answer_text(agent, step) if agent and step is not None else None,
            metrics={
                "agent_accuracy": (hits[0], 1),
                "agent_accuracy_official": (official[0], 1),
                "step_accuracy": (hits[1], 1),
                "step_accuracy_official": (official[1], 1),
            },
        )

    def unanswered(self, task: Task) -> Metrics:
        return self.score(task, "", Toolbox()).metrics

    def tools(self, task: Task) -> Toolbox:
        return Toolbox(tools.SCHEMAS, tools.functions(task))

    def tool_files(self) -> dict[str, str]:
        return sources(__package__, "tools")
