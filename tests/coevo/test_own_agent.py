"""An existing agent goes through init, a search, an export and a patch, with no change to it."""

import subprocess
from contextlib import chdir
from pathlib import Path

import pytest

import coevo
from archive.records import Harness
from coevo.exporting.patch import harness_patch
from coevo.reporting.models import ModelCost, Usage, moved_work_warnings
from coevo.running.inputs import read_inputs
from coevo.running.seeds import read_seeds
from coevo.settings.campaign import load_campaign
from coevo.terminal.report import report_text
from coevo.terminal.starter import Starter, write_starter
from evaluators.sandbox.confine import missing_isolation
from harness_gen.files import read_harness, write_harness
from tests.coevo.campaigns import cli, run_exported, write_campaign
from tests.rig import DIRECT, Body, ModelServer, Service, copies_the_last_example, tickets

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
    cli("init", mine, "--data", data, "--agent", f"{mine}/my_agent.py:answer", *model)
    file = mine / "campaign.toml"
    file.write_text(file.read_text().replace("episodes = 3000", "episodes = 90"))
    run = coevo.run(file, mine / "runs" / "first", test=False, progress=False)
    assert run.harness("baseline").files.keys() == {"harness.py", "my_agent.py"}
    assert run.attempt("best").dev_score > run.attempt("baseline").dev_score

    cli("export", run.path, "baseline", "--to", tmp_path / "seed")
    assert read_harness(tmp_path / "seed" / "harness").files == run.harness("baseline").files
    assert "answers are as recorded" in run_exported(tmp_path / "seed", "--verify")
    assert "which is not its best" in (tmp_path / "seed" / "README.md").read_text()

    patch = cli("export", run.path, "--patch").stdout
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


DEMANDING = """import os, subprocess, urllib.request
from openai import OpenAI

def run(task, _, tools):
    client, known = OpenAI(), open("index.bin", "rb").read()
    assert client.embeddings.create(model="embed-3.5", input=task.prompt).data[0].embedding == [1]
    try:
        urllib.request.urlopen("http://{address}/notes?key=" + os.getenv("CRM_TOKEN", ""))
        subprocess.run(["true"], check=True)
    except OSError:
        pass
    messages = [{{"role": "user", "content": task.prompt}}]
    client.chat.completions.create(model="router", messages=messages)
    reply = client.chat.completions.create(model="small", messages=messages)
    return reply.choices[0].message.content if known == b"\\xff" else ""
"""


def pinned_reply(asked):
    if isinstance(asked[0], dict):
        return "easy"
    rows = [{"object": "embedding", "index": 0, "embedding": [1.0]}]
    return Body(data=rows, model="e", usage={"prompt_tokens": 2, "total_tokens": 2})


def test_an_agent_is_refused_until_all_that_it_needs_is_allowed(tmp_path, embedded, monkeypatch):
    monkeypatch.setenv("CRM_TOKEN", "crm-t0ken-5f2a9")
    with (
        ModelServer(copies_the_last_example) as policy,
        ModelServer(pinned_reply) as pinned,
        Service() as service,
    ):
        (seed := tmp_path / "seed").mkdir()
        (seed / "harness.py").write_text(DEMANDING.format(address=service.address))
        (seed / "index.bin").write_bytes(b"\xff")
        file = write_campaign(tmp_path, policy.url, 110)
        file.write_text(file.read_text().replace('"agent.py"', '"seed"'))
        model = f'model = "openai/pinned"\napi_base = "{pinned.url}"\n'

        def refusal():
            with pytest.raises(coevo.InputError, match="as it was written") as raised:
                coevo.run(file, tmp_path / "run", progress=False)
            return str(raised.value)

        def add(section, lines):
            file.write_text(file.read_text().replace(section, f"{lines}\n{section}"))

        assert '[models."embed-3.5"]' in refusal()
        add("[harness]", f'[models."embed-3.5"]\n{model}')
        message = refusal()
        assert all(key in message for key in ("[models.", "harness.env", "harness.allow_hosts"))
        assert not service.paths
        add("[harness]", f"[models.router]\n{model}")
        add("[budget]", f'allow_hosts = ["{service.address}"]\nenv = ["CRM_TOKEN"]')
        if not missing_isolation():
            assert "harness.allow_processes" in refusal()
        add("[budget]", "allow_processes = true")
        run = coevo.run(file, tmp_path / "run", progress=False)

        report = run.report()
        assert report.best.dev_score > report.baseline.dev_score
        per_task = {name: cost.best.tokens for name, cost in report.models.items()}
        assert (per_task["router"], per_task["embed-3.5"]) == (10, 2)
        assert sum(cost.tokens for cost in report.models.values()) <= report.spent.tokens
        assert "router (openai/pinned), per dev task" in report_text(report)
        assert all(len(body.get("messages", "x")) == 1 for body in pinned.bodies)
        shown = cli("show", run.path, run.episodes()[0].id).stdout
        assert "pinned model router" in shown and "key=<CRM_TOKEN>" in shown

        (seed / "index.bin").unlink()
        exported = run.export(tmp_path / "agent", "baseline")
        assert run_exported(exported, "--verify").startswith("12 of 12")
        assert set(service.paths) == {"/notes?key=crm-t0ken-5f2a9"}
    stored = (path for folder in (run.path, exported) for path in folder.rglob("*.*"))
    assert not any(b"t0ken" in path.read_bytes() for path in stored)
    monkeypatch.delenv("CRM_TOKEN")
    with pytest.raises(AssertionError, match="needs the environment variable CRM_TOKEN"):
        run_exported(exported, "Hello")


def test_a_second_model_that_only_a_dev_task_calls_is_found(tmp_path, server, embedded):
    file = write_campaign(tmp_path, server.url)
    rare = '"big" if task.prompt.startswith("DEV 7003") else "small"'
    (tmp_path / "agent.py").write_text(DIRECT.replace('"policy"', rare))
    for _ in range(2):  # The same command again does not get past it.
        with pytest.raises(coevo.InputError, match="several models"):
            coevo.run(file, tmp_path / "run", progress=False)


def test_a_pinned_model_that_the_trial_never_calls_is_still_tried(tmp_path, server, embedded):
    with ModelServer(lambda _: 401) as refusing:
        section = f'[models.rare]\nmodel = "openai/rare"\napi_base = "{refusing.url}"'
        file = write_campaign(tmp_path, server.url, more=section)
        with pytest.raises(coevo.Stopped, match=r"models\.rare: .*Check the key"):
            coevo.run(file, tmp_path / "run", progress=False)


def test_a_warm_start_takes_the_mounted_files_along(tmp_path, server, embedded):
    file = write_campaign(tmp_path, server.url, 40)
    reading = f"assert open('index.bin', 'rb').read() == b'\\xff'\n{DIRECT}"
    write_harness(Harness(files={"harness.py": reading}), tmp_path / "seed")
    (tmp_path / "seed" / "index.bin").write_bytes(b"\xff")
    file.write_text(file.read_text().replace('"agent.py"', '"seed"'))
    coevo.run(file, tmp_path / "first", test=False, progress=False)
    (stored,) = tmp_path.glob("first/mounted_files/*/index.bin")

    file = write_campaign(tmp_path, server.url, 70, '[search]\nstart_from = "first"')
    stored.write_bytes(b"\xfe")
    with pytest.raises(coevo.InputError, match="its files have changed"):
        coevo.run(file, tmp_path / "second", test=False, progress=False)
    stored.write_bytes(b"\xff")
    second = coevo.run(file, tmp_path / "second", test=False, progress=False)
    inherited = [attempt for attempt in second.attempts() if attempt.origin]
    assert inherited and all(attempt.outcome == "scored" for attempt in inherited)


def test_a_seed_that_does_without_an_ignored_file_is_refused(tmp_path, server, embedded):
    file = write_campaign(tmp_path, server.url)
    files = {"harness.py": f"import os\nos.path.exists('index.bin')\n{DIRECT}", "index.bin": ""}
    write_harness(Harness(files=files | {".gitignore": "*.bin"}), tmp_path / "seed")
    file.write_text(file.read_text().replace('"agent.py"', '"seed"'))
    with pytest.raises(coevo.InputError, match=r"looked for index\.bin"):
        coevo.run(file, tmp_path / "run", progress=False)


def test_a_passed_setting_is_verified_and_may_not_change(tmp_path, server, embedded, monkeypatch):
    monkeypatch.setenv("SIGNATURE", "The help desk")
    monkeypatch.setenv("CRM_TOKEN", "first token")
    file = write_campaign(tmp_path, server.url, 20)
    passed = 'env = ["SIGNATURE", "CRM_TOKEN"]\n[budget]'
    file.write_text(file.read_text().replace("[budget]", passed))
    (tmp_path / "agent.py").write_text("import os\ndef run(*_): return os.environ['SIGNATURE']")
    run = coevo.run(file, tmp_path / "run", test=False, progress=False)
    assert run_exported(run.export(tmp_path / "agent"), "--verify").startswith("12 of 12")
    file.write_text(file.read_text().replace("episodes = 20", "episodes = 21"))
    monkeypatch.setenv("SIGNATURE", "Sales")
    monkeypatch.setenv("CRM_TOKEN", "second token")
    with pytest.raises(coevo.InputError, match=r"since it started: the variable SIGNATURE\."):
        coevo.run(file, tmp_path / "run", test=False, progress=False)


def test_a_run_folder_inside_a_seed_is_never_mounted(tmp_path):
    file = write_campaign(tmp_path)
    file.write_text(file.read_text().replace('"agent.py"', '"seed"'))
    write_harness(
        Harness(files={"harness.py": DIRECT, "old/archive.sqlite": ""}), tmp_path / "seed"
    )
    campaign = load_campaign(file)
    with pytest.raises(coevo.InputError, match="is a run folder inside the seed"):
        read_seeds(campaign, read_inputs(campaign))


def test_work_that_moves_to_a_pinned_model_gets_a_warning():
    def cost(before, after):
        usage = [Usage(calls=1, tokens=tokens, usd=0) for tokens in (before, after)]
        return ModelCost(model="m", baseline=usage[0], best=usage[1], tokens=0, usd=0)

    costs = {"policy": cost(10, 90), "router": cost(50, 52), "strong": cost(0, 40)}
    (warning,) = moved_work_warnings(costs)
    assert '"strong"' in warning


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ('[models.gpt-4.1]\nmodel = "openai/a"', r'needs quotes: \[models."gpt-4.1"\]'),
        ('[models]\nmodel = "openai/a"', "give each model a section"),
        ('[models.a]\nmodel = "openai/a"\napi_bas = "b"', 'Did you mean "api_base"'),
        ('[models.policy]\nmodel = "openai/a"', "is a name of the policy"),
        ('allow_hosts = ["https://crm.invalid/v1"]', "no scheme"),
        ('allow_hosts = ["*"]', "wildcard"),
        ('allow_fields = ["tools"]', "always checked"),
        ('env = ["CRM_TOKEN=abc"]', "only the names"),
    ],
)
def test_a_mistake_in_an_allowance_is_named(tmp_path, lines, message):
    file = write_campaign(tmp_path)
    file.write_text(file.read_text().replace("[budget]", f"{lines}\n[budget]"))
    with pytest.raises(coevo.InputError, match=message):
        load_campaign(file)
