"""Implements the command line of an export's run.py."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

from coevo.exporting.standalone.agent import Agent, Unprepared

# In bf16, the campaign's batching changes the rounding enough to decide a near tie the other way.
_MAY_DIFFER_IN_BF16 = 0.05


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description="Run the exported agent.")
    job = parser.add_mutually_exclusive_group(required=True)
    job.add_argument("request", nargs="?", help="one request to answer")
    job.add_argument("--batch", type=Path, help='JSON Lines of {"prompt": ..., "inputs": {...}}')
    job.add_argument("--verify", action="store_true", help="check the recorded answers again")
    parser.add_argument("--inputs", type=Path, help="a JSON file that holds task.inputs")
    return parser


def _task(place: str, task: Any, needs: list[str]) -> dict[str, Any]:
    """Validate a task and fill in its defaults. `place` says where it is from, for errors."""
    if not isinstance(task, dict) or not isinstance(task.get("prompt"), str):
        raise ValueError(f'{place}: not an object with a "prompt"')
    inputs = task.get("inputs") or {}
    if not isinstance(inputs, dict) or any(name not in inputs for name in needs):
        raise ValueError(
            f"{place}: the inputs must give {', '.join(needs)}, as in sample_inputs.json"
        )
    turns = task.get("later_turns") or []
    if not isinstance(turns, list) or not all(isinstance(turn, str) for turn in turns):
        raise ValueError(f'{place}: "later_turns" must be a list of texts')
    return task | {"inputs": inputs, "later_turns": turns}


def _json(place: str, text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError as error:
        raise ValueError(f"{place}: not valid JSON ({error})") from None


def _tasks(arguments: argparse.Namespace, folder: Path, needs: list[str]) -> list[dict[str, Any]]:
    if arguments.request is not None:
        file = arguments.inputs
        inputs = _json(file, file.read_text(encoding="utf-8-sig")) if file else {}
        return [_task("--inputs", {"prompt": arguments.request, "inputs": inputs}, needs)]
    file = arguments.batch or folder / "recorded.jsonl"
    lines = enumerate(file.read_text(encoding="utf-8-sig").split("\n"), start=1)
    places = {f"{file} line {number}": line for number, line in lines if line.strip()}
    return [_task(place, _json(place, line), needs) for place, line in places.items()]


def _answer(agent: Agent, task: dict[str, Any]) -> str:
    return agent.answer(task["prompt"], task["inputs"], task.get("private"), task["later_turns"])


def _verify(agent: Agent, tasks: list[dict[str, Any]]) -> None:
    same = 0
    for task in tasks:
        answer = _answer(agent, task)
        same += answer == task["answer"]
        if answer != task["answer"]:
            print(f"{task['prompt']!r}\n  recorded {task['answer']!r}\n  now      {answer!r}")
    print(f"{same} of {len(tasks)} answers are as recorded.")
    allowed = int(_MAY_DIFFER_IN_BF16 * len(tasks)) if agent.precision == "bf16" else 0
    if 0 < len(tasks) - same <= allowed:
        print(f"Up to {allowed} may differ, because bf16 rounds differently in a batch.")
    sys.exit(len(tasks) - same > allowed)


def main(folder: Path) -> None:
    parser = _parser()
    arguments = parser.parse_args()
    try:
        agent = Agent(folder)
        tasks = _tasks(arguments, folder, agent.needs)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    if arguments.verify:
        _verify(agent, tasks)
    for task in tasks:
        try:
            answer = _answer(agent, task)
        except Unprepared as error:
            parser.error(str(error))
        row = json.dumps({"prompt": task["prompt"], "answer": answer})
        print(row if arguments.batch else answer, flush=True)
