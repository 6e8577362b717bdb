"""An existing agent goes through init, a search, an export and a patch, with no change to it."""

import subprocess
from contextlib import chdir
from pathlib import Path

import pytest

import coevo
from archive.records import Harness
from coevo.exporting.patch import harness_patch
from coevo.running.inputs import read_inputs
from coevo.running.seeds import read_seeds
from coevo.settings.campaign import load_campaign
from coevo.terminal.starter import Starter, write_starter
from harness_gen.files import read_harness, write_harness
from tests.coevo.campaigns import run_exported
from tests.coevo.quick_cli import quick_cli
from tests.rig import tickets

AGENT = """import anthropic

client = anthropic.Anthropic()


def answer(text):
    messages = [{"role": "user", "content": text}]
    return client.messages.create(model="x", max_tokens=20, messages=messages).content[0].text
"""


def write_tickets(file):
    file.write_text("text,label\n" + "".join(f"{t.prompt},{t.answer}\n" for t in tickets(48)))
    return file


def apply(patch, folder):
    """From a subfolder of a repository, where a patch with git's own headers would be skipped."""
    subprocess.run(["git", "init", "-q", folder.parent], check=True)
    subprocess.run(["git", "apply"], input=patch.encode(), cwd=folder, check=True)


def test_an_agent_is_searched_exported_and_patched(tmp_path, server, embedded):
    (mine := tmp_path / "mine").mkdir()
    (mine / "my_agent.py").write_text(AGENT)
    data = write_tickets(mine / "tickets [new].csv")
    model = "--model", "openai/scripted", "--api-base", server.url
    quick_cli("init", mine, "--data", data, "--agent", f"{mine}/my_agent.py:answer", *model)
    file = mine / "campaign.toml"
    file.write_text(file.read_text().replace("episodes = 3000", "episodes = 90"))
    run = coevo.run(file, mine / "runs" / "first", test=False, progress=False)
    assert run.harness("baseline").files.keys() == {"harness.py", "my_agent.py"}
    assert run.attempt("best").dev_score > run.attempt("baseline").dev_score

    quick_cli("export", run.path, "baseline", "--to", tmp_path / "seed")
    assert read_harness(tmp_path / "seed" / "harness").files == run.harness("baseline").files
    assert "answers are as recorded" in run_exported(tmp_path / "seed", "--verify")
    assert "which is not its best" in (tmp_path / "seed" / "README.md").read_text()

    patch = quick_cli("export", run.path, "--patch").stdout
    assert "tools.examples" in patch.partition("---")[0]
    apply(patch, mine)
    assert {name: (mine / name).read_text() for name in run.harness().files} == run.harness().files


def test_a_patch_reproduces_any_change_to_the_files(tmp_path):
    before = {
        "harness.py": "a\r\nb\r\n",
        "gone.txt": "x",
        "my notes.md": "-- a\x0cb\nc",
        "é.txt": "",
    }
    after = {"harness.py": "a\r\nc", "new/one.txt": "y\n", "my notes.md": "c\n", "é.txt": "ü\n"}
    write_harness(Harness(files=before), tmp_path / "seed")
    apply(harness_patch(Harness(files=before), Harness(files=after)), tmp_path / "seed")
    assert read_harness(tmp_path / "seed").files == after


@pytest.mark.parametrize(
    ("agent", "source"),
    [
        ("bot.py:run", "def run(text, loud=False): return 'yes'"),
        ("my-bot.py:answer", "async def answer(text): return 'yes'"),
        ("app/bot.py:answer", "from .words import answer"),
    ],
)
def test_the_wrapper_calls_the_agent(tmp_path, rig, agent, source):
    package = {"app/__init__.py": "", "app/words.py": "answer = lambda text: 'yes'"}
    write_harness(Harness(files=package | {agent.partition(":")[0]: source}), tmp_path / "mine")
    data = write_tickets(tmp_path / "tickets.csv")
    write_starter(tmp_path / "new", Starter(data=data, agent=f"{tmp_path}/mine/{agent}"))
    campaign = load_campaign(tmp_path / "new" / "campaign.toml")
    (seed,) = read_seeds(campaign, read_inputs(campaign)).values()
    assert rig().play(seed).answer == "yes"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"agent": "bot.py"}, "as in my_agent.py:answer"),
        ({"agent": "other.py:answer"}, "other.py cannot be read"),
        ({"agent": "bot.py:anser"}, "It has: answer, needs_two"),
        ({"agent": "bot.py:needs_two"}, "only the request's text"),
        ({"agent": "bot.py:answer", "template": "direct"}, "Keep one"),
        ({"agent": "bot.py:answer", "api_base": "http://127.0.0.1:9"}, "--model"),
        ({"agent": "bot.py:answer", "data": Path("none.csv")}, "none.csv does not exist"),
        ({"agent": "taken/bot.py:answer"}, "is not overwritten"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(tmp_path, options, message):
    source = "def answer(text): ...\ndef needs_two(text, user): ..."
    files = {"bot.py": source, "taken/bot.py": source, "taken/harness.py": "run = None"}
    write_harness(Harness(files=files), tmp_path)
    before = set(tmp_path.rglob("*"))
    with chdir(tmp_path), pytest.raises(coevo.InputError, match=message):
        write_starter(Path("new"), Starter(**options))
    assert set(tmp_path.rglob("*")) == before
