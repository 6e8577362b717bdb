import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from archive.errors import InputError
from evaluators.data.splits import make_splits
from evaluators.suites.attribution.answers import answer_text, blamed, speaker
from evaluators.suites.attribution.suite import Attribution, AttributionSettings
from evaluators.suites.attribution.tools import Trace
from harness_gen.templates import build_template
from model_ops.checkpoints.facts import ModelFacts
from model_ops.jobs import RequestRefused
from tests.rig import percentages


def load(path, **settings):
    suite = Attribution(AttributionSettings(name="attribution", data=path, **settings))
    return suite, suite.read(path)


def write_elephant(folder, label, texts=("first", "second", None)):
    folder.mkdir(parents=True)
    steps = [
        {"step_id": n, "agent_name": f"A{n}", "input": "unused"}
        | {"tool_logs": None if text else [{"name": "look"}]}
        | {"output": {"choices": [{"message": {"content": text}}]}}
        for n, text in enumerate(texts, start=1)
    ]  # fmt: skip
    metadata = {"task_instruction": folder.name, "mistake_agent": "A2", "mistake_step": label}
    (folder / "step_records.json").write_text(json.dumps(steps))
    (folder / "trace_metadata.json").write_text(json.dumps(metadata | {"ground_truth": "42"}))


def test_trace_elephant_counts_from_one_and_its_dirty_labels_are_named(tmp_path):
    for name, label in {"a": "2", "b": "Step 2", "c": "none", "d": "0"}.items():
        write_elephant(tmp_path / "runs" / name, label)
    suite, tasks = load(tmp_path)
    assert [(task.answer, task.subset) for task in tasks] == [(answer_text("A2", 2), "runs")] * 2
    assert list(tasks[0].inputs) == ["steps"] and tasks[0].inputs["steps"][1:] == [
        {"step": 2, "agent": "A2", "text": "second"},
        {"step": 3, "agent": "A3", "text": 'Tool calls: [{"name": "look"}]'},
    ]
    assert suite.notes()[0].endswith("no step that they have: 2, in runs/c, runs/d.")
    assert load(tmp_path, show_right_answer=True)[1][0].inputs["right_answer"] == "42"
    (tmp_path / "runs" / "a" / "step_records.json").unlink()
    with pytest.raises(InputError, match=r"step_records\.json cannot be read"):
        load(tmp_path)


def test_a_call_that_the_log_cuts_short_is_read_whole_from_the_reply(tmp_path):
    def call(name, arguments):
        return {"id": name, "function": {"name": name, "arguments": arguments}}

    whole, only_logged = call("type", '{"text": "it\'s late", "box": 7}'), call("wait", "{}")
    step = {"agent_name": "A2", "tool_logs": [call("type", '{"text": "it'), only_logged]}
    step["output"] = {"choices": [{"message": {"content": None, "tool_calls": [whole]}}]}
    write_elephant(tmp_path / "a", "1")
    (tmp_path / "a" / "step_records.json").write_text(json.dumps([step]))
    (read,) = load(tmp_path)[1][0].inputs["steps"]
    assert json.loads(read["text"].removeprefix("Tool calls: ")) == [whole, only_logged]


@given(
    st.lists(st.tuples(st.text("AB_", min_size=1), st.text().map(str.strip)), min_size=1),
    st.booleans(), st.randoms(),
)  # fmt: skip
def test_who_and_when_counts_from_zero_in_both_layouts(tmp_path_factory, turns, named, random):
    history = [
        {"content": text}
        | ({"name": who, "role": "user"} if named else {"role": f"{who} (thought)"})
        for who, text in turns
    ]
    at, file = random.randrange(len(turns)), tmp_path_factory.mktemp("trace") / "1.json"
    labels = {"mistake_agent": turns[at][0], "mistake_step": str(at), "mistake_reason": "SECRET"}
    file.write_text(json.dumps({"question": "Why?", "history": history} | labels))
    suite, (task,) = load(file)
    step = suite.tools(task).call("read_step", {"step": at}).result
    assert (speaker(step["agent"]), step["text"]) == turns[at] and "SECRET" not in str(task.inputs)
    assert suite.grade(task, answer_text(step["agent"], at)).score == 1


@given(
    st.from_regex(r"[A-Z][a-z]{1,5}([-_ ][A-Z][a-z]{1,4})?", fullmatch=True), st.integers(0, 999),
    st.sampled_from([
        "Agent Name: {a}\nStep Number: {n}\nReason for Mistake: the agent: it skipped step: 1000",
        "**Agent Name:** {a}\n**Step Number:** {n}.", "Step: {n}, Agent: {a} (thought)",
        '{{"agent_name": "{a}", "step_number": {n}, "explanation": "so"}}',
        "Step by step: check each agent: all.\n1. Agent Name: {a} | Step Number:\n{n} - it erred",
        "<think>Agent: Z9</think>agent: {a}\nstep: Step {n}",
    ]),
)  # fmt: skip
def test_the_blamed_agent_and_step_are_read_in_any_usual_form(agent, step, form):
    assert blamed(form.format(a=agent, n=step)) == (agent, step)


@pytest.mark.parametrize(
    "answer",
    [
        "Agent Name: A2, A1\nStep Number: 2, 1",
        "Agent: A2\nStep: 2\nAgent: A1\nStep: 1",
        "A2 2",
        "Agent Name: A2 (or A1)\nStep Number: 2 (or 1)",
        "Step: 2-3",
    ],
)
def test_naming_several_is_naming_none(tmp_path, answer):
    write_elephant(tmp_path / "a", "2")
    suite, (task,) = load(tmp_path)
    assert suite.grade(task, answer).score == 0


def test_tools_page_through_and_search_a_long_trace():
    steps = [{"step": n, "agent": "A", "text": "ab" * 4000 + f"Needle {n}."} for n in range(60)]
    trace = Trace(steps)
    listed = [step["step"] for page in (1, 2, 3) for step in trace.list_steps(page)["steps"]]
    assert listed == list(range(60)) and "error" in trace.list_steps(4)
    assert "".join(trace.read_step(7, page)["text"] for page in (1, 2, 3)) == steps[7]["text"]
    (hit,) = trace.search_trace("needle 7.")["hits"]
    assert (hit["step"], hit["on_page"]) == (7, 3) and "0 to 59" in trace.read_step(60)["error"]


def finds_the_slip(request):
    """A model that can add, and that refuses a long prompt."""
    text = request.messages[-1]["content"]
    if len(text) > 2000:
        raise RequestRefused("too long")
    sums = re.findall(r"Step (\d+), (\w+): (\d+) (. \d+) = (\d+)", text)
    wrong = [
        (who, int(n)) for n, who, a, b, c in sums if int(a) + int(b.replace(" ", "")) != int(c)
    ]
    if half := re.search(r"up to step (\d+)", text):
        return "First" if wrong[0][1] <= int(half[1]) else "The second half."
    if "Yes or No" in text:
        return "Yes, it does." if wrong else "No. Yes, it is sound."
    return answer_text(*wrong[0])


@pytest.mark.parametrize("name", Attribution.templates)
def test_each_published_baseline_finds_a_planted_slip_in_a_trace_too_long_to_send(
    rig, tmp_path, name
):
    suite, tasks = load(tmp_path / Attribution.write_sample(tmp_path)["data"])
    engine = rig(finds_the_slip, suite=suite, max_calls=200)
    for task in tasks[:3]:
        task.inputs["steps"][0]["text"] += " and so on" * 300
        episode = engine.play(
            build_template(name, suite, tasks, ModelFacts("policy", hosted=True)), task
        )
        assert episode.score == 1, episode.feedback


@pytest.mark.parametrize("log", [0, 1])
def test_both_logs_score_as_officially_and_exactly(public_data, log):
    wanted = json.loads((public_data / "reference" / "who_and_when_scores.json").read_text())[log]
    folder = public_data / "who_and_when" / wanted["subset"]
    suite, tasks = load(folder)
    _, *parts = re.split(
        r"Prediction for (\d+\.json):", (public_data / "reference" / wanted["file"]).read_text()
    )
    said = dict(zip(parts[::2], parts[1::2], strict=True))
    found = percentages(suite, tasks, [said[file.name] for file in sorted(folder.iterdir())])
    assert len(tasks) == wanted["n"] and not suite.notes()
    assert found["agent_accuracy_official"] == wanted["official_agent"]
    assert found["step_accuracy_official"] == wanted["official_step"]
    assert found["step_accuracy"] == wanted["exact_step"]


def test_answers_that_fool_the_official_scorer_get_what_they_deserve(public_data):
    suite, tasks = load(public_data / "who_and_when" / "Algorithm-Generated")
    speakers = [[step["agent"] for step in task.inputs["steps"]] for task in tasks]
    found = percentages(suite, tasks, [answer_text("_".join(names), 105) for names in speakers])
    assert round(found["step_accuracy_official"]) == 54 and found["agent_accuracy_official"] > 98
    assert found["score"] == found["step_accuracy"] == found["agent_accuracy"] == 0
    found = percentages(suite, tasks, [answer_text(names[0], 1) for names in speakers])
    assert (round(found["agent_accuracy"], 1), round(found["step_accuracy"], 1)) == (49.2, 27.0)


def test_no_question_is_in_two_splits_though_both_subsets_and_formats_have_it(public_data):
    folders = [public_data / "who_and_when", public_data / "traceelephant"]
    settings = AttributionSettings(name="attribution", data=folders)
    splits = make_splits(Attribution(settings), settings, 0)
    sides = [splits.train, splits.dev, splits.test]
    questions = [{task.prompt for task in side} for side in sides]
    assert (
        sum(map(len, sides)) == 185 and sum(map(len, questions)) == len(set.union(*questions)) < 150
    )
    (elephant,) = [task for side in sides for task in side if task.subset.startswith("captain")]
    assert elephant.answer == answer_text(elephant.inputs["steps"][4]["agent"], 5)
