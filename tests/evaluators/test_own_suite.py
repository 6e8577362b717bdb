from contextlib import ExitStack, closing

import psutil
import pytest

from archive.errors import InputError, Stopped
from evaluators.data.splits import make_splits
from evaluators.suite import SuiteError
from evaluators.suites.own.suite import OwnSettings, OwnSuite
from tests.rig import DIRECT, task

COUNTER = '''
class Tools:
    def __init__(self, task):
        self.total = task.private["start"]

    def add(self, amount: int, times: int = 1):
        """Add to the total."""
        if amount < 0:
            raise ValueError("only upwards")
        self.total += amount * times // times
        return {"total": self.total}

def score(task, answer, tools):
    return {"score": tools.total == 10, "feedback": f"at {tools.total}", "off": tools.total - 10}
'''


@pytest.fixture
def own(tmp_path):
    with ExitStack() as stack:

        def load(source, **values):
            (tmp_path / "mine.py").write_text(source)
            settings = OwnSettings.model_validate({"name": "mine.py"} | values, context=tmp_path)
            return stack.enter_context(closing(OwnSuite(settings))), settings

        yield load


def test_each_episode_has_its_own_state_which_the_scorer_sees(own, rig):
    engine = rig(suite=own(COUNTER, processes=2)[0])
    harness = """def run(task, client, tools):
    assert not hasattr(task, "private")
    assert "only upwards" in tools.call("add", {"amount": -1})["error"]
    return str([tools.call("add", {"amount": 2})["total"] for _ in range(2)])"""
    tasks = [task("Reach ten.", "", private={"start": start}) for start in range(4, 10)]
    episodes = engine.runner.run(engine.pairing(harness), tasks, "train")
    assert [e.score for e in episodes] == [0, 0, 1, 0, 0, 0]
    assert (episodes[0].answer, episodes[0].feedback) == ("[6, 8]", "at 8")
    assert episodes[0].metrics == {"off": (-2, 1)}
    broken = 'def run(task, client, tools): tools.call("add", {"amount": 1, "times": 0})'
    episode = engine.play(broken, tasks[0])
    assert episode.score is None and "ZeroDivisionError at mine.py line 10" in episode.feedback


def test_a_tools_schema_comes_from_its_signature(own):
    (schema,) = own(COUNTER)[0].tools(task("q")).schemas
    parameters = schema["function"]["parameters"]
    assert schema["function"]["description"] == "Add to the total."
    assert parameters["required"] == ["amount"]
    assert parameters["properties"] == {
        "amount": {"type": "integer"},
        "times": {"type": "integer", "default": 1},
    }


def test_no_way_of_failing_yields_a_score_or_harms_the_next_call(own):
    suite, _ = own(
        "import os, re, time\ndef score(task, answer): return eval(answer)", timeout_s=0.5
    )
    failures = {
        "1 / 0": "ZeroDivisionError", "float('nan')": "not a number", "1e999": "not a number",
        "1.01": "from 0 to 1", "-1": "from 0 to 1", "'1'": "not a number", "None": "not a number",
        "{'score': 1, 'cost': 'high'}": 'metric "cost"', "exit()": "SystemExit",
        "os._exit(0)": "ended its process", "time.sleep(60)": "within 0.5 s",
        "re.match('(a+)+b', 'a' * 99)": "within 0.5 s",  # which would hold a thread's GIL for ever
    }  # fmt: skip
    for answer, message in failures.items():
        with pytest.raises(SuiteError, match=message):
            suite.grade(task("q"), answer)
    assert suite.grade(task("q"), "0.5, 'half'").score == 0.5
    process = psutil.Process(int(suite.grade(task("q"), "0, os.getpid()").feedback))
    suite.close()
    assert not process.is_running()


def test_it_imports_its_neighbours_reads_files_beside_it_and_is_versioned_with_them(own, tmp_path):
    (tmp_path / "evaluators.py").write_text("RIGHT = 1")
    (tmp_path / "words.txt").write_text(" ".join(f"w{n}" for n in range(40)))
    source = """import random, evaluators
def tasks():
    words = open("words.txt").read().split()
    for n, word in enumerate(words):
        yield {"prompt": word, "answer": random.random(), "group": n // 2, "subset": n % 2}
def score(task, answer): return evaluators.RIGHT
"""
    suite, settings = own(source)
    splits = make_splits(suite, settings, 0)
    assert splits == make_splits(*own(source), 0) and {t.subset for t in splits.test} == {"0", "1"}
    assert len({t.group for t in splits.test}) == len(splits.test) / 2 == 5
    assert suite.grade(splits.dev[0], "").score == 1
    (tmp_path / "evaluators.py").write_text("RIGHT = 0")
    assert own(source)[0].version != suite.version
    with suite.tools(splits.dev[0]) as busy, pytest.raises(Stopped, match="changed during the run"):
        busy.score("")
        suite.grade(splits.dev[0], "")  # in a second process, which loads the file anew


def test_it_can_be_given_the_files_of_each_split(own, tmp_path):
    for name in ("a", "b"):
        (tmp_path / name).write_text(" ".join(f"{name}{n}" for n in range(10)))
    source = "def tasks(path): return [{'prompt': word} for word in path.read_text().split()]"
    splits = make_splits(*own(source, train="a", test="b"), 0)
    assert sorted(t.prompt for t in splits.test) == [f"b{n}" for n in range(10)]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("import absent", "ModuleNotFoundError at mine.py line 1"),
        ("def tasks(:", r"SyntaxError.*mine\.py, line 1"),
        ("x = 1", "no function tasks"),
        ("def tasks(): pass", "returned None, not a list"),
        ("def tasks(path): pass", r"suite\.data"),
        ("def tasks(): return ['q']", "task 1 is not a dict"),
        ("def tasks(): return [{'prompt': 'q', 'input': {}}]", 'Did you mean "inputs"'),
        ("def tasks(): return [{'prompt': 'q'}, {'answer': 'a'}]", 'task 2 has no "prompt"'),
        ("def tasks(): return [{'prompt': 'q', 'inputs': 3}]", '"inputs" must be a dict'),
    ],
)
def test_a_faulty_file_gets_a_message_that_names_the_cause(own, source, message):
    with pytest.raises(InputError, match=message):
        make_splits(*own(source), 0)


def test_it_can_be_written_as_people_write_python(own):
    suite, settings = own("""
from __future__ import annotations
import asyncio, dataclasses, functools
KEY = {}

async def tasks():
    for n in range(30):
        KEY[n] = str(n)
        yield {"prompt": "Which is it?", "inputs": {"n": n}, "subset": float("nan")}

@dataclasses.dataclass
class Tools:
    notes: str = "none yet"
    __hash__ = object.__hash__

    @functools.cache
    def read(self, schema: int = 1) -> Unimported:
        return {self.notes: schema}.items()

    async def loop(self):
        self.first = getattr(self, "first", asyncio.get_running_loop())
        return self.first is asyncio.get_running_loop()

def score(task, answer): return {"score": KEY.get(task["inputs"]["n"]) == answer, "reason": "so"}
""")
    one = make_splits(suite, settings, 0).test[0]
    with suite.tools(one) as tools:
        assert tools.call("read", {"schema": 2}).result == [["none yet", 2]] and one.subset is None
        assert tools.call("loop", {}).result and tools.call("loop", {}).result
        grade = suite.grade(one, str(one.inputs["n"]))  # in a second process
    assert (grade.score, grade.feedback) == (1, "so")


LOOKS_UP = """
def tasks():
    return [{"prompt": f"Item {n}?", "answer": "no"} for n in range(4)]

def score(task, answer):
    return answer == task.answer

class Tools:
    def look_up(self, name: str):
        '''Look a name up.'''
        with open("calls.log", "a") as log:
            log.write(name)
        return name == "no"
"""


@pytest.mark.parametrize("allowed", [False, True])
def test_coevo_guesses_at_a_users_tools_only_if_allowed(own, rig, tmp_path, allowed):
    suite, _ = own(LOOKS_UP, allow_guessed_calls=allowed)
    engine = rig(suite=suite, train=suite.read(tmp_path / "mine.py"))
    search = engine.search(engine.train)
    parent = engine.store.next_attempt(operator="seed", pairing=engine.pairing(DIRECT))
    child = engine.store.next_attempt(operator="mutate", parents=[parent.id])
    brief = search.briefer.brief(child, [])
    assert (tmp_path / "calls.log").exists() == bool(brief.tool_samples) == allowed
