"""Implements the command line of an export's run.py."""

import argparse
import contextlib
import json
import sys
from pathlib import Path
from typing import Any

from archive.episodes import Task
from coevo.exporting.standalone.agent import AgentFailed
from coevo.exporting.standalone.http_server import http_server
from coevo.exporting.standalone.recorded import RECORDED, rows_in_run
from coevo.exporting.standalone.service import Service
from model_ops.process.startup import collect_garbage_less_often

# In bf16, the campaign's batching changes the rounding enough to decide a near tie the other way.
_MAY_DIFFER_IN_BF16 = 0.05


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description="Run the exported agent.")
    job = parser.add_mutually_exclusive_group(required=True)
    job.add_argument("request", nargs="?", help="one request to answer")
    job.add_argument("--batch", type=Path, help='JSON Lines of {"prompt": ..., "inputs": {...}}')
    job.add_argument("--verify", action="store_true", help="check the recorded answers again")
    job.add_argument("--serve", action="store_true", help="serve OpenAI's chat API on loopback")
    parser.add_argument("--inputs", type=Path, help="a JSON file that holds task.inputs")
    parser.add_argument("--run", type=Path, help="for --verify: the run's folder, if it has moved")
    parser.add_argument("--port", type=int, default=8000, help="for --serve; 0 picks a free one")
    return parser


def _json(place: str, text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError as error:
        raise ValueError(f"{place}: not valid JSON ({error})") from None


def _rows(file: Path) -> dict[str, Any]:
    """Return each row of a JSON Lines file, under the words that say where it is."""
    lines = enumerate(file.read_text(encoding="utf-8-sig").split("\n"), start=1)
    places = {f"{file} line {number}": line for number, line in lines if line.strip()}
    return {place: _json(place, line) for place, line in places.items()}


def _result(service: Service, task: Task) -> dict[str, str | None]:
    try:
        return {"answer": service.answer(task).text}
    except AgentFailed as error:
        return {"answer": None, "error": str(error)}


def _answer_one(service: Service, request: str, inputs_file: Path | None) -> int:
    inputs = {}
    if inputs_file:
        inputs = _json(str(inputs_file), inputs_file.read_text(encoding="utf-8-sig"))
    result = _result(service, service.read_task("--inputs", {"prompt": request, "inputs": inputs}))
    if "error" in result:
        print(result["error"], file=sys.stderr)
        return 1
    print(result["answer"])
    return 0


def _answer_batch(service: Service, file: Path) -> int:
    tasks, failed = [service.read_task(*row) for row in _rows(file).items()], False
    for task in tasks:
        result = _result(service, task)
        failed |= "error" in result
        print(json.dumps({"prompt": task.prompt} | result), flush=True)
    return int(failed)


def _recorded(service: Service, folder: Path, run: Path | None) -> dict[str, Any]:
    if (folder / RECORDED).exists():
        return _rows(folder / RECORDED)
    return rows_in_run(run or folder / service.settings["run"], service.settings["episodes"])


def _verify(service: Service, rows: dict[str, Any]) -> int:
    if not rows:
        raise ValueError("the agent has no recorded answers that an export can repeat")
    different = 0
    for place, row in rows.items():
        result = _result(service, service.read_task(place, row))
        expected = row["answer"]
        for name, value in service.variables.items():  # A run stores only their names.
            expected = expected.replace(f"<{name}>", value.strip())
        if result["answer"] not in (expected, row["answer"]):
            different += 1
            now = result.get("error") or repr(result["answer"])
            print(f"{row['prompt']!r}\n  recorded {row['answer']!r}\n  now      {now}")
    print(f"{len(rows) - different} of {len(rows)} answers are as recorded.")
    allowed = int(_MAY_DIFFER_IN_BF16 * len(rows)) if service.precision == "bf16" else 0
    if 0 < different <= allowed:
        print(f"Up to {allowed} may differ, because bf16 rounds differently in a batch.")
    return int(different > allowed)


def _serve(service: Service, port: int) -> int:
    try:
        server = http_server(service, port)
    except (OSError, OverflowError) as error:
        raise ValueError(f"port {port} cannot be used ({error}). Give another --port") from None
    with server, contextlib.suppress(KeyboardInterrupt):
        print(f"Serving on http://127.0.0.1:{server.server_port}/v1", flush=True)
        server.serve_forever()
    return 0


def _run(service: Service, arguments: argparse.Namespace, folder: Path) -> int:
    """Do what the arguments ask, and return the exit status."""
    if arguments.serve:
        return _serve(service, arguments.port)
    if arguments.verify:
        return _verify(service, _recorded(service, folder, arguments.run))
    if arguments.batch:
        return _answer_batch(service, arguments.batch)
    return _answer_one(service, arguments.request, arguments.inputs)


def main(folder: Path) -> None:
    collect_garbage_less_often()
    parser = _parser()
    arguments = parser.parse_args()
    try:
        with contextlib.closing(Service(folder)) as service:
            sys.exit(_run(service, arguments, folder))
    except (OSError, ValueError) as error:
        parser.error(str(error))
