"""What is left out of a seed, what refuses it, and what a proposer is shown of it."""

import pytest

import coevo
from archive.records import Harness
from coevo.running.seeds import explaining_ignored_files
from coevo.settings.campaign import load_campaign
from tests.coevo.campaigns import write_campaign
from tests.made_up_secrets import PASSWORD, private_key, random_text
from tests.rig import DIRECT, ModelServer, after_the_probe

TOKEN = random_text(30)


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


@pytest.fixture
def run(tmp_path, server, embedded):
    def start(files, seed="agent", ignore=(), more="", episodes=16):
        file = write_campaign(tmp_path, server.url, episodes, more)
        settings = f'["{seed}"]' + (f"\nignore = {list(ignore)}" if ignore else "")
        file.write_text(file.read_text().replace('["agent.py"]', settings))
        write(tmp_path, {"agent/harness.py": DIRECT} | files)
        return coevo.run(file, tmp_path / "run", test=False, progress=False)

    return start


def seed_files(run):
    return set(run.harness(run.attempts()[0].id).files)


@pytest.mark.parametrize("repository", [{".git/HEAD": ""}, {}])
def test_ignored_files_are_left_out_and_never_read(run, tmp_path, repository):
    rules = {
        ".gitignore": "*.pem\n*.log\n*.bin\nlatest\n",
        "agent/.gitignore": "/secrets.toml\n!keys/\n",
        "agent/notes/.gitignore": "!kept.log\n",
    }
    names = ("secrets.toml", "keys/a.pem", "notes/kept.log", "notes/other.log", "cache/a.txt")
    write(tmp_path, {f"agent/{name}": "x" for name in names})
    (tmp_path / "agent/model.bin").write_bytes(b"\xff" * (5 << 20))
    (tmp_path / "agent/latest").symlink_to("/nowhere")
    done = run(rules | repository, ignore=["cache/"])
    assert seed_files(done) == {"harness.py", "notes/kept.log"}


@pytest.mark.parametrize("rule", ["agent/", "agent/**", "*"])
def test_a_seed_that_is_itself_ignored_works_under_the_other_rules(run, rule):
    files = {".git/HEAD": "", ".gitignore": f"{rule}\n*.pem", "agent/a.pem": "", "agent/b.md": ""}
    assert seed_files(run(files)) == {"harness.py", "b.md"}


def test_a_project_can_be_its_own_seed_if_its_data_is_ignored(run):
    ignore = ["*.csv", "agent*", "run/", "campaign.toml"]
    assert seed_files(run({"harness.py": DIRECT}, ".", ignore)) == {"harness.py"}


@pytest.mark.parametrize(
    ("name", "text", "where"),
    [
        ("secrets.toml", f"[db]\npassword = '{PASSWORD}'", "line 2 holds a password"),
        ("deploy.pem", private_key(), "line 1 holds a private key"),
        ("config.py", f"CRM_TOKEN = '{TOKEN}' +", "line 1 holds a key"),
    ],
    ids=["password", "private key", "key"],
)
def test_a_secret_refuses_the_seed_before_anything_is_sent(run, server, name, text, where):
    with pytest.raises(coevo.InputError, match=f"{name} {where}") as refusal:
        run({f"agent/{name}": text})
    assert not any(value in str(refusal.value) for value in (PASSWORD, TOKEN))
    assert server.bodies == []


def test_an_ignored_module_that_the_agent_imports_is_named_with_its_rule(run):
    files = {
        "agent/.gitignore": "local/\nwandb/",
        "agent/harness.py": f"import helper\n{DIRECT}",
        "agent/helper.py": "from local import limits",
        "agent/local/limits.py": "",
    }
    cause = r"helper.py line 1 imports local/limits.py.*gitignore line 1.*\"!local\""
    with pytest.raises(coevo.InputError, match=cause):
        run(files)
    assert "local/limits.py" in seed_files(run(files, ignore=["!local"]))


def test_a_seed_that_fails_for_want_of_an_ignored_file_says_so(run, tmp_path):
    files = {"agent/harness.py": f"open('rules.md')\n{DIRECT}", "agent/rules.md": ""}
    with pytest.raises(coevo.InputError) as failure:
        run(files, ignore=["*.md"])
    with (
        pytest.raises(coevo.InputError, match=r'rules\.md is left out.*"\*\.md" in harness'),
        explaining_ignored_files(load_campaign(tmp_path / "campaign.toml")),
    ):
        raise failure.value


def test_an_optional_import_of_an_ignored_module_is_accepted(run):
    source = f"try:\n    import local\nexcept ImportError:\n    pass\n{DIRECT}"
    files = {"agent/harness.py": source, "agent/local.py": "", "agent/tool.py": "import local"}
    assert seed_files(run(files, ignore=["local.py"])) == {"harness.py", "tool.py"}


def test_a_continued_run_briefs_neither_the_secrets_nor_the_ignored_files_that_it_stored(
    run, monkeypatch
):
    stored = {"config.py": f"CRM_TOKEN = '{TOKEN}'\n", "private.txt": "the door code\n"}
    stored["harness.py"] = f"from config import CRM_TOKEN\n{DIRECT}".replace(
        "task.prompt", "CRM_TOKEN + task.prompt"
    ).replace("reply.choices[0].message.content", "'team_1'")
    with monkeypatch.context() as earlier_release:
        seeds = {"agent": Harness(files=stored)}
        earlier_release.setattr("coevo.running.reading.read_seeds", lambda *_, **__: seeds)
        run({})
    reply = "notes.md\n```\nBe brief.\n```"
    with ModelServer(after_the_probe(lambda _: reply)) as proposer:
        more = f'[proposer]\nkind = "llm"\nmodel = "openai/x"\napi_base = "{proposer.url}"'
        files = {"agent/private.txt": stored["private.txt"], ".gitignore": "private.txt"}
        done = run(files, more=more, episodes=90)
    sent = repr(proposer.bodies)
    assert "import CRM_TOKEN" in sent and TOKEN not in sent and "door code" not in sent
    child = next(a for a in done.attempts() if a.parents == [done.attempts()[0].id] and a.pairing)
    assert TOKEN not in repr(done.harness(child.id).files)
