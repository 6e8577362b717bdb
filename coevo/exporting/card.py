"""An export's README: how to run it, how it scored and where it came from."""

from archive.store import ancestry, by_id
from coevo.reporting.wording import provenance
from coevo.run_folder import Run
from coevo.terminal.report import report_text
from coevo.text import dev_score, one_line, printable
from harness_gen.briefs.quoting import quoted

_CARD = """\
# An agent evolved by coevo

    pip install -r requirements.txt
    python run.py "REQUEST"{inputs}
    python run.py --batch tasks.jsonl    # lines of {{"prompt": ..., "inputs": {{...}}}}
    python run.py --verify               # answers recorded.jsonl again, and compares
{notes}
From Python, with this folder on the path, and `PYTHONHASHSEED=0` for answers to repeat exactly:

    from runtime.agent import Agent
    Agent().answer("REQUEST", inputs)

| path | holds |
| --- | --- |
| `harness/` | The code around the model. It runs with your rights, so read it first. |
| `agent.json` | The model's name and the limits. |
| `adapter/`, `model/`, `embedder/` | If present, a PEFT adapter, full weights and the embedder. |
| `examples.jsonl`, `recorded.jsonl` | Train and dev tasks: share them as you would the data. |
| `runtime/` | The suite's tools, example retrieval and the runner. |

## Scores

{report}

## Lineage

{lineage}
"""


def _lineage(run: Run) -> str:
    lines = []
    for attempt in ancestry(by_id(run.attempts()), run.attempt()):
        parents = f" of {' and '.join(attempt.parents)}" if attempt.parents else ""
        author = f", by {one_line(attempt.author, 100)}" if attempt.author else ""
        score = f"{dev_score(attempt)}, from {attempt.dev_n} dev tasks"
        lines.append(f"{attempt.id}  {attempt.operator}{parents}{author}: {score}")
        lines.append(f"          {one_line(attempt.hypothesis, 600)}")
    return "\n".join([*lines, "", f"Checkpoint {provenance(run.checkpoint())}"])


def card(run: Run, has_inputs: bool, key_variable: str | None, redacted: list[str]) -> str:
    notes = ""
    if key_variable:
        notes += f"\nIt sends the key in `{key_variable}` to the model that `agent.json` names.\n"
    if redacted:
        files = quoted(printable("\n".join(redacted)), language="text")
        notes += f"\nSecrets were removed from these files, so they are not as scored:\n\n{files}\n"
    return _CARD.format(
        notes=notes,
        inputs=" --inputs sample_inputs.json" * has_inputs,
        report=quoted(printable(report_text(run.report())), language="text"),
        lineage=quoted(_lineage(run), language="text"),
    )
