import subprocess
import sys
from pathlib import Path

import pytest

import coevo
from coevo.settings.campaign import load_campaign, parse_campaign
from tests.coevo.campaigns import cli, write_campaign

EXAMPLES = sorted((Path(__file__).parents[2] / "examples").glob("*.toml"))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "episodes =",
            "episode =",
            r'line 17: unknown key "budget.episode". Did you mean "episodes"',
        ),
        ("[policy]", "[polcy]", r'line 9: unknown key "polcy". Did you mean "policy"'),
        ("target =", "targt =", r'line 7: .*Did you mean "target"'),
        (
            "[budget]",
            "[budget]\ntimeout_s = 1",
            r"line 17: .*It belongs under .*\[proposer\] or \[harness\]",
        ),
        ("[budget]", '[proposer]\nmodel = "a/b"\n[budget]', r'line 16: .*Set kind = "llm"'),
        ("[budget]", '[proposer]\nkind = "llm"\n[budget]', r"set either model"),
        ("[harness]", '[harness]\nprotect = "agent.py"', r'no file of a seed matches "agent.py"'),
        ('"table"', '"tabel"', r'line 2: suite.name cannot be .tabel.. Did you mean "table"'),
        ("= 130", "= -5", r"line 17: budget.episodes cannot be -5. It should be greater than 0"),
        ("= 130", "= true", r"line 17: budget.episodes cannot be .True"),
        ("episodes = 130", "", r"line 16: budget: set at least one of"),
        ("= 130", "= 40", r"campaign.toml.*too small: the test needs 36"),
        ('"train.csv"', '"trian.csv"', r"line 3: suite.train: .*trian.csv does not exist"),
        ('"label"', '"text"', r"line 2: .*Set suite.target to another column"),
        ('"text"', '["text", "Label"]', r"line 7: .*would see the target"),
        ('"label"', '"lable"', r'train.csv line 2: no column "lable"'),
        ("[policy]", '[policy]\ncheckpoint = "a/b"', r"line 9: policy: set either"),
        ('"agent.py"', '"."', r"train.csv is inside the seed harness"),
        ('"agent.py"', '"campaign.toml"', r"campaign.toml: harness.py does not define run"),
        ('"openai/scripted"', "openai/scripted", r"not valid TOML.*line 10"),
        (
            "[budget]",
            '[proposer]\nkind = "command"\ncommand = ["no-such"]\n[budget]',
            r"no program",
        ),
    ],
)
def test_a_mistake_is_named_with_its_place_before_anything_is_written(tmp_path, old, new, message):
    file = write_campaign(tmp_path)
    file.write_text(file.read_text().replace(old, new))
    with pytest.raises(coevo.InputError, match=message):
        coevo.run(file, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_bad_input_is_one_line_and_status_2(tmp_path):
    for arguments in (("run", tmp_path / "none.toml", "--out", tmp_path / "run"), ("ls", tmp_path)):
        done = cli(*arguments, status=2)
        assert done.stdout == "" and done.stderr.count("\n") == 1 and str(tmp_path) in done.stderr


def test_paths_are_relative_to_the_file_and_stored_settings_read_back(tmp_path):
    proposer = f'[proposer]\nkind = "command"\ncommand = ["{sys.executable}", "agent.py", "-x"]'
    file = write_campaign(tmp_path, more=proposer)
    file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    campaign = load_campaign(file)
    assert campaign.proposer.command == [sys.executable, str(tmp_path / "agent.py"), "-x"]
    stored = campaign.model_dump(mode="json")
    assert parse_campaign(stored, Path("elsewhere/x.toml")).model_dump(mode="json") == stored


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.name)
def test_the_example_campaigns_are_valid(example, public_data, tmp_path):
    (data := tmp_path / "data").mkdir()
    for published in public_data.iterdir():
        (data / published.name).symlink_to(published)
    (data / "homebench_sample.jsonl").touch()  # which its user draws
    (tmp_path / example.name).write_text(example.read_text())
    assert load_campaign(tmp_path / example.name).budget.caps


def test_a_users_module_that_hides_ours_is_named(tmp_path):
    (tmp_path / "evaluators.py").write_text("")
    done = subprocess.run(
        [sys.executable, "-c", "import coevo"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        check=False,
    )
    assert f"{tmp_path / 'evaluators.py'} hides coevo's own" in done.stderr
