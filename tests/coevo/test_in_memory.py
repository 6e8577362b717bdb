"""Campaigns that are given as a dict, with their rows, scorer and seeds in memory."""

import functools
import importlib
import sys
import tempfile
import threading
from contextlib import closing
from datetime import datetime
from types import ModuleType

import numpy as np
import pandas as pd
import pytest

import coevo
from coevo.in_memory.fingerprint import fingerprint
from coevo.in_memory.rows import table_of
from coevo.in_memory.seeds import seed_from
from coevo.running.campaign import open_test
from coevo.running.hidden_paths import hidden_paths
from coevo.running.reading import read_campaign
from evaluators.suite import SuiteError, SuiteHung
from evaluators.suites.own.in_process import InProcessScorer
from tests.coevo.campaigns import write_campaign
from tests.rig import ModelServer, task, tickets

ROWS = [{"text": one.prompt, "team": one.answer} for one in tickets(60)]


def campaign(url="http://127.0.0.1:9/v1", seeds=(), **suite):
    return {
        "suite": {"name": "table", "data": ROWS, "input": "text", "target": "team"} | suite,
        "policy": {"model": "openai/scripted", "api_base": url},
        "harness": {"seeds": seeds},
        "budget": {"episodes": 130},
    }


def all_tasks(**suite):
    inputs = read_campaign(campaign(**suite)).inputs
    return inputs.splits.train + inputs.splits.dev + inputs.splits.test


@pytest.fixture
def script(tmp_path, monkeypatch):
    """Runs source as a notebook or script would, and returns its globals."""

    def run(source):
        (file := tmp_path / f"cell_{len(list(tmp_path.iterdir()))}.py").write_text(source)
        monkeypatch.setitem(sys.modules, "__main__", module := ModuleType("__main__"))
        module.__file__ = str(file)
        exec(compile(source, file, "exec"), vars(module))
        return vars(module)

    return run


@pytest.fixture
def own_modules(tmp_path, monkeypatch):
    def write(**sources):
        for name, source in sources.items():
            (tmp_path / f"{name}.py").write_text(source)
        importlib.invalidate_caches()
        written.extend(sources)
        return [importlib.import_module(name) for name in sources][-1]

    written = []
    monkeypatch.syspath_prepend(tmp_path)
    yield write
    for name in written:
        sys.modules.pop(name, None)


def test_a_frames_values_are_those_that_it_shows():
    frame = pd.DataFrame(
        {
            "gaps": [1, None],
            "nullable": pd.array([2**60 + 1, None], dtype="Int64"),
            "single": np.array([1.1, 2], dtype="float32"),
            "kind": pd.Categorical(["a", None]),
            "day": [datetime(2024, 5, 1), None],
            "nested": [np.array([1, 2]), {"flag": np.True_, "gap": np.nan}],
            7: ["NA", "007"],
        },
        index=pd.Index(["x", "y"], name="key"),
    )
    assert repr(table_of(frame, "data").columns) == repr(
        {
            "gaps": [1, None],
            "nullable": [2**60 + 1, None],
            "single": [1.1, 2.0],
            "kind": ["a", None],
            "day": ["2024-05-01", None],
            "nested": [[1, 2], {"flag": True, "gap": None}],
            "7": ["NA", "007"],
            "key": ["x", "y"],
        }
    )
    assert list(table_of(pd.DataFrame({"a": [1, 2]}, index=[9, 4]), "data").columns) == ["a"]


def test_a_dataset_gives_its_selected_rows_with_the_names_of_their_labels():
    from datasets import ClassLabel, Dataset, DatasetDict, Features, List, Value

    label = ClassLabel(names=["no", "yes"])
    features = Features({"label": label, "tags": List(label), "size": Value("float32")})
    values = {"label": [0, 1, -1], "tags": [[], [1, 0], [0]], "size": [0.5, 1.1, None]}
    dataset = Dataset.from_dict(values, features).select([2, 1]).with_format("numpy")
    assert list(table_of(dataset, "data").rows()) == [
        {"label": None, "tags": ["no"], "size": None},
        {"label": "yes", "tags": ["yes", "no"], "size": 1.1},
    ]
    with pytest.raises(coevo.InputError, match="holds the splits train"):
        table_of(DatasetDict(train=dataset), "data")


def test_rows_in_memory_give_the_same_tasks_as_their_file(tmp_path):
    frame = pd.DataFrame(ROWS)
    frame.to_csv(tmp_path / "rows.csv", index=False)
    expected = all_tasks(data=tmp_path / "rows.csv")
    assert len(expected) == 60
    assert all_tasks(data=ROWS) == all_tasks(data=[frame[:20], frame[20:]]) == expected
    assert all_tasks(data=frame.set_index("text")) == expected
    assert all_tasks(data=frame.set_axis([0, 1], axis=1), input=0, target=1) == expected


def test_a_column_that_cannot_be_read_is_an_error_only_if_it_is_used():
    frame = pd.DataFrame(ROWS).assign(picture=object(), a=1, b=2)
    frame = frame.rename(columns={"a": "twice", "b": "twice"})
    assert len(all_tasks(data=frame)) == 60
    with pytest.raises(coevo.InputError, match='data, column "twice": two columns have that name'):
        all_tasks(data=frame, target="twice")
    with pytest.raises(coevo.InputError, match='"picture": row 1 holds a'):
        all_tasks(data=frame, context="picture")


def test_messages_name_the_key_and_the_row():
    rows = [*ROWS[:4], {"text": "What else?", "team": np.nan}, *ROWS[4:]]
    assert "suite.data row 5" in " ".join(read_campaign(campaign(data=rows)).inputs.splits.notes)
    with pytest.raises(coevo.InputError, match=r'^suite.data row 1: no column "tema"'):
        read_campaign(campaign(target="tema"))
    with pytest.raises(coevo.InputError, match=r'^campaign: unknown key "suite.traget"'):
        read_campaign(campaign(traget="team"))
    with pytest.raises(coevo.InputError, match=r"has to take \(task, answer\)"):
        read_campaign(campaign(scorer=lambda answer: 1))


def test_rows_are_off_the_disk_and_their_likely_sources_hidden(tmp_path, monkeypatch):
    (scratch := tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    monkeypatch.chdir(tmp_path)
    sources = [tmp_path / name for name in ("work.ipynb", "rows.csv.gz")]
    for file in (*sources, tmp_path / "notes.md"):
        file.touch()
    read = read_campaign(campaign() | {"proposer": {"kind": "command", "command": ["true"]}})
    assert not list(scratch.iterdir())
    hidden = set(hidden_paths(read.campaign, tmp_path / "run"))
    assert hidden >= set(sources) and tmp_path / "notes.md" not in hidden


SCORERS = """
import functools, re, threading
LIMIT, calls, cache, lock = 0.5, 0, {}, threading.Lock()

def near(a, b, limit):
    return abs(float(a) - float(b)) < limit

def counting(task, answer):
    global calls
    with lock:
        calls += 1
    return cache.setdefault(answer, near(task.answer, answer, LIMIT))

class Scorer:
    def __init__(self, limit):
        self.limit, self.calls = limit, 0
    def __call__(self, task, answer):
        self.calls += 1
        return near(task.answer, answer, self.limit)

def make(limit):
    return lambda task, answer: near(task.answer, answer, limit)

bound = functools.partial(lambda t, a, limit: near(t.answer, a, limit), limit=LIMIT)
scorers = [counting, Scorer(LIMIT), Scorer(LIMIT).__call__, make(LIMIT), bound]
"""


def test_a_scorers_hash_follows_its_code_and_constants_but_not_its_state(script):
    def hashes(source):
        return [fingerprint(scorer) for scorer in script(source)["scorers"]]

    first, used = hashes(SCORERS), script(SCORERS)["scorers"]
    assert all(scorer(task("?", "1"), "1.2") for scorer in used)
    assert list(map(fingerprint, used)) == first == hashes(f"# A comment.\n\n{SCORERS}")
    for old, new in (("0.5", "0.6"), ("< limit", "<= limit")):
        assert not set(first) & set(hashes(SCORERS.replace(old, new)))


def test_a_scorer_in_memory_may_be_async_fail_or_hang():
    async def score(task, answer):
        return {"score": answer == task.answer, "feedback": task["prompt"], "length": len(answer)}

    with closing(InProcessScorer(score, 60)) as scorer:
        grade = scorer(task("Well?"), "yes")
    assert (grade.score, grade.feedback, grade.metrics) == (1, "Well?", {"length": (3, 1)})
    with pytest.raises(SuiteError, match="raised ZeroDivisionError in <lambda>"):
        InProcessScorer(lambda task, answer: 1 / 0, 60)(task("Well?"), "yes")
    released = threading.Event()
    scorer = InProcessScorer(lambda task, answer: answer == "yes" or released.wait(60), 0.01)
    with pytest.raises(SuiteHung):
        scorer(task("Well?"), "no")
    assert scorer(task("Well?"), "yes").score == 1
    released.set()


AGENTS = {
    "helpers and constants": """
import json as j, re, xml.dom.minidom
from collections import Counter
WORDS, SPACE = {"b", "a"}, re.compile(r"\\s+", re.I)
def shout(text): return text.upper()
def count(text): return str(len(TOOLS))
TOOLS = {"shout": shout, "count": count, "tidy": lambda text: SPACE.sub("_", text)}
def agent(text):
    assert xml.dom.minidom and Counter
    return j.dumps([count(text), *sorted(WORDS), *(tool(text) for tool in TOOLS.values())])
""",
    "a default whose variable has changed": """
PREFIX, MARKS = "old", ["!"]
def agent(text, prefix=PREFIX, *, marks=MARKS + ["?"]): return prefix + text + PREFIX + marks[1]
PREFIX = "new"
""",
    "a closure": '''
def make(prefix):
    def inner(text):
        return prefix + """
    indented""" + text
    return inner
agent = make("a")
''',
    "a partial": """
from functools import partial
def say(text, times): return text * times
agent = partial(say, times=2)
""",
    "one of two lambdas": "other, agent = (lambda text: text), (lambda text: text.title())",
    "decorators": """
import functools
def twice(function):
    @functools.wraps(function)
    def wrapper(text): return function(text) * 2
    return wrapper
def bracket(function): return lambda text: f"[{function(text)}]"
@bracket
def inner(text): return text
@functools.cache
@twice
def agent(text): return inner(text)
""",
    "an object's method": """
import collections, decimal, numpy
from dataclasses import dataclass
from typing import Literal
from pydantic import BaseModel
class Reply(BaseModel):
    kind: Literal["plain"] = "plain"
    text: str
@dataclass(frozen=True)
class Style:
    mark: str = "!"
class Bot:
    def __init__(self):
        self.style, self.counts = Style("?"), collections.defaultdict(int, a=2)
        self.numbers = numpy.array([1.5]), decimal.Decimal("0.10")
    def answer(self, text):
        return Reply(text=f"{text}{self.style} {self.counts} {self.numbers}").model_dump_json()
bot = Bot()
bot.counts["b"] += 1
agent = bot.answer
""",
    "a registry": """
TOOLS = []
def register(function):
    TOOLS.append(function)
    function.about = f"tool {len(TOOLS)}"
    return function
@register
def loud(text): return text.upper()
def agent(text): return loud(text) + str([(tool.__name__, tool.about) for tool in TOOLS])
""",
    "a helper called run": """
def run(text): return text[::-1]
def agent(text): return run(text)
""",
    "an agent called run": "def run(text): return text + '!'\nagent = run",
    "an old definition": """
def agent(text): return text + "1"
first = agent
def agent(text): return first(text) + "2"
""",
}


@pytest.mark.parametrize("name", AGENTS)
def test_a_function_answers_in_the_sandbox_as_it_does_at_home(name, script, rig):
    agent = script(AGENTS[name])["agent"]
    episode = rig().play(seed_from(agent, "agent").harness, task("a b"))
    assert episode.answer == agent("a b"), episode.feedback


def test_an_async_agent_and_its_own_client_reach_the_policy(script, rig):
    source = """
import openai
client = openai.AsyncOpenAI(api_key="my-own-key", base_url="http://127.0.0.1:9/v1")
async def agent(text):
    messages = [{"role": "user", "content": text}]
    reply = await client.chat.completions.create(model="any", messages=messages)
    return reply.choices[0].message.content
"""
    harness = seed_from(script(source)["agent"], "agent").harness
    assert rig().play(harness).answer == "yes" and "my-own-key" not in str(harness.files)


@pytest.mark.parametrize(
    ("setup", "complaint"),
    [
        ("import pandas; known = pandas.DataFrame()", "`known`, and the DataFrame in that"),
        (f"known = {ROWS}", "`known`, which holds 27 of the dev and test tasks"),
        ("import threading; known = [threading.Lock()]", "`known`, and the lock in that"),
        ("class known:\n  LIMIT = 1\nknown.LIMIT = 2", "`known.LIMIT` is not what"),
        (
            "from functools import cache\n@cache\ndef known(): 1\nknown = cache(known)",
            "wrapped after",
        ),
        ("", "`known`, which is not defined"),
        ("exec('def known(): pass')", "the source of `known` cannot be read"),
        ("def known(): return open('prompt.txt')", 'names the file "prompt.txt"'),
        ("known = 'sk-ant-api03-' + 'q7Zp2LxV9bN4' * 8", "harness.py line 1 holds"),
    ],
    ids=[
        "frame",
        "answers",
        "object",
        "class",
        "wrapper",
        "undefined",
        "no source",
        "file",
        "secret",
    ],
)
def test_what_cannot_be_carried_over_is_refused_by_name(
    setup, complaint, script, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "prompt.txt").touch()
    agent = script(f"{setup}\ndef agent(text): return str(known)")["agent"]
    with pytest.raises(coevo.InputError, match=r"<function agent\w*>") as refusal:
        read_campaign(campaign(seeds=agent))
    assert complaint in str(refusal.value)


def test_a_table_of_very_short_held_out_requests_is_refused_too(script):
    rows = [{"text": f"{n}+{n}", "team": 2 * n} for n in range(60)]
    source = f"SUMS = {rows}\ndef agent(text): return str(SUMS)"
    with pytest.raises(coevo.InputError, match="`SUMS`, which holds 27"):
        read_campaign(campaign(data=rows, seeds=script(source)["agent"]))


def test_a_module_is_copied_with_its_own_imports_unless_it_has_changed(own_modules, rig, tmp_path):
    module = own_modules(
        my_words="import threading\nLOCK = threading.Lock()\ndef loud(text):\n"
        "    with LOCK: return text.upper()",
        my_agent="import my_words\nEND = '!'\n"
        "def run(task, client, tools): return my_words.loud(task.prompt) + END",
    )
    player = rig()
    for seed, answer in ((module, "HI!"), (module.run, "HI!"), (module.my_words.loud, "HI")):
        harness = seed_from(seed, "agent").harness
        assert set(harness.files) == {"harness.py", "my_words.py"}
        assert player.play(harness, task("hi")).answer == answer
    module.END = "?"
    assert player.play(seed_from(module.run, "agent").harness, task("hi")).answer == "HI?"
    with pytest.raises(coevo.InputError, match=r"`my_agent.END` has another value here"):
        seed_from(module, "agent")
    (tmp_path / "my_agent.py").write_text("\n\ndef run(task, client, tools): return 'other'")
    with pytest.raises(coevo.InputError, match="has changed since `run` was loaded"):
        seed_from(module.run, "agent")


def direct(task, client, tools):
    messages = [{"role": "user", "content": task.prompt}]
    reply = client.chat.completions.create(model="policy", messages=messages)
    return reply.choices[0].message.content


def test_a_run_from_memory_reports_each_attempt_and_is_tested_by_the_same_call(
    tmp_path, server, embedded
):
    aliases, seen, out = {}, [], tmp_path / "run"

    def note(attempt):
        seen.append(attempt)
        raise ConnectionError("the tracker is down")

    def score(task, answer):
        return aliases.get(answer, answer) == task.answer

    run = functools.partial(
        coevo.run, campaign(server.url, direct, scorer=score), out, progress=False, on_attempt=note
    )
    searched = run(test=False)
    finished = [one for one in searched.attempts() if one.outcome != "unfinished"]
    assert sorted(one.id for one in seen) == sorted(one.id for one in finished)
    assert len(seen) > 1 and type(seen[0]) is type(finished[0])
    assert sum("on_attempt raised" in text for text in searched.report().warnings) == 1
    assert searched.settings["suite"]["data"] == ["<rows in memory>"]
    with pytest.raises(coevo.InputError, match=r"suite.data and suite.scorer in memory"):
        open_test(out, progress=False)

    aliases["I do not know."] = "team_1"
    with pytest.raises(coevo.InputError, match="stored answers now score differently"):
        run()
    aliases.clear()
    tested = run()
    assert len(seen) == len(finished) and str(tested).startswith("Verdict: gain")
    assert "&lt;function direct&gt;" in (out / "report.html").read_text()


def test_on_attempt_can_stop_a_run_and_a_function_seed_can_be_tested_later(
    tmp_path, server, embedded
):
    def stop(attempt):
        raise coevo.Stopped("That will do.")

    write_campaign(tmp_path)
    given = campaign(server.url, [direct], data=tmp_path / "train.csv", target="label")
    with pytest.raises(coevo.Stopped, match="That will do"):
        coevo.run(given, tmp_path / "run", progress=False, on_attempt=stop)
    open_test(tmp_path / "run", progress=False)
    assert coevo.open(tmp_path / "run").report().verdict


def test_a_check_shows_its_text_with_markup_escaped(embedded):
    with ModelServer(lambda messages: "<script>$1$</script>") as server:
        check = coevo.check(campaign(server.url, direct), progress=False)
    assert check.tasks == {"train": 33, "dev": 12, "test": 15}
    assert "<script>" in str(check) and "<script>" not in check._repr_html_()
    assert "&lt;function direct&gt;" in check._repr_html_()
