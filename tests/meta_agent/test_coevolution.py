"""Whole searches in which harness and weights change together, with a stand-in for the model."""

from itertools import pairwise

import pytest

from archive.errors import AttemptFailed
from archive.records import Harness, Spend
from archive.store import leader
from evaluators.runtime.tool_calls import tool_schema
from evaluators.suite import Toolbox
from harness_gen.builtin.patching import edits_in
from harness_gen.checks.protection import END, START
from harness_gen.proposal import Proposal
from harness_gen.templates.few_shot import few_shot_source
from meta_agent.loop.search_loop import SearchLoop
from tests.meta_agent.learner import Learner
from tests.rig import DIRECT, TOPICS, table, task, tickets

INSTRUCTION = "Name the team. " + "Think of who would know the most about it. " * 5


def topic_of(messages):
    return next((t for t in TOPICS if f" on {t}" in messages[-1]["content"]), None)


def repeats_its_training(messages, rows):
    """It is right on the topics that it was trained on, under the same prompt."""
    known = (r for m, r in rows if (m[:-1], topic_of(m)) == (messages[:-1], topic_of(messages)))
    return next(known, "no idea")


def searched(rig, seed=None, train=None, caps=None, **fields):
    train = train or tickets(48)
    model = Learner(rig(train=train, caps=caps or {"episodes": 400}), repeats_its_training)
    dev = [*tickets(18, "case"), task("beyond anyone", "team_9")]
    search = model.search(dev, **fields)
    source = seed or few_shot_source(INSTRUCTION, train, 32, with_context=False)
    search.add_seeds({"seed": Harness(files={"harness.py": source})}, "hosted")
    SearchLoop(search).run()
    return model, search.store.attempts.all()


def test_training_starts_at_once_under_a_cheap_harness_though_the_seed_solves_nothing(rig):
    model, attempts = searched(rig)
    seed, first = attempts[:2]
    assert (seed.dev_score, first.operator, first.edit) == (0, "adapt", "short_prompt+hints")
    assert leader(attempts).dev_score == 18 / 19
    assert {"short_prompt", "hints"} <= edits_in(
        model.rig.store.harnesses[first.child.harness]
    ).keys()
    assert len(model.rounds[0]) == 48
    for _, (system, user), _ in model.rounds[0]:
        assert system["content"] == "Name the team." and "\nHint: team_" in user["content"]


def test_edits_and_rounds_take_turns_until_training_stops_paying(rig):
    _, attempts = searched(rig, caps={"episodes": 600})
    rounds = [a for a in attempts if a.operator in ("adapt", "sft")][:3]
    assert len(rounds) == 3
    for earlier, later in pairwise(rounds):
        assert "mutate" in [a.operator for a in attempts[earlier.number : later.number]]
    # The second round gained nothing on dev, but did no harm, so its weights are not thrown away.
    assert rounds[1].outcome != "improved" and rounds[2].parents[-1] == rounds[1].id


def test_the_harness_is_left_alone_if_mutate_is_off_or_it_is_protected(rig):
    for settings in ({"operators": ["sft"]}, {"protected": ["harness.py"]}):
        _, attempts = searched(rig, caps={"episodes": 150}, **settings)
        assert len({a.child.harness for a in attempts if a.dev_n}) == 1
        assert leader(attempts).dev_score == 18 / 19


def test_a_prompt_is_not_cut_if_any_of_the_harness_is_protected(rig):
    source = few_shot_source(INSTRUCTION, tickets(48), 32, with_context=False)
    model, attempts = searched(
        rig, seed=f"{source}# {START}\nRULE = 1\n# {END}\n", caps={"episodes": 150}
    )
    assert attempts[1].edit == "hints"
    assert all(messages[0]["content"] == INSTRUCTION for _, messages, _ in model.rounds[0])


def test_with_a_tool_that_checks_answers_the_model_is_never_taught_to_abstain(rig, tmp_path):
    train = [task(f"Light lamp {n}.", f"lamp_{n}" if n % 3 else "none") for n in range(30)]
    schemas = [tool_schema("has", "Say whether the lamp exists.", lamp="Its name.")]
    lamps = {"has": lambda lamp: lamp in {one.answer for one in train}}
    suite = table(tmp_path).changed(tools=lambda _: Toolbox(schemas, lamps))
    model = Learner(rig(train=train, suite=suite, caps={"episodes": 80}), lambda *_: "lamp_x")
    search = model.search([task(f"Now lamp {n}.", f"lamp_{n}") for n in (1, 2)])
    search.add_seeds({"seed": Harness(files={"harness.py": DIRECT})}, "hosted")
    SearchLoop(search).run()
    assert search.store.attempts.all()[1].edit == "check_with_tool:abstain"
    assert {reply for _, _, reply in model.rounds[0]} == {f"lamp_{n}" for n in range(30) if n % 3}


def test_unpromising_edits_wait_only_while_training_could_use_the_whole_budget(rig):
    model, attempts = searched(rig, caps={"episodes": 110})
    search = model.search([*tickets(18, "case"), task("beyond anyone", "team_9")])
    trained, ledger = attempts[1], search.ledger
    search.store.save(search.pacing.rounds[-1].changed(spent=Spend(tokens=10**6, seconds=1)))
    two_passes = 2 * 10**6
    ledger.caps = {"tokens": ledger.spent.tokens + 2 * two_passes}
    assert search.pacing.pays() and search.briefer.brief(trained, []).least_gain < 0
    ledger.caps = {"tokens": ledger.spent.tokens + two_passes // 2}
    assert search.briefer.brief(trained, []).least_gain > 0
    with pytest.raises(AttemptFailed, match="as much as more training") as failure:
        search.proposals.with_child(
            search.store.next_attempt(operator="mutate", parents=[trained.id]), []
        )
    assert failure.value.outcome == "held_back"


def test_a_slow_seed_does_not_make_the_test_take_the_whole_budget(rig, monkeypatch):
    model = Learner(rig(train=tickets(6), caps={"seconds": 600}), repeats_its_training)
    search = model.search(tickets(120, "case"), test_size=200)
    search.add_seeds({"seed": Harness(files={"harness.py": DIRECT})}, "hosted")
    seed = search.store.attempts.all()[0]
    search.arena.run_dev(seed.child)
    search.racer.save_scores(seed.changed(outcome="scored"))
    seconds = {"hosted": 1.1}
    monkeypatch.setattr(
        search.arena,
        "cost",
        lambda pairing, n: Spend(episodes=n, seconds=n * seconds[pairing.checkpoint]),
    )
    search.budget.reserve_for_the_end()
    assert 1.1 * 200 < search.ledger.held_back.seconds < 300

    # What was kept is enough for a trained model that answers briefly, but not for a slow one.
    rows = [([{"role": "user", "content": t.prompt}], t.answer) for t in tickets(6)]
    for each_s, outcome in ((1.5, "too_costly"), (0.2, "improved")):
        made = model.made(rows, kind="adapter", parents=["hosted"])
        seconds[made.id] = each_s
        pairing = seed.child.changed(checkpoint=made.id)
        child = search.store.next_attempt(operator="sft", parents=[seed.id], pairing=pairing)
        search.racer.race(child, proposer_is_metered=False)
        raced = search.store.attempts[child.id]
        assert (raced.outcome, raced.complete) == (outcome, False)


class Rewords:
    tries, writes_code, metered = 1, True, True

    def __init__(self):
        self.briefs = []

    def propose(self, assignment):
        self.briefs.append(assignment.brief)
        system = f'[{{"role": "system", "content": "Version {len(self.briefs)}"}}] + [{{'
        return Proposal(Harness(files={"harness.py": DIRECT.replace("[{", system)}), "Reworded.")


def test_a_proposers_edit_that_would_lose_at_once_is_raced_only_after_training(rig):
    proposer = Rewords()
    _, attempts = searched(rig, seed=DIRECT, proposer=proposer, caps={"episodes": 200})
    adapted, edited = attempts[1:3]
    assert [brief.will_be_trained for brief in proposer.briefs[:2]] == [True, False]
    assert (adapted.operator, adapted.dev_score) == ("adapt", 18 / 19)
    assert edited.operator == "mutate" and edited.dev_gain < 0


def test_siblings_are_merged_more_than_two_at_once_and_never_with_an_ancestor(rig):
    model = Learner(rig(train=tickets(6), caps={"episodes": 200}), repeats_its_training)
    search = model.search(tickets(18, "case"), operators=["merge"])
    search.add_seeds({"seed": Harness(files={"harness.py": DIRECT})}, "hosted")
    seed = search.store.attempts.all()[0]
    for shard in range(3):
        rows = [([{"role": "user", "content": t.prompt}], t.answer) for t in tickets(6)[shard::3]]
        made = model.made(rows, kind="adapter", parents=["hosted"])
        pairing = seed.child.changed(checkpoint=made.id)
        search.store.next_attempt(operator="sft", parents=[seed.id], pairing=pairing, worth=200)
    SearchLoop(search).run()
    best = leader(search.store.attempts.all())
    merged = search.store.checkpoints[best.child.checkpoint]
    assert (best.operator, best.dev_score, len(merged.parents)) == ("merge", 1, 3)
    assert "hosted" not in merged.parents
