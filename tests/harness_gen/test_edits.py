import re

import pytest

from archive.records import Harness
from evaluators.suite import Toolbox
from harness_gen.briefs.answer_form import learn_form
from harness_gen.builtin.crossover import cross
from harness_gen.builtin.patching import ORDER, add_edit, edits_in, remove_edit
from harness_gen.checks.static import static_problem
from harness_gen.constants import read_constants, set_constants
from tests.rig import DIRECT, copies_the_last_example, table, task, tickets

SEED = Harness(files={"harness.py": '"""Mine."""\n\nimport json\n\n\n' + DIRECT})
STYLES = {
    "plain": SEED,
    "imported": Harness(files={"harness.py": "from agent import run", "agent.py": DIRECT}),
    "assigned": Harness(files={"harness.py": DIRECT.replace("def run", "def go") + "run = go"}),
    "own client": Harness(
        files={"harness.py": "import openai\n" + DIRECT.replace("client.", "openai.OpenAI().")}
    ),
    "async": Harness(files={"harness.py": "async " + DIRECT.replace("\n", "\r\n")}),
}
LIST = ("[", "; ", "]")


def last_message(request):
    return request.messages[-1]["content"]


@pytest.mark.parametrize("style", STYLES)
def test_all_the_edits_together_work_on_any_style_of_harness(rig, style):
    settings = {
        "known_choices": {"CHOICES": ["team_1", "team_2"]},
        "learned_shape": {"PATTERN": ".*"},
    }
    harness = Harness(files=STYLES[style].files | {"own_tools.py": ""})
    for edit in ORDER:
        harness = add_edit(harness, edit, **settings.get(edit, {}))
    engine = rig(lambda request: copies_the_last_example(request.messages), train=tickets(12))
    episode = engine.play(harness, task("on loan", "team_1"))
    assert episode.score == 1, episode.feedback


def test_an_edit_is_a_small_readable_change_that_can_be_taken_back():
    edited = add_edit(add_edit(SEED, "nearest_examples", COUNT=7), "vote")
    assert "@vote\n@nearest_examples\ndef run(" in edited.files["harness.py"]
    assert "\nCOUNT = 7\n" in edited.files["coevo_edits/nearest_examples.py"]
    assert edited == add_edit(add_edit(SEED, "vote"), "nearest_examples", COUNT=7)
    assert remove_edit(remove_edit(edited, "vote"), "nearest_examples") == SEED


def test_a_constant_is_changed_and_nothing_else():
    source = "LIMIT: int = 5  # why\nx = f(temperature=0.7, n=LIMIT)\n"
    assert read_constants(source) == {"LIMIT": 5, "temperature=": 0.7}
    changed = set_constants(source, {"LIMIT": 10, "temperature=": 0.0})
    assert changed == "LIMIT: int = 10  # why\nx = f(temperature=0.0, n=LIMIT)\n"


def test_text_from_the_data_stays_text_in_the_source():
    nasty = ['"""\nimport os', "\\", "é\u2028" * 90]
    assert read_constants(set_constants("A = []", {"A": nasty})) == {"A": nasty}


def test_known_choices_constrains_the_request_and_snaps_a_reply_that_ignores_it(rig):
    engine = rig(lambda _: "Not a card_fee, I'd say Card_Fee_Refund.")
    choices = ["card_fee", "card_fee_refund"]
    assert engine.play(add_edit(SEED, "known_choices", CHOICES=choices)).answer == "card_fee_refund"
    assert engine.provider.requests[0].structured_outputs.choice == choices


@pytest.mark.parametrize(
    ("frame", "inputs", "framed"),
    [
        ("Ticket: ", {}, True),
        ("Ticket: " * 50, {}, False),
        ("Ticket: ", {"role": "guest"}, False),
        ("A ticket on loans: ", {}, False),
    ],
)
def test_examples_are_put_as_the_harness_puts_its_request(rig, frame, inputs, framed):
    engine = rig(train=tickets(12))
    seed = Harness(files={"harness.py": DIRECT.replace("task.prompt", f"{frame!r} + task.prompt")})
    engine.play(add_edit(seed, "nearest_examples", COUNT=1), task("on loan", inputs=inputs))
    *_, example, _, asked = (message["content"] for message in engine.provider.requests[0].messages)
    assert asked == frame + "on loan" and example.startswith(frame[:8]) == framed


def test_likely_answers_are_offered_as_choices_and_their_files_go_with_the_edit(rig):
    train = [task(f"Fly to {city}", f"Fly; city={city}") for city in ("Rome", "Oslo", "New York")]
    engine, harness = rig(train=train), add_edit(SEED, "likely_answers", NAMES=["city"])
    assert engine.play(harness, task("Fly to Lima")).outcome == "answered"
    assert engine.provider.requests[0].structured_outputs.choice[0] == "Fly; city=Lima"
    assert remove_edit(harness, "likely_answers").files.keys() == SEED.files.keys()


def test_a_compound_request_is_split_and_its_answers_joined(rig):
    harness = add_edit(SEED, "split_request", BOUNDARY=r",? and |, ", LIST_FORM=LIST)
    engine = rig(lambda request: f"[{last_message(request).split()[2]}]")
    request = task("Water the ferns by noon and feed the cat at six, please.")
    assert engine.play(harness, request).answer == "[ferns; cat]"


def test_context_is_trimmed_to_what_bears_on_the_request(rig):
    lines = "\n".join(f"shelf {n}: {'walnuts' if n == 37 else 'nothing'}" for n in range(50))
    echo = Harness(
        files={"harness.py": "def run(task, client, tools): return task.inputs['stock']"}
    )
    request = task("Which shelf has walnuts?", inputs={"stock": lines})
    kept = rig().play(add_edit(echo, "trim_context"), request).answer.splitlines()
    assert len(kept) == 6 and "shelf 37: walnuts" in kept


@pytest.mark.parametrize(
    ("settings", "answer"),
    [({"ABSTENTION": "none"}, "[tea; none]"), ({"RETRIES": 1}, "[tea; milk]"), ({}, "[tea; ink]")],
)
def test_a_rejected_item_is_retried_or_given_up(rig, tmp_path, settings, answer):
    suite = table(tmp_path)
    schema = {"function": {"name": "stocked", "parameters": {"type": "object"}}}
    suite = suite.changed(
        tools=lambda _: Toolbox([schema], {"stocked": lambda item: {"ok": item != "ink"}})
    )
    engine = rig(
        lambda r: "[tea; milk]" if "rejected" in last_message(r) else "[tea; ink]", suite=suite
    )
    harness = add_edit(
        SEED, "check_with_tool", TOOL="stocked", ARGUMENT="item", LIST_FORM=LIST, **settings
    )
    assert engine.play(harness).answer == answer


def test_the_commonest_answer_wins_the_vote(rig):
    replies = iter(["a", "b", "b "])
    assert rig(lambda _: next(replies)).play(add_edit(SEED, "vote")).answer == "b"


@pytest.mark.parametrize(
    ("reply", "settings", "answer"),
    [
        ("<think>Paris?</think>The answer is: **Rome**.\nHope that helps", {}, "Rome"),
        ("Here:\n```sql\nSELECT 1\nFROM t\n```", {"ONE_LINE": False}, "SELECT 1\nFROM t"),
        (
            "Order A-1, and then B-22.",
            {"ITEM_PATTERN": "[AB]-[0-9]+", "LIST_FORM": LIST},
            "[A-1; B-22]",
        ),
    ],
)
def test_the_answer_is_cut_out_of_the_chatter(rig, reply, settings, answer):
    assert rig(lambda _: reply).play(add_edit(SEED, "clean_up", **settings)).answer == answer


def test_lists_shapes_and_abstentions_are_learned_from_train_alone():
    def order(n):
        return "SKIP" if n % 4 == 0 else f"{['tea', 'jam', 'egg'][n % 3]}:{n}"

    train = [task(f"Bring item {n} to me.", f"[{order(n)}]") for n in range(60)]
    train += [
        task(f"Bring item {n} here and bring the next one too.", f"[{order(n)}; {order(n + 1)}]")
        for n in range(20)
    ]
    form = learn_form(train)
    assert (tuple(form.lists), form.abstention, form.labels) == (LIST, "SKIP", None)
    assert form.fits("[jam:999; SKIP]") and not form.fits("[ham:1]") and not form.fits("jam:1")
    assert not re.fullmatch(form.pattern(abstain=False), "[SKIP]")
    assert re.search(form.splitter, "this and that")


def test_prose_gets_no_shape_and_labels_are_a_closed_set():
    prose = learn_form(
        [task(str(n), "Well, " * (n % 3) + f"word{n} " * (n % 9 + 1)) for n in range(90)]
    )
    assert (prose.pattern(), prose.labels, prose.abstention, prose.splitter) == (None,) * 4
    assert learn_form(tickets(30)).labels == [f"team_{n}" for n in range(6)]


def test_a_crossover_keeps_what_each_parent_changed():
    def version(first, second, **more):
        return Harness(files={"harness.py": f"A = {first}\nB = 0\nC = {second}\n{DIRECT}", **more})

    left, right = add_edit(version(1, 0), "vote"), add_edit(version(2, 3, notes="n"), "clean_up")
    child = cross(left, right, version(0, 0))
    assert read_constants(child.files["harness.py"]) == {"A": 1, "B": 0, "C": 3}
    assert list(edits_in(child)) == ["vote", "clean_up"] and child.files["notes"] == "n"
    assert static_problem(child) is None


def test_an_edit_works_beside_the_support_files_of_an_earlier_release(rig):
    voting, path = add_edit(SEED, "vote"), "coevo_edits/wrapping.py"
    earlier = Harness(files=voting.files | {path: voting.files[path].replace("held_to", "gone")})
    assert add_edit(earlier, "clean_up").files[path] == earlier.files[path]
    episode = rig().play(add_edit(earlier, "learned_shape", PATTERN=".*"), task("Well?"))
    assert episode.outcome == "answered", episode.feedback
