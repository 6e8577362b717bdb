"""A small run with chosen figures, whose winner changed both the harness and the weights."""

import shutil
from contextlib import closing, contextmanager
from pathlib import Path

from archive.database import FILE_NAME, Database
from archive.episode_log import EpisodeLog
from archive.episodes import Episode, ModelCall
from archive.ledger import Ledger
from archive.records import (
    Attempt,
    Checkpoint,
    Harness,
    Note,
    Pairing,
    RowSource,
    Spend,
    Training,
    TrainingSettings,
    content_id,
)
from archive.results import Cells, Estimate, FourCells, Opening, four_pairings
from archive.store import Store
from coevo.run_lock import run_lock
from tests.rig import DIRECT, task

_STORED = Path(__file__).parent / "archive" / "stored" / "format-1"
SEED, ESTIMATED, WEAKER, STRONGER, CROSSOVER, WINNER = (f"{n}abc{n}def" for n in range(6))
SETTINGS = TrainingSettings(
    learning_rate=0.0007, epochs=2, batch_size=8, rank=16, top_layers=0.5, rehearsal=0.1, seed=4
)


def _tasks(split):
    """The even ones are about cards, and the odd ones about loans."""
    subsets = ["cards", "loans"] * 8
    return [task(f"{split} request {n:02}", subset=name) for n, name in enumerate(subsets)]


def _estimate(value):
    return Estimate(value=value, low=value - 0.1, high=value + 0.1)


class Stage:
    def __init__(self, database):
        self.store, self.log, self.ledger = (
            Store(database),
            EpisodeLog(database),
            Ledger(database, {}),
        )
        self.base = self.store.checkpoints.all()[0].id

    def pairing(self, edit, checkpoint=None):
        harness = Harness(files={"harness.py": f"# {edit}\n{DIRECT}"})
        return Pairing(harness=self.store.add_harness(harness), checkpoint=checkpoint or self.base)

    def play(self, pairing, split, scores, tokens=100, repeat=0):
        episodes = []
        for one, score in zip(_tasks(split), scores, strict=False):
            answer = one.answer if score else "No idea"
            asked = {"messages": [{"role": "user", "content": one.prompt}]}
            reply = f"{answer}, sorry" if one.prompt.endswith(("3", "5")) else answer
            call = ModelCall(request=asked, text=reply, prompt_tokens=tokens)
            episode = Episode(
                id=content_id(pairing.id, one.id, repeat), pairing=pairing, task=one.id,
                split=split, outcome="answered", answer=answer, score=score, steps=[call],
            )  # fmt: skip
            episodes.append(episode)
        self.log.add(*episodes)
        return episodes

    def attempt(self, key, operator, parents, score, hypothesis, **fields):
        number = len(self.store.attempts.all())
        fields = {
            "pairing": self.pairing(key), "outcome": "improved", "dev_n": 16, "complete": True,
            "tokens_per_task": 100, "spent": Spend(episodes=16, tokens=1600, seconds=10),
            "began_s": 10 * number, "ended_s": 10 * number + 10,
        } | fields  # fmt: skip
        with self.ledger.account(key):
            self.ledger.charge(fields["spent"])
        self.store.notes.put(key, Note(attempt=key, kind="design", text=hypothesis))
        return self.store.save(
            Attempt(
                id=key, number=number, operator=operator, parents=parents, dev_score=score,
                hypothesis=hypothesis, **fields,
            )
        )  # fmt: skip

    def trained(self, parent, name):
        (seen,) = self.play(parent, "train", [1])
        sources = ["own"] * 3 + ["reference"] * 5
        rows = [RowSource(episode=seen.id, step=0, source=source) for source in sources]
        training = Training(rows=rows, losses=[2.0, 1.0, 0.5], settings=SETTINGS)
        key = content_id(name)
        made = Checkpoint(id=key, kind="adapter", parents=[self.base], training=training)
        self.store.checkpoints.put(key, made)
        return parent.changed(checkpoint=key)

    def go_on(self, attempts):
        """Add attempts that do not beat the winner. Each has a harness and weights of its own."""
        for _ in range(attempts):
            key = content_id(len(self.store.attempts.all()))[:8]
            pairing = self.trained(self.pairing(key), key)
            self.attempt(key, "adapt", [SEED], 0.4, "Try something else.", pairing=pairing)


def _search(stage):
    """The stored gains are what races estimated, and disagree with the scores."""
    seed = stage.attempt(SEED, "seed", [], 0.275, "agent.py", outcome="scored")
    stage.attempt(
        ESTIMATED, "mutate", [SEED], 0.31, "Ask for a shorter reply.",
        dev_gain=-0.004, complete=False, dev_n=8, outcome="raced_out",
    )  # fmt: skip
    stage.attempt(WEAKER, "mutate", [ESTIMATED], 0.52, "List the labels.", dev_gain=0.2)
    stronger = stage.attempt(
        STRONGER, "mutate", [SEED], 0.79, "Show solved examples.", dev_gain=0.5, began_s=25
    )
    stage.attempt(CROSSOVER, "crossover", [WEAKER, STRONGER], 0.61, "Use both.", dev_gain=0.09)
    pairing = stage.trained(stronger.child, "winner")
    winner = stage.attempt(
        WINNER, "sft", [STRONGER], 0.812, "Learn from 8 rows.", dev_gain=0.02, pairing=pairing
    )
    stage.play(seed.child, "dev", [1] * 4 + [0] * 12)
    stage.play(winner.child, "dev", [1] * 13 + [0] * 3, tokens=500)
    return seed, winner


def _test(stage, seed, winner):
    """The winner runs each task twice. It solves tasks 10 and 11 only at its second run."""
    cells = four_pairings(seed.child, winner.child)
    for name, solved in (("baseline", 4), ("model_only", 6), ("harness_only", 8)):
        stage.play(cells[name], "test", [1] * solved + [0] * (16 - solved))
    for repeat, solved in enumerate([10, 12]):
        stage.play(winner.child, "test", [1] * solved + [0] * (16 - solved), 500, repeat)
    rival = stage.store.attempts[WEAKER].child.changed(checkpoint=winner.child.checkpoint)
    stage.play(rival, "test", [1] * 9 + [0] * 7)  # as the transfer control does
    scores = dict(zip(cells, map(_estimate, [4 / 16, 6 / 16, 8 / 16, 11 / 16]), strict=True))
    result = FourCells(
        n=16, unscored=0, cells=Cells(**scores), gain=_estimate(7 / 16),
        worst_gain=_estimate(7 / 16), interaction=_estimate(1 / 16), controls=None,
    )  # fmt: skip
    repeated = [winner.child.harness]
    opening = Opening(number=1, baseline=SEED, winner=WINNER, repeated=repeated, result=result)
    stage.store.openings.put("1", opening)


def stage_run(folder, tested=True):
    folder.mkdir(parents=True)
    shutil.copy(_STORED / FILE_NAME, folder)
    with closing(Database(folder, writable=True)) as database, database.transaction():
        for table in ("attempts", "episodes", "ledger", "notes", "openings", "tasks", "vectors"):
            database.write(f"DELETE FROM {table}", [()])
        stage = Stage(database)
        for split in ("train", "dev", "test"):
            stage.log.add_tasks(split, _tasks(split))
        seed, winner = _search(stage)
        if tested:
            _test(stage, seed, winner)
    return folder


@contextmanager
def going_on(folder):
    """The run counts as running inside the block, and as killed after it."""
    with run_lock(folder), closing(Database(folder, writable=True)) as database:
        stage = Stage(database)
        stage.store.set_state(phase="searching")
        yield stage
