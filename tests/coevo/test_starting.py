"""Starter campaigns, seeds added later, and campaigns that start from another run."""

import re
from importlib.metadata import version

import pytest

import coevo
from coevo.running.inputs import read_inputs
from coevo.running.seeds import read_seeds
from coevo.settings.campaign import load_campaign
from coevo.terminal.starter import Starter, write_starter
from tests.coevo.campaigns import cli, run_exported, write_campaign


@pytest.mark.parametrize(
    "starter",
    [
        Starter(),
        Starter(suite="homebench", template="few_shot"),
        *(Starter(suite=name) for name in ("role_sql", "attribution", "own")),
    ],
)
def test_a_starter_campaign_needs_no_data_and_overwrites_nothing(tmp_path, starter):
    write_starter(tmp_path, starter)
    campaign = load_campaign(tmp_path / "campaign.toml")
    inputs = read_inputs(campaign)
    assert len(inputs.splits.test) >= 40 and len(read_seeds(campaign, inputs)) == 1
    with pytest.raises(coevo.InputError, match="exists already"):
        write_starter(tmp_path, starter)


def test_init_finds_the_columns_of_a_data_file_and_says_so(tmp_path):
    rows = "".join(f"{n},what is {n} and {n} in all?,{2 * n}\n" for n in range(20))
    (tmp_path / "my sums.csv").write_text(f'id,"the ""sum""",total\n{rows}')
    said = cli("init", tmp_path / "new", "--data", tmp_path / "my sums.csv").stdout
    suite = load_campaign(tmp_path / "new" / "campaign.toml").suite
    assert (suite.input, suite.target, suite.scorer) == (['the "sum"'], "total", "numeric")
    assert 'Target     "total"' in said and 'Left out   "id"' in said
    assert re.search(r"Request  what is (\d+) and \1 in all\?\n  Target   \d+", said)
    arguments = "init", tmp_path / "bad", "--data", tmp_path / "my sums.csv", "--target", "totl"
    assert 'Did you mean "total"' in cli(*arguments, status=2).stderr
    assert not (tmp_path / "bad").exists()


def test_seeds_are_named_by_as_little_of_their_paths_as_tells_them_apart(tmp_path):
    write_starter(tmp_path, Starter())
    paths = [tmp_path / name for name in ("old/agent.py", "new/agent.py", "new/other.py")]
    for path in paths:
        path.parent.mkdir(exist_ok=True)
        path.write_text("def run(task, client, tools):\n    return 'x'\n")
    campaign = load_campaign(tmp_path / "campaign.toml")
    harness = campaign.harness.changed(seeds=[*map(str, paths), "template:direct"])
    seeds = read_seeds(campaign.changed(harness=harness), read_inputs(campaign))
    assert list(seeds) == ["old/agent.py", "new/agent.py", "other.py", "template:direct"]


def test_a_seed_added_later_joins_the_run_and_its_export_routes_its_own_client(
    tmp_path, server, embedded
):
    file = write_campaign(tmp_path, server.url, 40, "[search]\noperators = []")
    coevo.run(file, tmp_path / "run", test=False, progress=False)
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "shown.txt").write_text("team_1")
    (tmp_path / "mine" / "harness.py").write_text(
        "import openai\n"
        "own = openai.OpenAI(base_url='http://127.0.0.1:9/v1')\n"
        "def run(task, client, tools):\n"
        "    messages = [{'role': 'assistant', 'content': open('shown.txt').read()}]\n"
        "    reply = own.chat.completions.create(model='x', messages=messages)\n"
        "    return reply.choices[0].message.content"
    )
    file.write_text(file.read_text().replace('"agent.py"', '"agent.py", "mine"'))
    run = coevo.run(file, tmp_path / "run", test=False, progress=False)
    assert [(a.operator, a.dev_score > 0) for a in run.attempts()] == [
        ("seed", False),
        ("seed", True),
    ]
    assert (
        run_exported(run.export(tmp_path / "agent"), "--verify")
        == "12 of 12 answers are as recorded."
    )


def continuing(folder, server, other, episodes=150):
    folder.mkdir()
    return write_campaign(folder, server.url, episodes, f'[search]\nstart_from = "{other}"')


def test_a_campaign_starts_from_anothers_best_and_recalls_its_designs(tmp_path, server, embedded):
    first = coevo.run(write_campaign(tmp_path, server.url), tmp_path / "first", progress=False)
    file = continuing(tmp_path / "next", server, first.path)
    second = coevo.run(file, tmp_path / "second", progress=False)
    best, report = first.attempt("best"), second.report()
    first.path.rename(tmp_path / "moved")
    assert coevo.run(file, second.path, progress=False).report().test == report.test
    assert report.baseline.harness == best.child.harness
    assert report.test.reused and report.test.opened == 1 and "inherited" in report.notes[-1]
    proposal = next(attempt for attempt in second.attempts() if attempt.operator == "mutate")
    assert f"-{best.id} (mutate" in second.dialogue(proposal.id)[0].sent[0]["content"]


@pytest.mark.parametrize(
    ("split", "seen"), [("TRAIN", "18 were in that run's train"), ("DEV", "12 in its dev")]
)
def test_a_run_that_saw_this_test_is_refused_even_at_one_remove(
    tmp_path, server, embedded, split, seen
):
    def run(file, name):
        return coevo.run(file, tmp_path / name, test=False, progress=False).path

    first = run(write_campaign(tmp_path, server.url, 20), "first")
    between = continuing(tmp_path / "b", server, first, 40)
    for name in ("train", "dev"):
        data = between.with_name(f"{name}.csv")
        data.write_text(data.read_text().replace(name.upper(), f"OTHER {name}"))
    last = continuing(tmp_path / "c", server, run(between, "second"))
    test = last.with_name("test.csv")
    test.write_text(test.read_text().replace("TEST", f"{split.lower()}:"))
    last.with_name("dev.csv").write_text(between.with_name("dev.csv").read_text())
    with pytest.raises(coevo.InputError, match=seen):
        run(last, "third")
    assert not (tmp_path / "third").exists()


def test_init_asks_for_the_flags_that_it_needs_and_takes_them(tmp_path):
    rows = "".join(f"Tasse {n};cup {n};{n + 1},125\n" for n in range(20))
    (tmp_path / "a.csv").write_text(f"de;en;kg\n{rows}")
    command = ["init", tmp_path / "new", "--data", tmp_path / "a.csv"]
    for flags in (["--target", "kg"], ["--input", "de", "--input", "en"], ["--decimal-mark", ","]):
        assert flags[0] in cli(*command, status=2).stderr
        command += flags
    cli(*command)
    suite = load_campaign(tmp_path / "new" / "campaign.toml").suite
    assert (suite.input, suite.scorer, suite.decimal_mark) == (["de", "en"], "numeric", ",")


def test_the_version_is_printed():
    assert cli("--version").stdout == f"coevo {version('coevo')}\n"
