"""Where a round's rows come from, for harnesses of several kinds in the real sandbox."""

import json
import re
from collections import Counter
from random import Random

import pytest

from archive.errors import AttemptFailed
from archive.records import Harness
from coevo.reporting.training import admission_result, learning_facts
from evaluators.runtime.tool_calls import tool_schema
from evaluators.suite import Toolbox
from harness_gen.builtin.patching import add_edit
from meta_agent.training.rollouts import least_trained_first
from meta_agent.training.teacher import Teacher
from tests.meta_agent.learner import Learner
from tests.rig import Scripted, hasty_gateway, table, task, tickets

ASK = """
def ask(client, *texts):
    messages = [{"role": "user", "content": text} for text in texts]
    reply = client.chat.completions.create(model="policy", messages=messages)
    return reply.choices[0].message.content

def run(task, client, tools):
"""
PLAIN = ASK + "    return ask(client, task.prompt)"
CALCULATOR = ASK + "    return str(eval(ask(client, task.prompt)))"
IN_STAGES = ASK + '    return ask(client, "Plan: " + ask(client, task.prompt), "Now answer.")'
SUMS = [task(f"add {n} and {n + 20}", str(2 * n + 20)) for n in range(12)]
OWN = {"sft": {"sources": ["own"]}}


def last(messages):
    return messages[-1]["content"]


def numbers(messages):
    return re.findall(r"\d+", messages[0]["content"])


@pytest.fixture
def learner(rig):
    def made(train, reply, **options):
        return Learner(rig(train=train, **options), lambda messages, _: reply(messages))

    return made


def sources(rows):
    return Counter(source for source, _, _ in rows)


def test_references_give_a_row_for_every_task_and_cost_no_sampling(learner):
    train = tickets(60)
    model = learner(train, lambda _: "no idea")
    rows = model.one_round(PLAIN, dev_score=0.0)
    assert {(last(m), reply) for _, m, reply in rows} == {(t.prompt, t.answer) for t in train}
    assert model.rig.ledger.spent.episodes == len(model.rig.provider.requests) == 8  # the pilot
    result = admission_result(model.rig.store)
    assert result.sources == {"reference": 60}
    assert "60 reference answers" in dict(learning_facts(result, None))["Training"]


def test_a_replay_is_not_counted_as_the_pairings_own_result(learner):
    model = learner(tickets(20), lambda _: "no idea")
    model.one_round(PLAIN, dev_score=0.0)
    log, seed = model.rig.runner.log, model.rig.store.attempts.all()[0].child
    assert not any(log.solved_by(seed, "train").values()) and log.counts(seed) == {"train": 8}
    assert {rate for rate, _ in log.solve_rates("train").values()} == {0}


@pytest.mark.parametrize("settings", [OWN, {"shows_labels": False}])
def test_references_are_not_used_unless_they_are_allowed(learner, settings):
    model = learner(tickets(36), lambda _: "team_0")
    rows = model.one_round(PLAIN, **settings)
    assert sources(rows) == {"own": 6} and {reply for _, _, reply in rows} == {"team_0"}


def test_a_reference_that_the_harness_would_not_turn_into_a_right_answer_gives_no_row(learner):
    with pytest.raises(AttemptFailed, match="only 0 replies"):
        learner(tickets(12), lambda _: "no idea").one_round(PLAIN + ".upper()")


def test_a_reference_is_put_in_the_frame_that_the_harness_parses(learner):
    harness = "import json" + ASK + '    return json.loads(ask(client, task.prompt))["team"]'
    rows = learner(tickets(24), lambda _: '{"team": "team_0"}').one_round(harness)
    assert sources(rows) == {"reference": 24}
    assert {json.loads(reply)["team"] for _, _, reply in rows} == {f"team_{n}" for n in range(6)}


@pytest.mark.parametrize("layout", ["messages", "one text"])
def test_no_rows_prompt_holds_its_own_answer_as_an_example(learner, layout):
    train = tickets(12)
    shown = [(t.prompt, t.answer) for t in train[:2]]
    if layout == "messages":
        turns = [
            {"role": r, "content": c}
            for p in shown
            for r, c in zip(("user", "assistant"), p, strict=True)
        ]
        harness = PLAIN.replace("messages = [", f"messages = {turns} + [")
    else:
        text = "".join(f"Q: {prompt}\nA: {answer}\n\n" for prompt, answer in shown)
        harness = ASK + f"    return ask(client, {text!r} + 'Q: ' + task.prompt)"
    model = learner(train, lambda _: "no idea")
    asked = {last(messages).rpartition("Q: ")[2] for _, messages, _ in model.one_round(harness)}
    assert asked == {t.prompt for t in train[2:]}
    assert admission_result(model.rig.store).refused == {"answer_in_prompt": 2}


def test_an_expression_that_the_harness_evaluates_is_trained_on(learner):
    def adds_even_numbers(messages):
        return ("-" if int(numbers(messages)[0]) % 2 else "+").join(numbers(messages))

    model = learner(SUMS, adds_even_numbers)
    own = model.one_round(CALCULATOR, **OWN)
    assert sorted(reply for _, _, reply in own) == sorted(f"{n}+{n + 20}" for n in range(0, 12, 2))
    # By default the model's own working still comes first, and references only fill in.
    assert sources(model.one_round(CALCULATOR)) == {"own": 6, "reference": 6}


def test_a_reply_that_is_mapped_is_trained_on_even_if_it_maps_to_the_default(learner):
    harness = ASK + '    return {"B": "team_1"}.get(ask(client, task.prompt), "team_0")'
    train = [task(f"case {n}", f"team_{n % 2}") for n in range(8)]
    rows = learner(train, lambda m: "AB"[int(numbers(m)[0]) % 2]).one_round(harness, **OWN)
    assert Counter(reply for _, _, reply in rows) == {"A": 4, "B": 4}


def test_a_reply_that_the_harness_ignores_is_not_trained_on(learner):
    harness = ASK + '    ask(client, "Muse on " + task.prompt)\n    return ask(client, task.prompt)'

    def reply(messages):
        return "Hm." if "Muse" in last(messages) else str(sum(map(int, numbers(messages))))

    rows = learner(SUMS, reply).one_round(harness, **OWN)
    assert sorted(reply for _, _, reply in rows) == [t.answer for t in SUMS]


def plans_then_adds(messages):
    if len(messages) == 1:
        return "I should take {} together with {}, and see".format(*numbers(messages))
    return str(sum(map(int, numbers(messages))))


def test_both_stages_of_a_harness_are_trained_on(learner):
    rows = learner(SUMS, plans_then_adds).one_round(IN_STAGES, **OWN)
    assert Counter(len(messages) for _, messages, _ in rows) == {1: 12, 2: 12}


def test_a_reference_answers_only_the_last_stage(learner):
    rows = learner(SUMS, lambda m: plans_then_adds(m) if len(m) == 1 else "0").one_round(IN_STAGES)
    assert sources(rows) == {"reference": 12}
    assert all(messages[0]["content"].startswith("Plan: I should") for _, messages, _ in rows)


def test_a_reply_that_was_rejected_and_asked_for_again_is_not_trained_on(learner):
    harness = ASK + (
        "    reply = ask(client, task.prompt)\n"
        '    return reply if reply.isdigit() else ask(client, task.prompt, reply, "Digits only.")'
    )

    def reply(messages):
        return "Gladly, one moment" if len(messages) == 1 else str(sum(map(int, numbers(messages))))

    assert all(reply.isdigit() for _, _, reply in learner(SUMS, reply).one_round(harness, **OWN))


def test_an_outvoted_expression_is_not_trained_on(learner):
    harness = ASK + "    return str(sorted(eval(ask(client, task.prompt)) for _ in range(3))[1])"
    asked = Counter()

    def reply(messages):
        asked[last(messages)] += 1
        return ("-" if asked[last(messages)] == 1 else "+").join(numbers(messages))

    rows = learner(SUMS, reply).one_round(harness, **OWN)
    assert len(rows) == 12 and all("+" in reply for _, _, reply in rows)


def test_each_part_of_a_split_request_gets_its_item_and_a_tools_abstentions_are_not_taught(
    learner, tmp_path
):
    def item(n):
        return f"lamp_{n}" if n % 3 else "none"

    def request(n):
        return f"Please light lamp {n}."

    train = [task(request(n), item(n)) for n in range(30)]
    train += [
        task(f"{request(n)[:-1]}; {request(n + 1)}", f"{item(n)}, {item(n + 1)}")
        for n in range(30, 60, 2)
    ]
    harness = add_edit(Harness(files={"harness.py": PLAIN}), "split_request", BOUNDARY="; ")
    settings = {
        "TOOL": "has",
        "ARGUMENT": "lamp",
        "LIST_FORM": ("", ", ", ""),
        "ABSTENTION": "none",
    }
    lamps = {"has": lambda lamp: lamp.startswith("lamp_")}
    tools = [tool_schema("has", "Say whether the lamp exists.", lamp="Its name.")]
    suite = table(tmp_path).changed(tools=lambda _: Toolbox(tools, lamps))
    model = learner(train, lambda _: "lamp_x", suite=suite)

    def taught(rows):
        return {(last(messages), reply) for _, messages, reply in rows}

    assert taught(model.one_round(harness)) == {(request(n), item(n)) for n in range(60)}
    checked = model.one_round(add_edit(harness, "check_with_tool", **settings))
    assert taught(checked) == {(request(n), item(n)) for n in range(60) if n % 3}


def test_a_teacher_corrects_one_turn_and_only_its_verified_replies_are_kept(learner):
    model = learner(SUMS, lambda m: "I have no plan" if len(m) == 1 else plans_then_adds(m))

    def teaches_all_but_the_first(request):
        return (
            "1 and 1"
            if numbers(request.messages)[:1] == ["0"]
            else plans_then_adds(request.messages)
        )

    teacher = Teacher(
        "big", hasty_gateway(Scripted(teaches_all_but_the_first), model.rig.ledger), 99
    )
    rows = model.one_round(IN_STAGES, teacher=teacher, shows_labels=False)
    assert sources(rows) == {"teacher": 11}
    assert all(reply.startswith("I should take") for _, _, reply in rows)


def test_a_round_on_references_stays_within_a_budget_in_tokens(learner):
    rows = learner(tickets(100), lambda _: "?", caps={"tokens": 10_000}).one_round(PLAIN, 0.0)
    assert 2000 < sum(len(json.dumps(messages) + reply) for _, messages, reply in rows) <= 3000


def test_a_budget_in_episodes_alone_also_limits_the_rows_from_references(learner):
    rows = learner(tickets(100), lambda _: "?", caps={"episodes": 70}).one_round(PLAIN, 0.0)
    assert len(rows) == 70


def test_a_round_favours_rare_labels_and_the_least_trained_tasks_of_each():
    train = [task(f"t{n}", "rare" if n < 20 else "usual") for n in range(200)]
    trained = Counter(t.id for t in train[::2])
    first = least_trained_first(train, trained, Random(0))[:40]
    assert 9 <= sum(t.answer == "rare" for t in first) <= 11
    assert sum(trained[t.id] for t in first) <= 1
