"""The shipped templates, and agents as people write them, in the real sandbox."""

import json
from contextlib import closing

import pytest
from tokenizers import Tokenizer

from archive.records import Harness
from evaluators.sandbox.packages import imported_by, locations
from evaluators.sandbox.pool import Sandbox
from evaluators.suites.homebench.suite import HomeBench, HomeBenchSettings
from harness_gen.constants import read_constants
from harness_gen.templates import GENERAL, build_template
from model_ops.checkpoints.facts import ModelFacts
from model_ops.checkpoints.hub import fetch_model
from tests.rig import SMALL_MODEL, Rig, table, task

OWN_CLIENT = """
from openai import OpenAI

client = OpenAI(base_url="http://127.0.0.1:9/v1", api_key="mine")

def answer(question):
    messages = [{"role": "user", "content": open("prompts/ask.txt").read() + question}]
    chunks = client.chat.completions.create(model="gpt-x", messages=messages, stream=True)
    return "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
"""
ASYNC_CLIENT = """
import asyncio, openai

async def ask_twice(question):
    client, messages = openai.AsyncOpenAI(), [{"role": "user", "content": question}]
    async def streamed():
        async with client.chat.completions.stream(model="gpt-x", messages=messages) as stream:
            return await stream.get_final_completion()
    plain = client.chat.completions.create(model="gpt-x", messages=messages)
    first, second = await asyncio.gather(plain, streamed())
    assert first.choices[0].message.content == second.choices[0].message.content
    return second.choices[0].message.content

def answer(question):
    return asyncio.run(ask_twice(question))
"""
LANGGRAPH = """
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

@tool
def list_devices() -> str:
    "Lists the devices."
    return "a lamp"

model = ChatOpenAI(model="gpt-x", streaming=True).bind_tools([list_devices])
graph = StateGraph(MessagesState)
graph.add_node("agent", lambda state: {"messages": [model.invoke(state["messages"])]})
graph.add_node("tools", ToolNode([list_devices]))
graph.add_edge(START, "agent")
graph.add_conditional_edges("agent", tools_condition)
graph.add_edge("tools", "agent")

def answer(question):
    return graph.compile().invoke({"messages": [("user", question)]})["messages"][-1].content
"""
TWO_LINES = "from agent import answer\ndef run(task, client, tools): return answer(task.prompt)\n"


def uses_a_tool_if_it_may(request):
    if request.tools and request.tool_choice != "none" and request.messages[-1]["role"] != "tool":
        function = {"name": "list_devices", "arguments": "{}"}
        calls = [{"id": "call_0", "type": "function", "function": function}]
        return {"tool_calls": calls, "finish_reason": "tool_calls"}
    return "WRONG" if "CORRECT" in request.messages[-1]["content"] else "done"


@pytest.mark.parametrize("name", GENERAL)
def test_each_template_runs_with_the_suites_instruction_inputs_and_tools(rig, tmp_path, name):
    HomeBench.write_sample(tmp_path)
    suite = HomeBench(HomeBenchSettings(name="homebench", data=[tmp_path]))
    first, *train = suite.read(tmp_path / "data")[:20]
    engine = rig(uses_a_tool_if_it_may, suite=suite, train=train)
    episode = engine.play(
        build_template(name, suite, train, ModelFacts("policy", hosted=True)), first
    )
    assert episode.answer == "done", episode.feedback
    messages = engine.provider.requests[0].messages
    assert messages[0]["content"].startswith(suite.instruction)
    assert (first.inputs["home"] in messages[-1]["content"]) != (
        name in ("few_shot", "function_call")
    )
    shapes = {
        "examples": "examples model",
        "tool_loop": "model tool model",
        "plan_then_act": "model model tool model",
        "draft_then_verify": "model model model",
    }
    assert " ".join(step.kind for step in episode.steps) == shapes.get(name, "model")


@pytest.mark.parametrize(
    ("agent", "calls"),
    [(OWN_CLIENT, 1), (ASYNC_CLIENT, 2), (LANGGRAPH, 2)],
    ids=["own", "async", "langgraph"],
)
def test_existing_code_works_behind_a_two_line_run(tmp_path, agent, calls):
    harness = Harness(files={"harness.py": TWO_LINES, "agent.py": agent, "prompts/ask.txt": "Q: "})
    with closing(Sandbox(2048, tmp_path / "log", imported_by([harness]))) as sandbox:
        episode = Rig(tmp_path, sandbox, uses_a_tool_if_it_may).play(harness)
    assert (episode.answer, len(episode.model_calls)) == ("done", calls), episode.feedback
    assert ("a lamp" in json.dumps(episode.model_calls[-1].request)) == (agent == LANGGRAPH)


@pytest.mark.parametrize(
    ("files", "installed"),
    [
        ({"providers/anthropic.py": "import anthropic"}, ["anthropic"]),
        ({"a/anthropic.py": "import sys, anthropic; sys.path"}, ["anthropic"]),
        ({"lib/words.py": "", "b.py": "import sys; sys.path.append('lib'); import words"}, []),
        ({"src/mine/a.py": "import mine.b"}, []),
    ],
)
def test_a_file_named_after_a_package_does_not_hide_it(files, installed):
    assert imported_by([Harness(files=files)]) == installed


def test_a_package_outside_site_packages_is_readable_unless_the_data_is_in_it(
    tmp_path, monkeypatch
):
    (tmp_path / "my_package").mkdir()
    (tmp_path / "my_package" / "__init__.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    modules = imported_by(
        [Harness(files={"harness.py": "import os, mine, my_package.a", "mine.py": ""})]
    )
    assert locations(modules, [tmp_path / "test.csv"]) == [str(tmp_path / "my_package")]
    assert locations(modules, [tmp_path / "my_package" / "test.csv"]) == []


@pytest.mark.parametrize(
    "answer", ["这是一个很长的回答。" * 12, "3141592653" * 12, "A plain one. " * 12]
)
def test_a_local_seed_leaves_room_for_the_longest_answer_in_any_script(tmp_path, answer):
    seed = build_template(
        "direct", table(tmp_path), [task("Well?", answer)], ModelFacts("policy", hosted=False)
    )
    tokenizer = Tokenizer.from_file(str(fetch_model(SMALL_MODEL) / "tokenizer.json"))
    assert read_constants(seed.files["harness.py"])["MAX_TOKENS"] > len(
        tokenizer.encode(answer).ids
    )
