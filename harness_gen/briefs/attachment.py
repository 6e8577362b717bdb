"""Writes whole train tasks to a file beside the brief, for a proposer that can run code on them."""

import json
from pathlib import Path

from harness_gen.briefs.brief import Brief

ABOUT = """\
`train.jsonl`, beside the folder `harness/`, holds whole train tasks to search or to try code on.
Each has `prompt`, `inputs` and `answer`. Those that this harness ran also have `returned` and
`score`."""
_MOST_BYTES = 32 << 20


def attach_train_tasks(brief: Brief, folder: Path) -> None:
    episodes = {trace.task.id: trace.episode for trace in brief.diagnosis.traces}
    with (folder / "train.jsonl").open("w", encoding="utf-8") as file:
        for task in brief.train:
            row = task.model_dump(include={"prompt", "inputs", "answer"})
            row |= task.model_dump(include={"later_turns", "solution"}, exclude_defaults=True)
            if episode := episodes.get(task.id):
                row |= {"returned": episode.answer, "score": episode.score}
            file.write(json.dumps(row) + "\n")
            if file.tell() > _MOST_BYTES:
                break
