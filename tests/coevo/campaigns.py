import csv
import json
import subprocess
import sys

from tests.rig import DIRECT, tickets

HOSTED = """[suite]
name = "table"
train = "train.csv"
dev = "dev.csv"
test = "test.csv"
input = "text"
target = "label"

[policy]
model = "openai/scripted"
api_base = "{url}"

[harness]
seeds = ["agent.py"]

[budget]
episodes = {episodes}
"""


def write_campaign(folder, url="http://127.0.0.1:9/v1", episodes=130, more=""):
    for split, count in (("train", 24), ("dev", 12), ("test", 18)):
        rows = [(task.prompt, task.answer) for task in tickets(count, split.upper())]
        if split == "dev":
            rows[0] = (rows[0][0], "team_9")  # so that no pairing is ever perfect
        with (folder / f"{split}.csv").open("w", newline="") as file:
            csv.writer(file).writerows([("text", "label"), *rows])
    (folder / "agent.py").write_text(DIRECT)
    (folder / "campaign.toml").write_text(HOSTED.format(url=url, episodes=episodes) + more)
    return folder / "campaign.toml"


def command(*arguments):
    return [sys.executable, "-m", "coevo", *map(str, arguments)]


def cli(*arguments, status=0):
    done = subprocess.run(command(*arguments), capture_output=True, text=True, check=False)
    assert done.returncode == status, done.stderr
    return done


def cli_json(*arguments):
    return json.loads(cli(*arguments, "--json").stdout)


def run_exported(folder, *arguments):
    """With coevo's packages made unimportable, from another folder."""
    hide = "coevo meta_agent harness_gen evaluators model_ops archive"
    script = (
        f"import sys, runpy; sys.modules.update(dict.fromkeys({hide!r}.split())); "
        f"sys.path.insert(0, {str(folder)!r}); runpy.run_path({str(folder / 'run.py')!r})"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, *map(str, arguments)],
        cwd=folder.parent, capture_output=True, text=True, check=False,
    )  # fmt: skip
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()
