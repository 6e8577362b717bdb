"""The Python API and `--json` show a fixed list of fields, whatever the stored records gain."""

import json
import shutil
from functools import cache
from pathlib import Path
from typing import get_args

import pytest
from pydantic import BaseModel, ValidationError, create_model
from typer.testing import CliRunner

import coevo
from archive import episodes, records, results, training_data
from coevo import report_views, views
from coevo.inspection.reader import Reader
from coevo.terminal.cli import app

STORED = Path(__file__).parents[1] / "archive" / "stored"
# Each view's fields in order, and after the bar its properties and methods. Never remove one.
RELEASED = {
    "Spend": "episodes tokens usd seconds |",
    "Harness": "files | id",
    "RowSource": "episode step environment verifier advantage source |",
    "Training": "method rows losses | episodes",
    "MergeRecipe": "method weights density seed base |",
    "Checkpoint": "id kind source parents applies_to training recipe | operator droppable",
    "Pairing": "harness checkpoint | id",
    "Attempt": "id number operator parents outcome pairing hypothesis edit detail author resembles "
    "origin dev_score dev_n dev_gain complete mismatch_rate samples tokens_per_task "
    "lapses_per_task worth spent passed_over requested_by "
    "| contends is_finished_edit recorded child",
    "Turn": "author sent reply files finish_reason tokens usd problem steps |",
    "ProposerStep": "text calls |",
    "ToolUse": "name arguments result |",
    "Action": "name arguments turn |",
    "Task": "prompt later_turns inputs answer group subset environment private solution made_by "
    "| id requests text",
    "Sampled": "prompt_ids completion_ids logprob |",
    "ModelCall": "kind request text reasoning tool_calls finish_reason error prompt_tokens "
    "completion_tokens usd compute_s served_by sampled source |",
    "ToolCall": "kind name arguments result error | failed",
    "ExamplesCall": "kind query tasks |",
    "MemoryCall": "kind action key value source scope |",
    "NextTurn": "kind answered prompt |",
    "Judgement": "model calls |",
    "Episode": "id pairing task split repeat temperature outcome answer score feedback malformed "
    "read_as metrics judgement environment verifier simulated steps seconds replayed "
    "| model_calls tokens metric cost",
    "MadeTask": "task attempt author like status |",
    "Estimate": "value low high |",
    "Cells": "baseline model_only harness_only both |",
    "Voting": "votes n score winner_gain |",
    "Transfer": "part pairing n gain |",
    "OffTask": "n base winner change |",
}


def models_in(annotation):
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
        inner = [field.annotation for field in annotation.model_fields.values()]
    else:
        inner = get_args(annotation)
    for part in inner:
        yield from models_in(part)


@pytest.mark.parametrize("name", RELEASED)
def test_a_view_has_exactly_its_released_fields_and_properties(name):
    view = getattr(views, name, None) or getattr(report_views, name)
    fields, others = (part.split() for part in RELEASED[name].split("|"))
    assert list(view.model_fields) == fields
    public = {key for key in dir(view) if key[0] != "_"} - set(dir(BaseModel))
    assert public == {*others, "changed"}


def test_nothing_that_the_api_returns_holds_or_inherits_from_a_stored_record():
    returned = [views.Attempt, views.Harness, views.Checkpoint, views.Episode, views.Task]
    for model in models_in(tuple[(*returned, views.Turn, report_views.Report)]):
        stored = [base for base in model.__mro__ if base.__module__.startswith("archive.")]
        assert stored in ([], [records.Record]), model


def test_every_stored_kind_of_step_has_a_view():
    def kinds(step):
        return {kind.model_fields["kind"].default for kind in get_args(get_args(step)[0])}

    assert kinds(views.Step) == kinds(episodes.Step)


@pytest.mark.parametrize("folder", ["format-1", "format-2", None])
def test_views_have_the_stored_values(folder, invented, tmp_path):
    path = shutil.copytree(STORED / folder, tmp_path / "run") if folder else invented
    run, reader = coevo.open(path), Reader(path)
    assert run.report().model_dump() == reader.report().model_dump()
    assert run.report().best.spent == run.attempt().spent
    for view, stored in zip(run.attempts(), reader.attempts(), strict=True):
        assert view.model_dump() == stored.model_dump(include=set(views.Attempt.model_fields))
        assert view.contends == stored.contends
    best = run.attempt().child
    assert (run.harness().id, run.checkpoint().id) == (best.harness, best.checkpoint)
    assert best.id == reader.attempt().child.id
    for view, stored in zip(run.episodes(), reader.episodes(), strict=True):
        assert run.task(view).id == view.task and view.pairing == best
        assert view.tokens == stored.tokens > 0
        assert view.cost.model_dump() == stored.cost.model_dump()
    with pytest.raises(ValidationError, match="frozen"):
        run.attempt().dev_score = 1


@cache
def grown_type(record):
    return create_model(record.__name__, __base__=record, brand_new=(int, 1))


def with_a_new_field(value):
    """Return a copy in which every stored record, however deep, has gained a field."""
    if isinstance(value, list):
        return [with_a_new_field(item) for item in value]
    if not isinstance(value, BaseModel):
        return value
    fields = {name: with_a_new_field(field) for name, field in value}
    return grown_type(type(value)).model_construct(**fields)


def test_a_new_stored_field_shows_neither_in_python_nor_in_json(invented, monkeypatch):
    run = coevo.open(invented)
    episode = run.episodes()[0]
    task = Reader(invented).task(episode)
    made = training_data.MadeTask(task=task, attempt="a", author="b", like="c", status="held")
    monkeypatch.setattr("coevo.terminal.review.made_tasks", lambda _: [made])

    def everything():
        returned = [run.attempt(), run.harness(), run.checkpoint(), run.task(episode)]
        returned += [*run.episodes(), *run.dialogue()]
        asked = [["show"], ["show", episode.id], ["show", "best", "--episodes", "dev"], ["review"]]
        printed = [
            CliRunner().invoke(app, [name, str(invented), *rest, "--json"]).stdout
            for name, *rest in asked
        ]
        return [view.model_dump() for view in returned], [json.loads(text) for text in printed]

    before = everything()
    made = with_a_new_field(made)
    for name in ("attempt", "harness", "checkpoint", "episodes", "episode", "dialogue", "task"):
        original = getattr(Reader, name)

        def grown(*arguments, original=original):
            return with_a_new_field(original(*arguments))

        monkeypatch.setattr(Reader, name, grown)
    assert Reader(invented).episodes()[0].steps[0].brand_new == 1
    assert everything() == before


def test_json_refuses_a_stored_record_that_has_no_view():
    with pytest.raises(TypeError, match="RunState is a stored record"):
        report_views.public_fields(results.RunState())
