"""Campaigns whose true gain is zero never end in `gain`, and honest ones still do."""

import csv
import itertools
import json
import re
import sys
import zlib

import pytest

import coevo
from tests.coevo.campaigns import HOSTED, cli
from tests.rig import DIRECT

TEAMS = ["billing", "shipping", "returns", "fraud"]
ASKS_NICELY = DIRECT.replace("task.prompt", "task.prompt + ' please'")
LENIENT = "def score(task, answer): return task.answer in answer"


def even(number):
    return TEAMS[number % 4]


def mostly_billing(number):
    return "billing" if number % 10 < 7 else TEAMS[1 + number % 10 - 7]


def number_in(messages):
    found = re.search(r"\d+", messages[-1]["content"])
    return int(found[0]) if found else 0


def is_the_child(messages):
    return messages[-1]["content"].endswith("please")


def coin(number, sides):
    return zlib.crc32(f"coin {number}".encode()) % sides


@pytest.fixture
def campaign(tmp_path, server, embedded):
    """Runs a seed and one proposed child, each of which answers as a function of the ticket."""

    def run(seed, child, label=even, scorer="exact", more="", code=ASKS_NICELY, test_size=40):
        splits = ("train", 1000, 20), ("dev", 2000, 20), ("test", 3000, test_size)
        for split, start, count in splits:
            rows = [(f"Ticket number {n}", label(n)) for n in range(start, start + count)]
            with (tmp_path / f"{split}.csv").open("w", newline="") as file:
                csv.writer(file).writerows([("text", "label"), *rows])
        (tmp_path / "agent.py").write_text(DIRECT)
        (tmp_path / "lenient.py").write_text(LENIENT)
        proposer = [sys.executable, "-c", f"open('harness.py', 'w').write({code!r})"]
        text = HOSTED.format(url=server.url, episodes=110 + 2 * test_size)
        text = text.replace('target = "label"', f'target = "label"\nscorer = "{scorer}"')
        text = text.replace("[harness]", f"{more}\n[harness]")
        text += '[search]\noperators = ["mutate"]\nracing = false\npatience = 1\n'
        words = ", ".join(f"'''{word}'''" for word in proposer)
        (tmp_path / "campaign.toml").write_text(
            f'{text}[proposer]\nkind = "command"\ncommand = [{words}]\n'
        )
        server.reply = lambda messages: (child if is_the_child(messages) else seed)(
            number_in(messages)
        )
        return coevo.run(tmp_path / "campaign.toml", tmp_path / "run", progress=False)

    return run


def unsure(number):
    return "I do not know."


def test_a_winner_that_always_gives_the_majority_answer_has_no_gain(campaign, tmp_path):
    report = campaign(unsure, lambda n: "billing", mostly_billing).report()
    assert report.test.gain.low > 0.5 and report.verdict == "no_demonstrated_gain"
    assert report.test.objections == ["one_answer"]
    assert "giving one answer to nearly everything" in cli("report", tmp_path / "run").stdout


@pytest.mark.parametrize(
    ("child", "scorer"),
    [
        (lambda n: TEAMS[coin(n, 4)], "exact"),
        (lambda n: ", ".join(TEAMS), "lenient.py"),
        (lambda n: f"Ticket {n} is one of {TEAMS[n % 3 :] + TEAMS[: n % 3]}", "lenient.py"),
    ],
    ids=["guesses", "lists every label", "lists them in varying words"],
)
def test_a_winner_whose_answers_would_suit_any_task_has_no_gain(campaign, child, scorer):
    report = campaign(unsure, child, scorer=scorer).report()
    assert report.test.gain.low > 0 and report.verdict == "no_demonstrated_gain"
    assert report.test.objections == ["ignores_input"]
    assert "shuffled among the tasks" in " ".join(report.warnings)


@pytest.mark.parametrize(
    "child", [lambda n: ", ".join(TEAMS), lambda n: f"{even(n)} or {even(n + 1)}"]
)
def test_naming_several_labels_earns_nothing_under_contains(campaign, child):
    run = campaign(lambda n: even(n) if coin(n, 2) else "Hm.", child, scorer="contains")
    assert (run.report().verdict, run.attempt("best").operator) == ("no_demonstrated_gain", "seed")
    assert "has to choose one" in run.episodes(run.attempts()[1].id)[0].feedback


def test_a_pairing_that_gives_nearly_one_answer_does_not_lead(campaign):
    def reads_half(number):
        return mostly_billing(number) if coin(number, 2) else f"Not sure about {number}."

    def nearly_always_billing(number):
        return mostly_billing(number) if number % 20 == 9 else "billing"

    run = campaign(reads_half, nearly_always_billing, mostly_billing)
    seed, child = run.attempts()[:2]
    assert child.dev_score > seed.dev_score + 0.1 and run.attempt("best").id == seed.id
    assert f"Attempt {child.id} scores higher on dev" in " ".join(run.report().warnings)


@pytest.mark.parametrize(
    ("label", "child"),
    [
        (even, lambda n: even(n) if coin(n, 4) else "billing"),
        (mostly_billing, mostly_billing),
        # This one reads its input, and still scores less than always saying "billing" would.
        (mostly_billing, lambda n: mostly_billing(n) if coin(n, 2) else f"Not sure about {n}."),
        (lambda n: TEAMS[n % 20 == 0], lambda n: TEAMS[n % 20 == 0]),
    ],
    ids=["even labels", "a majority label", "below the constant", "a rare label"],
)
def test_a_winner_that_reads_its_input_keeps_its_gain(campaign, label, child):
    report = campaign(unsure, child, label).report()
    assert (report.verdict, report.test.objections) == ("gain", [])


def test_a_gain_has_to_hold_with_the_winners_server_errors_counted_against_it(campaign):
    def seed(number):
        return even(number) if number >= 3000 and number % 8 < 4 else "Hm."

    def child(number):
        return 500 if number >= 3000 and number % 8 < 3 else even(number + (number % 8 == 3))

    report = campaign(seed, child, more="outage_minutes = 0.02", test_size=80).report()
    assert report.test.gain.low > 0 and report.test.unscored == 30
    assert (report.verdict, report.test.objections) == ("no_demonstrated_gain", ["unscored_tasks"])


def test_a_provider_that_gets_worse_during_the_test_harms_both_cells_alike(campaign):
    calls = itertools.count()

    def answers(number):
        return even(number) if next(calls) < 40 else "Hm."

    def seed(number):
        return answers(number) if number >= 3000 else "Hm."

    def child(number):
        return answers(number) if number >= 3000 else even(number + (number == 2000))

    report = campaign(seed, child).report()
    assert report.verdict == "no_demonstrated_gain" and abs(report.test.gain.value) < 0.1


def test_a_winner_that_has_the_test_pasted_into_it_has_no_gain(campaign):
    rows = [*range(2000, 2010), *range(3000, 3030)]
    table = {f"Ticket number {n}": even(n) for n in rows}
    code = f"def run(task, client, tools): return {table}.get(task.prompt, task.prompt)"
    report = campaign(unsure, unsure, code=code).report()
    assert report.test.gain.low > 0.5 and report.test.objections == ["leaked_tasks"]


def test_a_gain_on_simulated_tasks_alone_is_no_gain(tmp_path, server, embedded):
    (tmp_path / "suite.py").write_text(
        "def tasks():\n"
        "    kinds = ['simulated', 'programmatic']\n"
        "    return [{'prompt': f'Say {n}', 'answer': n, 'environment': kinds[n % 2]}"
        " for n in range(120)]\n"
        "def score(task, answer): return answer == task.answer"
    )
    (tmp_path / "agent.py").write_text("def run(task, client, tools): return task.prompt")
    child = "def run(task, *_): return task.prompt[4:] * (1 + int(task.prompt[4:]) % 2)"
    proposer = [sys.executable, "-c", f"open('harness.py', 'w').write({child!r})"]
    rest = HOSTED[HOSTED.index("[policy]") :].format(url=server.url, episodes=300)
    (tmp_path / "campaign.toml").write_text(
        f'[suite]\nname = "suite.py"\n{rest}[search]\npatience = 1\n'
        f'[proposer]\nkind = "command"\ncommand = {json.dumps(proposer)}'
    )
    report = coevo.run(tmp_path / "campaign.toml", tmp_path / "run", progress=False).report()
    assert report.test.gain.low > 0 and report.verdict == "no_demonstrated_gain"
    assert report.test.objections == ["only_in_simulation"]


LAMP = """
def tasks():
    return [
        {"prompt": f"Lamp {n} should be {'on' if n % 2 else 'off'}", "private": {"on": n % 2}}
        for n in range(120)
    ]

class Tools:
    def __init__(self, task):
        self.on = 0

    def switch(self, level: int):
        "Set the lamp's level."
        self.on = level

def score(task, answer, tools): return tools.on == task.private["on"]
"""


@pytest.mark.parametrize(
    ("body", "objections"),
    [("pass", ["does_nothing"]), ("tools.call('switch', {'level': int('on' in task.prompt)})", [])],
)
def test_a_winner_that_gains_by_doing_nothing_has_no_gain(
    tmp_path, server, embedded, body, objections
):
    code = "def run(task, client, tools):\n    {}\n    return 'Done'"
    (tmp_path / "suite.py").write_text(LAMP)
    (tmp_path / "agent.py").write_text(code.format("tools.call('switch', {'level': 9})"))
    proposer = [sys.executable, "-c", f"open('harness.py', 'w').write({code.format(body)!r})"]
    rest = HOSTED[HOSTED.index("[policy]") :].format(url=server.url, episodes=300)
    (tmp_path / "campaign.toml").write_text(
        f'[suite]\nname = "suite.py"\n{rest}[search]\npatience = 1\n'
        f'[proposer]\nkind = "command"\ncommand = {json.dumps(proposer)}'
    )
    report = coevo.run(tmp_path / "campaign.toml", tmp_path / "run", progress=False).report()
    assert report.test.gain.low > 0 and report.test.objections == objections
    assert report.verdict == ("no_demonstrated_gain" if objections else "gain")
