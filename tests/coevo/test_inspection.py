"""The commands that read a run, on one whose stored text is hostile."""

import csv
import io
import json
import os
import pty
import re
import subprocess
import sys

import networkx as nx
import pytest
from markdown_it import MarkdownIt
from typer.testing import CliRunner

import coevo
from coevo.inspection.family import Member, family
from coevo.inspection.reader import Reader
from coevo.terminal.cli import app
from coevo.terminal.tree import tree_text
from coevo.viewer.layout import lay_out
from tests.coevo.campaigns import command
from tests.invented_run import MARKUP
from tests.rig import embed_words

READING = ["status", "ls", "show", "diff", "lineage", "report"]


@pytest.fixture
def ask(invented):
    def ask(name, *arguments):
        given = [name, str(invented), *arguments]
        said = CliRunner().invoke(app, given, catch_exceptions=False).stdout
        return json.loads(said) if "--json" in arguments else said

    return ask


@pytest.mark.parametrize("name", READING)
def test_stored_text_cannot_steer_the_terminal_and_json_keeps_it_whole(ask, name):
    assert "=1+1" in ask(name) and "\x1b" not in ask(name)
    assert json.dumps(MARKUP)[1:-1] in json.dumps(ask(name, "--json"))


def test_reading_imports_nothing_heavy(invented):
    script = (
        "import sys; from coevo.terminal.cli import app\n"
        f"for name in {READING}: app([name, {str(invented)!r}], standalone_mode=False)\n"
        "sys.exit({'torch', 'litellm', 'langgraph', 'faiss', 'pandas'} & set(sys.modules) or 0)"
    )
    subprocess.run([sys.executable, "-c", script], stdout=subprocess.DEVNULL, check=True)


@pytest.mark.parametrize(("no_color", "coloured"), [("", True), ("1", False)])
def test_a_terminal_gets_colour_unless_it_declines(invented, no_color, coloured):
    ours, theirs = pty.openpty()
    environment = os.environ | {"NO_COLOR": no_color, "TERM": "xterm"}
    subprocess.run(command("status", invented), stdout=theirs, env=environment, check=True)
    assert (b"\x1b[" in os.read(ours, 1 << 16)) == coloured
    os.close(ours), os.close(theirs)


def test_a_pipe_that_is_closed_early_is_no_error(invented):
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run(
        command("ls", invented), stdout=writing, stderr=subprocess.PIPE, check=False
    )
    os.close(writing)
    assert (done.returncode, done.stderr) == (0, b"")


def test_ls_sorts_and_filters(ask):
    every = ask("ls", "--json")
    scores = [row["dev_score"] for row in ask("ls", "--sort", "score", "--json")]
    scored = sorted((row["dev_score"] for row in every if row["dev_n"]), reverse=True)
    assert scores == scored + [None] * (len(every) - len(scored))
    some = ask("ls", "--operator", "sft", "--operator", "merge", "--outcome", "improved", "--json")
    wanted = [r for r in every if r["operator"] in ("sft", "merge") and r["outcome"] == "improved"]
    assert some == wanted != []
    assert ask("ls", "--sort", "newest", "--limit", "2", "--json") == every[:-3:-1]
    with pytest.raises(coevo.InputError, match=r'no operator "mutation"\. Use one of: seed'):
        ask("ls", "--operator", "mutation")


def test_a_spreadsheet_runs_no_cell_and_the_frame_has_the_same_rows(ask, invented):
    rows = list(csv.DictReader(io.StringIO(ask("ls", "--format", "csv"))))
    assert rows[-1]["hypothesis"].startswith("'=1+1")
    assert min(float(row["dev_gain"] or 0) for row in rows) < 0  # figures stay figures
    frame = coevo.open(invented).frame()
    assert list(frame.index) == [row["id"].lstrip("'") for row in rows]
    assert frame.hypothesis.iloc[-1] == MARKUP and frame.dev_score.dtype == float


def test_diff_lists_exactly_the_tasks_that_flipped_and_show_opens_one(ask, invented):
    run = coevo.open(invented)
    best = run.attempt("best")
    old, new = ({e.task: e.score for e in run.episodes(a)} for a in (best.parents[0], best.id))
    found = ask("diff", best.id[:5], "--json")
    assert found == ask("diff", best.parents[0], "best", "--json")
    for name, step in (("gained", 1), ("lost", -1)):
        flipped = {task for task in old.keys() & new.keys() if new[task] - old[task] == step}
        assert {flip["task"] for flip in found[name]} == flipped != set()
    assert found["n"] == len(old.keys() & new.keys())
    assert ask("diff", best.child.harness[:9], "best", "--json")["diff"] == ""
    episode = found["lost"][0]["after"]["episode"]
    assert [step["kind"] for step in ask("show", episode[:8], "--json")["steps"]] == [
        "tool",
        "model",
    ]
    assert ": failed" in ask("show", episode) and "-- tool look" in ask("show", episode)
    assert episode[:8] in ask("show", "best", "--episodes", "dev")


@pytest.mark.parametrize("kind", ["attempts", "harnesses", "checkpoints"])
def test_every_form_of_the_lineage_has_the_same_members_and_edges(ask, invented, kind):
    members = ask("lineage", "--of", kind, "--json")
    graph = nx.parse_graphml(ask("lineage", "--of", kind, "--format", "graphml"))
    edges = {(parent, member["id"]) for member in members for parent in member["parents"]}
    dot = ask("lineage", "--of", kind, "--format", "dot")
    assert set(graph.edges) == edges == set(re.findall(r'^\t"?(\w+)"? -> "?(\w+)', dot, re.M))
    assert max(degree for _, degree in graph.in_degree) == 2
    (best,) = (member["id"] for member in members if member["best"])
    assert {m["id"] for m in members if m["leads_to_best"]} == {best, *nx.ancestors(graph, best)}
    drawn = re.findall(r"^[│├─ ]*[★●○✗] (\w{8}) ", ask("lineage", "--of", kind), re.M)
    assert sorted(drawn) == sorted(member["id"][:8] for member in members)
    places = lay_out(family(Reader(invented), kind))
    assert len(set(places.values())) == len(members)
    assert all(places[parent][0] < places[child][0] for parent, child in edges)


def test_a_long_line_of_descent_is_not_indented():
    blank = {"operator": "mutate", "attempt": None, "outcome": None, "hypothesis": ""}
    line = [
        Member(id=str(n), parents=[str(n - 1)] * bool(n), dev_score=0.5, complete=True, **blank)
        for n in range(3000)
    ]
    assert tree_text(line).splitlines()[2999].startswith("○ 2999")


def test_search_finds_a_design_by_its_words_and_writes_nothing(ask, invented, monkeypatch):
    monkeypatch.setattr("coevo.inspection.finding.WorkerEmbedder", lambda *_: embed_words)
    before = (invented / "archive.sqlite").read_bytes()
    (found,) = ask("search", "nearest solved", "examples", "--limit", "1", "--json")
    assert "nearest solved train tasks" in found["hypothesis"] and found["similarity"] > 0.2
    assert (invented / "archive.sqlite").read_bytes() == before


def test_markdown_shows_stored_text_as_text(ask):
    page = MarkdownIt().enable("table").render(ask("report", "--format", "md"))
    assert "&lt;img src=x" in page and "<table>" in page
    assert "<img" not in page and "<a " not in page and page.count("<pre>") == 1
