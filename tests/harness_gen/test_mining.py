"""Skills, own tools and memory, learned by the builtin proposer and run in the sandbox."""

import re
from random import Random

from archive.episodes import ToolCall
from archive.records import Harness
from evaluators.suites.planner.generator import generate
from evaluators.suites.planner.suite import Planner, PlannerSettings
from harness_gen.briefs.demonstrations import Demonstration
from harness_gen.builtin.patching import add_edit
from harness_gen.builtin.routines import find_routines, source_of
from harness_gen.builtin.skills import write_skills
from harness_gen.templates import build_template
from model_ops.checkpoints.facts import ModelFacts
from tests.rig import DIRECT, Rig, task

SUITE = Planner(PlannerSettings(name="planner"))


def refund(order, owner, amount):
    calls = [
        ToolCall(name="get-order", arguments={"id": order}, result={"by": owner, "sum": amount}),
        ToolCall(
            name="pay",
            arguments={"from": "shop", "to": owner, "sum": amount, "memo": f'Refund "{order}"'},
            result="ok",
        ),
    ]
    return Demonstration([], f"Refund order {order}.", calls)


REFUNDS = [refund(f"A{n}00", f"user{n}", 10 * n) for n in range(1, 4)]


def test_a_routine_is_learned_for_any_tools_and_makes_the_same_calls_on_a_new_case():
    (routine,), module, made = find_routines(REFUNDS), {}, []
    exec(source_of([routine]), module)
    wanted = refund("Z9", "zoe", 77).calls

    def call(name, /, **arguments):
        made.append((name, arguments))
        return wanted[len(made) - 1].result

    module[routine.name](call, id="Z9")
    assert made == [(one.name, one.arguments) for one in wanted]
    assert find_routines(REFUNDS[:2]) == []


def test_a_skill_uses_the_routine_and_without_one_stops_before_it_would_guess():
    (plain,) = write_skills(REFUNDS, [], [], 1).values()
    (joined,) = write_skills(REFUNDS, find_routines(REFUNDS), [], 1).values()
    assert plain == 'Refund order A100.\n\nget-order("A100")\n'
    assert joined == 'Refund order A100.\n\nget_order_and_pay("A100")\nDone.\n'


def copies_the_skill(request):
    """A model that fills the last example's call with the title and the time that it is asked."""
    *_, steps, asked = (message["content"] for message in request.messages)
    values = re.findall(r'"(.*?)"', asked)[:1] + re.findall(r"\d{4}-\S+ \d\d:\d\d", asked)
    return re.sub(r"\(.*\)", str(tuple(values)).replace("'", '"'), steps)


def test_own_tools_and_skills_let_a_model_that_only_copies_move_a_meeting(tmp_path, sandbox):
    tasks = [generate("meeting", Random(n)) for n in range(60)]
    tasks = [one for one in tasks if not one.private.keys() & {"locked", "flaky"}]
    moves = [one for one in tasks if one.solution[1].name == "move_event"]
    rig = Rig(tmp_path, sandbox, copies_the_skill, suite=SUITE, train=tasks[:20], max_tokens=999)
    shown, seed = (
        rig.search([]).briefer.solutions,
        build_template("text_tools", SUITE, tasks, ModelFacts("policy", hosted=False)),
    )
    routines = find_routines(shown)
    skills = write_skills(shown, routines, SUITE.tools(tasks[0]).schemas, 8)
    harness = Harness(files=seed.files | skills | {"own_tools.py": source_of(routines)})
    episode = rig.play(add_edit(add_edit(harness, "skills"), "own_tools"), moves[-1])
    assert moves[-1] not in rig.train and (episode.score, len(episode.model_calls)) == (1, 1)
    called = [step.name for step in episode.steps if step.kind == "tool"]
    assert called == ["find_events", "move_event", "send_message"]


def test_an_own_tool_stops_at_a_step_that_fails_and_says_which(tmp_path, sandbox):
    own = "def both(call, name: str):\n call('delete_file', name=name)\n call('list_files')"
    entry = "def run(t, c, tools): return tools.call('both', {'name': 'x'})['error']"
    files = {"harness.py": entry, "own_tools.py": own}
    rig, one = Rig(tmp_path, sandbox, suite=SUITE), generate("lookup", Random(0))
    episode = rig.play(add_edit(Harness(files=files), "own_tools"), one)
    assert episode.answer.startswith('It stopped at delete_file("x").') and len(episode.steps) == 1


def test_the_memory_edit_shows_corrects_and_forgets_what_the_user_said(tmp_path, sandbox):
    rig = Rig(tmp_path, sandbox, lambda request: request.messages[-1]["content"])
    turns = ["The deploy window is Friday.", "No, the deploy window is Monday.", "When to deploy?"]
    harness = add_edit(Harness(files={"harness.py": DIRECT}), "remember")
    episode = rig.play(harness, task("Our cluster is Vega.", later_turns=turns))
    assert episode.answer == f"Earlier: {turns[1]}\n{turns[2]}"
    turns = ["Forget our cluster.", "Which cluster?"]
    assert rig.play(harness, task("Our cluster is Vega.", later_turns=turns)).answer == turns[1]
