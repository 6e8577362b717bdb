"""Writes an export's README: how to run it, how it scored and where it came from."""

from pathlib import Path
from typing import Any

from coevo.exporting.data import ExportData
from coevo.reporting.wording import provenance
from coevo.text import dev_score, one_line, printable
from harness_gen.briefs.quoting import quoted

_CARD = """\
# An agent evolved by coevo

This folder holds {which}:
a harness (the code around the model) and the model that it was scored with. It runs without coevo.

    pip install -r requirements.txt
    python run.py "REQUEST"{inputs}
    python run.py --batch tasks.jsonl    # lines of {{"prompt": ..., "inputs": {{...}}}}
    python run.py --verify               # answers dev tasks again, and compares with the run
    python run.py --serve --port 8000    # OpenAI's chat API, at http://127.0.0.1:8000/v1
{notes}
To call it from Python, put this folder on the path. The agent runs in a child process.

    from runtime.agent import Agent
    Agent().answer("REQUEST", inputs)

| path | holds |
| --- | --- |
| `harness/` | The code around the model. It is sandboxed only on Linux, so read it first. |
| `agent.json` | The models' names, the limits, and what the harness may reach. |
| `mounted_files/` | If present, the harness's large and binary files. |
| `adapter/`, `model/`, `embedder/` | If present, a PEFT adapter, full weights and the embedder. |
| `examples.jsonl` | Train tasks, if the harness looks up examples. Keep them private. |
| `recorded.jsonl` | Dev tasks with the agent's answers, if they were asked for. |
| `runtime/` | The sandbox, the runner, and the suite's tools, which run with your rights. |

## Scores

{report}

## Lineage

Each entry is an attempt that led to this agent, oldest first, with its dev score and the reason
for it. An attempt is one step of the search, such as an edit or a round of training.

{lineage}
"""


def _lineage(data: ExportData) -> str:
    lines = []
    for attempt in data.lineage:
        parents = f" of {' and '.join(attempt.parents)}" if attempt.parents else ""
        author = f", by {one_line(attempt.author, 100)}" if attempt.author else ""
        score = f"{dev_score(attempt)}, from {attempt.dev_n} dev tasks"
        lines.append(f"{attempt.id}  {attempt.operator}{parents}{author}: {score}")
        lines.append(f"          {one_line(attempt.hypothesis, 600)}")
    return "\n".join([*lines, "", f"Checkpoint {provenance(data.checkpoint)}"])


def _what_it_reaches(settings: dict[str, Any]) -> str:
    """List the keys, variables and hosts that the agent uses, if there are any."""
    models = [settings, *settings["models"].values()]
    lines = [
        f"It sends the key in {one['api_key_env']} to {one['api_base'] or one['model']}."
        for one in models
        if one["api_key_env"]
    ]
    lines += [
        f"It sends the value of {value['env']} to {one['api_base'] or one['model']}, in a header."
        for one in models
        for value in one["headers"].values()
        if not isinstance(value, str)
    ]
    lines += [f"It needs the variable {name}." for name in settings["variables"].values()]
    lines += [f"It may send requests to {host}." for host in settings["limits"]["allow_hosts"]]
    if settings["limits"]["allow_processes"]:
        lines.append("It may run programs, inside its sandbox.")
    listed = quoted("\n".join(one_line(line, 300) for line in lines), language="text")
    return f"\n{listed}\n" if lines else ""


def card(data: ExportData, settings: dict[str, Any], redacted: list[str], folder: Path) -> str:
    """Return the README. `redacted` lists the files from which secrets were removed."""
    notes = _what_it_reaches(settings)
    weights = "adapter" if (folder / "adapter").exists() else "model"
    if (folder / weights / "config.json").exists():
        notes += f"\nTo serve only the trained model: `transformers serve ./{weights}`.\n"
        notes += "That applies the chat template with its own defaults, such as for thinking.\n"
    elif weights == "adapter":
        notes += "\nThe base model could not be found, so `adapter/` holds the adapter alone.\n"
    if redacted:
        files = quoted(printable("\n".join(redacted)), language="text")
        notes += "\nSecrets were removed from these files, so they differ from what was scored:\n"
        notes += f"\n{files}\n"
    which, scores = "the best agent that a coevo run found", data.report
    if not data.is_best:  # The report's scores are the winner's.
        which = f"attempt {data.attempt.id} of a coevo run, which is not its best"
        scores = f"Dev: {dev_score(data.attempt)}, from {data.attempt.dev_n} tasks."
    return _CARD.format(
        which=which,
        notes=notes,
        inputs=" --inputs sample_inputs.json" if data.train[0].inputs else "",
        report=quoted(printable(scores), language="text"),
        lineage=quoted(_lineage(data), language="text"),
    )
