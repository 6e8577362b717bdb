"""One tiny campaign in which the real small model is served, trained and merged."""

import csv
import itertools
import shutil
from contextlib import closing
from unittest.mock import Mock

import pytest

import coevo
from archive.concurrency import CancelToken
from archive.database import Database
from archive.ledger import Ledger
from archive.lineage import lineage
from archive.store import Store
from coevo.running.warm_start import inherit, read_earlier_run
from evaluators.data.splits import Splits
from model_ops.checkpoints.hub import fetch_model
from model_ops.checkpoints.manager import Checkpoints
from model_ops.checkpoints.model_files import folder_id
from model_ops.jobs import Weights
from model_ops.process.worker import LocalWorker
from tests.coevo.campaigns import cli, run_exported
from tests.rig import SMALL_MODEL

SHADES = ["ochre", "mauve", "taupe", "cerise", "umber", "puce", "ecru", "sepia", "fawn"]
CAMPAIGN = f"""
[suite]
name = "table"
data = "things.csv"
input = "text"
target = "label"
instruction = "Name the colour."
dev_size = 6
test_size = 4

[policy]
checkpoint = "{SMALL_MODEL}"

[search]
operators = ["sft", "merge", "select"]

[sft]
max_tasks = 10
retries = 1

[budget]
episodes = 58
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("local")
    colours, things = ["red", "blue", "green"], ["hat", "car", "cup", "door", "pen", "bus", "box"]
    rows = [(f"a {colour} {thing}", colour) for colour, thing in itertools.product(colours, things)]
    # No model can solve these, so dev is not saturated.
    rows += [(f"item {number}", shade) for number, shade in enumerate(SHADES)]
    with (folder / "things.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("text", "label"), *rows])
    (folder / "campaign.toml").write_text(CAMPAIGN)
    cli("run", folder / "campaign.toml", "--out", folder / "run")
    return coevo.open(folder / "run")


def test_a_trained_and_a_merged_checkpoint_are_the_ones_that_are_scored(run):
    attempts = [attempt for attempt in run.attempts() if attempt.dev_n]
    assert [attempt.operator for attempt in attempts[:3]] == ["seed", "sft", "merge"]
    assert len({attempt.child.checkpoint for attempt in attempts}) == len(attempts)
    for attempt in attempts:
        served = {call.served_by for e in run.episodes(attempt.id) for call in e.model_calls}
        assert served == {attempt.child.checkpoint}
    assert run.report().test.n == 4 and run.report().spent.episodes <= 58


def test_training_used_only_the_parents_own_verified_train_episodes(run):
    from tokenizers import Tokenizer

    seed, trained = run.attempts()[:2]
    own = {episode.id: episode for episode in run.episodes(seed.id, "train")}
    used = [own[key] for key in run.checkpoint(trained.id).training.episodes]
    assert len(used) >= 4 and all(episode.score == 1 for episode in used)

    tokenizer = Tokenizer.from_file(str(fetch_model(SMALL_MODEL) / "tokenizer.json"))
    rows = [call.sampled for episode in used for call in episode.model_calls]
    text = "".join(tokenizer.decode(row.prompt_ids + row.completion_ids) for row in rows)
    held_out = [
        run.task(e).prompt for split in ("dev", "test") for e in run.episodes(seed.id, split)
    ]
    assert len(held_out) == 10 and run.task(used[0]).prompt in text
    assert not [prompt for prompt in held_out if prompt in text]


def test_another_run_can_start_from_its_checkpoints(run, tmp_path):
    earlier_run = read_earlier_run(run.path, tmp_path, Splits([], [], []))
    store = Store(Database(tmp_path, writable=True))
    inherit(earlier_run, store, tmp_path, run.attempts()[0].child.checkpoint, Splits([], [], []))
    made = [store.checkpoints[a.child.checkpoint] for a in store.attempts.all()]
    made = [one.id for one in made if (run.path / "checkpoints" / one.id).exists()]
    assert made and [folder_id(tmp_path / "checkpoints" / key) for key in made] == made
    assert all("kind" in node for node in lineage(store).nodes.values())


def test_the_export_reproduces_its_recorded_answers(run, tmp_path):
    folder = run.export(tmp_path / "agent")
    assert run_exported(folder, "--verify") == "6 of 6 answers are as recorded."
    assert run.attempt("best").id in (folder / "README.md").read_text().partition("## Lineage")[2]


def test_a_dropped_merge_is_made_again_to_the_byte(run, tmp_path):
    copy = shutil.copytree(run.path, tmp_path / "run")
    database, base = Database(copy, writable=True), fetch_model(SMALL_MODEL)
    trained, merged = (attempt.child.checkpoint for attempt in run.attempts()[1:3])
    with closing(LocalWorker("model_ops.local.training.builder", tmp_path / "log")) as builder:
        checkpoints = Checkpoints(
            Store(database), Ledger(database, {}), CancelToken(), copy,
            Weights(id="base", model=base),
            Mock(), builder,
        )  # fmt: skip
        checkpoints.keep_only([])
        assert [path.name for path in (copy / "checkpoints").iterdir()] == [trained]
        assert folder_id(checkpoints.restored(merged).model) == merged
