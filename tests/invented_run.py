"""Adds made-up attempts of every kind to a copy of a real run, as many as are wanted."""

import shutil
from contextlib import closing
from pathlib import Path
from random import Random

from archive.database import FILE_NAME, Database
from archive.episode_log import EpisodeLog
from archive.episodes import Episode, ModelCall, ToolCall
from archive.ledger import Ledger
from archive.records import (
    Attempt,
    Checkpoint,
    Harness,
    MergeRecipe,
    RowSource,
    Spend,
    Training,
    content_id,
)
from archive.store import Store
from tests.rig import DIRECT, task

MARKUP = (
    """=1+1 </script><img src=x onerror="window.hit=1"> \x1b[31m [a](http://b) "{{7*7}}" \\ ```"""
)
_STORED = Path(__file__).parent / "archive" / "stored" / "format-1"
_OPERATORS = {"mutate": 16, "crossover": 2, "sft": 1, "merge": 1, "select": 1}


def _episode(pairing, one, split, score, text):
    asked = {"messages": [{"role": "user", "content": f"{'context ' * 200}{one.prompt}"}]}
    answer = one.answer if score else f"not {text}"
    steps = [
        ToolCall(name="look", arguments={"at": text}, result=text),
        ModelCall(request=asked, text=answer, prompt_tokens=300, completion_tokens=9),
    ]
    return Episode(
        id=content_id(pairing.id, one.id), pairing=pairing, task=one.id, split=split,
        outcome="answered", answer=answer, score=score, feedback=text, steps=steps,
    )  # fmt: skip


class _Inventor:
    def __init__(self, database, text, dev):
        self.store, self.log, self.random = Store(database), EpisodeLog(database), Random(0)
        self.ledger, self.text = Ledger(database, {}), text
        self.dev = [task(f"{text} {n}", inputs={text: text}) for n in range(dev)]
        self.log.add_tasks("dev", self.dev)

    def child(self, operator, key, parents):
        first, last = parents[0].child, parents[-1].child
        if operator in ("mutate", "crossover"):
            files = {"harness.py": f"# {key}\n{DIRECT}", "notes.txt": f"{key} {self.text}"}
            return first.changed(harness=self.store.add_harness(Harness(files=files)))
        if operator == "select":
            return first.changed(checkpoint=last.checkpoint)
        made = Checkpoint(
            id=key, kind="merge", parents=[first.checkpoint, last.checkpoint],
            recipe=MergeRecipe(method="ties", weights=[0.6, 0.4], density=0.5),
        )  # fmt: skip
        if operator == "sft":
            self.log.add(seen := _episode(first, self.log.tasks("train")[0], "train", 1, self.text))
            training = Training(
                rows=[RowSource(episode=seen.id, step=0)], losses=[1 / n for n in range(1, 20)]
            )
            made = Checkpoint(id=key, kind="adapter", parents=[first.checkpoint], training=training)
        self.store.checkpoints.put(key, made)
        return first.changed(checkpoint=key)

    def attempt(self, number, scored, step):
        random, key = self.random, content_id("invented", number)
        (operator,) = random.choices(list(_OPERATORS), _OPERATORS.values())
        best = max(scored[-60:], key=lambda one: one.dev_score)
        parents = [best if random.random() < 0.7 else random.choice(scored[-20:])]
        others = [
            one for one in scored[-40:] if one.child.checkpoint != parents[0].child.checkpoint
        ]
        if operator in ("merge", "select") and not others:
            operator = "sft"
        parents += [random.choice(others or scored)] * (operator not in ("mutate", "sft"))
        attempt = Attempt(
            id=key[:8], number=number, operator=operator, hypothesis=self.text, author=self.text,
            parents=[one.id for one in parents], outcome="invalid", detail=self.text,
        )  # fmt: skip
        if random.random() < 0.12:
            return attempt
        gain, child = random.gauss(-step, 2 * step), self.child(operator, key, parents)
        score = min(max(parents[0].dev_score + gain, 0.0), 0.95)
        whole = score > best.dev_score and random.random() < 0.4
        tasks = self.dev if whole else self.dev[:16]
        self.log.add(
            *(_episode(child, t, "dev", random.random() < score, self.text) for t in tasks)
        )
        spent = Spend(episodes=len(tasks), tokens=309 * len(tasks), seconds=1)
        with self.ledger.account(attempt.id):
            self.ledger.charge(spent)
        return attempt.changed(
            pairing=child, outcome="improved" if gain > 0 else "raced_out", dev_score=score,
            dev_gain=gain, dev_n=len(tasks), complete=whole, spent=spent, detail="",
            tokens_per_task=random.uniform(100, 300 + 900 * score),
        )  # fmt: skip


def invent_run(folder, attempts, text="An edit may help.", dev=24):
    """`text` is put wherever a task, a model, a tool or a proposer could have written."""
    folder.mkdir(parents=True)
    shutil.copy(_STORED / FILE_NAME, folder)
    with closing(Database(folder, writable=True)) as database, database.transaction():
        inventor = _Inventor(database, text, dev)
        seed, winner = inventor.store.attempts.all()
        scored = [seed, inventor.store.save(winner.changed(dev_score=0.1, dev_gain=0.1))]
        inventor.store.warn(text)
        for number in range(2, attempts):
            made = inventor.store.save(inventor.attempt(number, scored, 2 / (attempts + 40)))
            scored += [made] * bool(made.dev_n)
    return folder
