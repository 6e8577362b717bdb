"""The manual's examples are run, and its reference is held against the product."""

import csv
import re
import runpy
import shlex
import shutil
import tomllib
from contextlib import chdir, closing
from pathlib import Path
from typing import get_args

import pytest
import typer
from pydantic import BaseModel
from typer.testing import CliRunner

from archive.records import Harness
from coevo.reporting.fields import Report
from coevo.settings.campaign import Campaign, parse_campaign
from coevo.terminal.cli import app
from evaluators.suites.own.suite import OwnSettings, OwnSuite
from evaluators.suites.registry import SUITES
from tests.coevo.campaigns import cli, run_exported, write_campaign
from tests.coevo.quick_cli import quick_cli
from tests.rig import task, tickets

ROOT = Path(__file__).parents[2]
PAGES = {path: path.read_text() for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
MANUAL = "\n".join(PAGES.values())
BASE = {
    "suite": {"name": "table", "data": "tickets.csv", "input": "text", "target": "category"},
    "policy": {"checkpoint": "some/model"},
    "budget": {"episodes": 1},
}


def blocks(language, containing="", text=MANUAL):
    found = re.findall(rf"(?ms)^```{language}\n(.*?)^```", text)
    wanted = [block for block in found if containing in block]
    assert wanted
    return wanted


def commands(block):
    lines = (shlex.split(line, comments=True) for line in block.replace("\\\n", "").splitlines())
    return [words[1:] for words in lines if words[:1] == ["coevo"]]


@pytest.mark.parametrize("block", blocks("toml"), ids=lambda block: block.split()[0])
def test_each_piece_of_a_campaign_is_valid(block, tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda program: program)
    (folder := tmp_path / "mine").mkdir()
    for name in ("tickets.csv", "chats.jsonl", "suite.py", "../my_code"):
        (folder / name).touch()
    parse_campaign(BASE | tomllib.loads(block), folder / "campaign.toml")


@pytest.mark.parametrize("block", [b for b in blocks("python", "def run(") if "return" in b])
def test_each_harness_answers(block, rig):
    harness = Harness(files={"harness.py": block, "my_agent.py": "answer = str"})
    episode = rig().play(harness, task("Well?", later_turns=["And?"]))
    assert episode.outcome == "answered" and episode.answer, episode.feedback


@pytest.mark.parametrize("block", blocks("python", "def tasks()"))
def test_each_suite_gives_tasks_and_scores_them(block, tmp_path):
    (file := tmp_path / "suite.py").write_text(block)
    with closing(OwnSuite(OwnSettings(name=str(file)))) as suite:
        grade = suite.grade(suite.read(file)[0], "nonsense")
    assert grade.score == 0 and grade.feedback


@pytest.mark.parametrize("page", ["README.md", "docs/first_campaign.md"])
def test_a_first_campaign_runs_as_written(page, tmp_path, server, embedded):
    with (tmp_path / "tickets.csv").open("w", newline="") as file:
        rows = [(one.prompt, one.answer) for one in tickets(60)]
        csv.writer(file).writerows([("text", "category"), *rows])
    (tmp_path / "examples").mkdir()
    shutil.copy(tmp_path / "tickets.csv", tmp_path / "examples")
    block = "".join(blocks("sh", text=PAGES[ROOT / page]))
    with chdir(tmp_path):
        for words in (words for words in commands(block) if words[0] != "view"):
            # Starting processes and the real embedder takes a while, so only one page does.
            if page == "README.md":
                cli(*words)
            elif words[0] == "run":  # It leaves its process ignoring signals.
                quick_cli(*words)
            else:
                assert CliRunner().invoke(app, words, catch_exceptions=False).exit_code == 0
            if words[0] == "init":  # a scripted model stands in for the local one
                text = (campaign := Path(words[1], "campaign.toml")).read_text()
                hosted = f'model = "openai/scripted"\napi_base = "{server.url}"'
                text = text.replace("episodes = 3000", "episodes = 120")
                campaign.write_text(re.sub(r'(?m)^checkpoint = ".*"', hosted, text))
    (exported,) = tmp_path.glob("*_agent")
    assert "--verify" in run_exported(exported, "--help")


def test_the_python_example_runs(tmp_path, server, embedded):
    write_campaign(tmp_path, server.url)
    (block,) = blocks("python", "coevo.open(")
    with chdir(tmp_path):
        exec(block, {})
    assert (tmp_path / "my_agent" / "run.py").exists()


def test_the_readmes_python_example_runs(tmp_path, server, embedded, capsys):
    (block,) = blocks("python", text=PAGES[ROOT / "README.md"])
    hosted = f'policy = {{"model": "openai/scripted", "api_base": "{server.url}"}}'
    block = re.sub(r"(?m)^policy = .*", hosted, block).replace('"minutes": 5', '"episodes": 200')
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (tmp_path / "example.py").write_text(block)
    with chdir(tmp_path):
        runpy.run_path("example.py", run_name="__main__")
    assert "Verdict:" in capsys.readouterr().out


def test_each_command_line_parses():
    group = typer.main.get_command(app)
    for name, *arguments in (
        words for block in blocks("sh", "coevo ") for words in commands(block)
    ):
        assert group.commands[name].make_context(name, arguments).params


def names_in(model):
    for name, field in model.model_fields.items():
        yield name
        for kind in (field.annotation, *get_args(field.annotation)):
            if isinstance(kind, type) and issubclass(kind, BaseModel):
                yield from names_in(kind)


def test_every_key_command_flag_and_report_field_is_in_the_manual():
    group = typer.main.get_command(app)
    names = {*names_in(Campaign), *Report.model_fields, *group.commands}
    names |= {
        key for suite in (*SUITES.values(), OwnSuite) for key in suite.settings_type.model_fields
    }
    names |= {o for c in group.commands.values() for p in c.params for o in p.opts if o[0] == "-"}
    code = " ".join(re.findall(r"(?s)```.*?```|`[^`]+`|## \[\w+\]", MANUAL))
    assert not sorted(names - set(re.findall(r"--[\w-]+|\w+", code)))


def test_every_link_leads_somewhere():
    def anchors(page):
        titles = re.findall(r"(?m)^#+ (.*)", PAGES[page])
        return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}

    broken = []
    for page, text in PAGES.items():
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            path = (page.parent / target).resolve() if target else page
            if not path.exists() or (anchor and anchor not in anchors(path)):
                broken.append(f"{page.name}: {target}#{anchor}")
    assert not broken
