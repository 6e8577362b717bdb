"""One tiny campaign in which the real small model is served and trained."""

import csv
import itertools
import json
import re
from types import SimpleNamespace

import pytest
import transformers

import coevo
from archive.database import Database
from archive.episode_log import EpisodeLog
from archive.errors import InputError
from archive.lineage import lineage
from archive.store import Store
from coevo.running.policy import policy_precision
from coevo.running.warm_start import inherit, read_earlier_run
from coevo.settings.sections import PolicySettings
from evaluators.data.splits import Splits
from model_ops.checkpoints.model_files import folder_id
from model_ops.jobs import Fastest
from tests.coevo.campaigns import cli, run_exported
from tests.coevo.test_viewer import client_of
from tests.rig import SMALL_MODEL

SHADES = ["ochre", "mauve", "taupe", "cerise", "umber", "puce", "ecru", "sepia", "fawn"]
CAMPAIGN = f"""
[suite]
name = "table"
data = "things.csv"
input = "text"
target = "label"
instruction = "Name the colour. Each request is about one thing, which has just one colour."
dev_size = 6
test_size = 4

[policy]
checkpoint = "{SMALL_MODEL}"
precision = "fp32"

[search]
operators = ["mutate", "sft"]

[sft]
max_tasks = 10
epochs = 1

[budget]
episodes = 110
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


def trained(run):
    return [
        attempt
        for attempt in run.attempts()
        if attempt.operator in ("adapt", "sft") and attempt.dev_n
    ]


def test_the_trained_checkpoints_are_the_ones_that_are_scored(run):
    assert [attempt.operator for attempt in trained(run)[:2]] == ["adapt", "sft"]
    for attempt in trained(run):
        served = {call.served_by for e in run.episodes(attempt.id) for call in e.model_calls}
        assert served == {attempt.child.checkpoint}
    assert run.report().test.n == 4 and run.report().spent.episodes <= 110


def test_training_used_only_verified_train_episodes(run):
    log, training = EpisodeLog(Database(run.path)), run.checkpoint(trained(run)[0].id).training
    used = [log.get(key) for key in training.episodes]
    assert len(used) >= 4 and all((one.score, one.split) == (1, "train") for one in used)
    assert "reference" in {row.source for row in training.rows}

    text = "".join(str(call.request) for episode in used for call in episode.model_calls)
    seed = run.attempts()[0]
    held_out = [
        run.task(e).prompt for split in ("dev", "test") for e in run.episodes(seed.id, split)
    ]
    assert len(held_out) == 10 and log.task(used[0].task).prompt in text
    assert not [prompt for prompt in held_out if re.search(rf"{prompt}\b", text)]


def test_the_viewer_shows_a_checkpoints_rows_and_their_replays(run):
    made = run.checkpoint(trained(run)[0].id)
    client = client_of(run.path)
    assert "reference)" in client.get(f"/checkpoints/{made.id}").text
    replay = next(row.episode for row in made.training.rows if row.source == "reference")
    assert "answered by the reference" in client.get(f"/episodes/{replay}").text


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


def test_an_exported_adapter_loads_by_itself_as_transformers_serve_loads_it(run, tmp_path):
    adapter = run.export(tmp_path / "agent", trained(run)[0].id) / "adapter"
    assert transformers.AutoProcessor.from_pretrained(adapter).chat_template
    (architecture,) = transformers.AutoConfig.from_pretrained(adapter).architectures
    model = getattr(transformers, architecture).from_pretrained(adapter)
    assert any(weight.any() for name, weight in model.named_parameters() if "lora_B" in name)


def test_a_continued_run_and_an_export_keep_the_precision(run, tmp_path):
    store = Store(Database(run.path))
    assert store.setup.precision == "fp32"
    assert (
        json.loads((run.export(tmp_path / "a") / "agent.json").read_text())["precision"] == "fp32"
    )
    a_faster_machine = SimpleNamespace(call=lambda *_: Fastest(precision="bf16"))
    settings, new = PolicySettings(checkpoint=SMALL_MODEL), Store(Database(tmp_path, writable=True))
    assert policy_precision(settings, tmp_path, store, a_faster_machine) == "fp32"
    assert policy_precision(settings, tmp_path, new, a_faster_machine) == "bf16"
    with pytest.raises(InputError, match="this run was scored in fp32"):
        policy_precision(settings.changed(precision="bf16"), tmp_path, store, a_faster_machine)
