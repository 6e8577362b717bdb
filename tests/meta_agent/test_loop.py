from concurrent.futures import Future

import pytest

from archive.concurrency import wait_for
from archive.episodes import ModelCall, Sampled
from archive.errors import InputError
from archive.index import DesignIndex
from archive.records import Checkpoint, Harness, content_id
from archive.store import leader
from evaluators.data.examples import ExamplePool
from harness_gen.builtin.patching import add_edit
from harness_gen.proposal import Proposal
from meta_agent.loop.search_loop import SearchLoop
from meta_agent.operators.table import build_operators
from meta_agent.selection.ranking import Ranking
from tests.rig import DIRECT, TOPICS, Rig, embed_words, table, tickets

SEED = {"seed": Harness(files={"harness.py": DIRECT})}


def planted_tasks(count, mark):
    """Topic 5 is never solved."""
    return [t.changed(answer=t.answer.replace("5", "1")) for t in tickets(count, mark)]


class PlantedModel:
    """Knows topic 0 unaided, 1 and 2 from examples, 3 if constrained, and 4 once trained."""

    price = None

    def complete(self, checkpoint, request, timeout_s):
        prompt = request.messages[-1]["content"]
        topic = TOPICS.index(prompt.split()[-1])
        shown, held = len(request.messages) > 1, request.structured_outputs is not None
        knows = [True, shown, shown, held, checkpoint != "base", False][topic]
        text = f"team_{topic if knows else 0}"
        sent = "".join(message["content"] for message in request.messages)
        sampled = Sampled(prompt_ids=list(sent.encode()), completion_ids=list(text.encode()))
        return ModelCall(request=request.model_dump(exclude_none=True), text=text, sampled=sampled)


class PlantedCheckpoints:
    def __init__(self, store):
        self.store, self.trained_on = store, []
        store.checkpoints.put("base", Checkpoint(id="base", kind="base"))

    def adds_adapters(self, parents):
        return False

    def keep_only(self, wanted):
        self.kept = set(wanted)

    def _add(self, **fields):
        checkpoint = Checkpoint(id=content_id(len(self.store.checkpoints.all())), **fields)
        self.store.checkpoints.put(checkpoint.id, checkpoint)
        return checkpoint

    def train(self, parent, rows, *_, **__):
        self.trained_on += [bytes(row.prompt_ids + row.completion_ids).decode() for _, row in rows]
        return self._add(kind="adapter", parents=[parent])

    def merge(self, parents, recipe):
        return self._add(kind="merge", parents=parents, recipe=recipe)


@pytest.fixture(scope="module")
def planted(tmp_path_factory, sandbox):
    engine = Rig(
        tmp_path_factory.mktemp("planted"),
        sandbox,
        train=planted_tasks(24, "TRAIN"),
        caps={"episodes": 480},
    )
    engine.gateway._provider, embedded = PlantedModel(), []
    # Every task is as near as any other, so that no edit can just copy a neighbour's answer.
    engine.runner.examples = ExamplePool(
        engine.train, lambda texts: embed_words(["x"] * len(texts))
    )
    index = DesignIndex(engine.store, lambda texts: embedded.extend(texts) or embed_words(texts))
    checkpoints = PlantedCheckpoints(engine.store)
    search = engine.search(
        planted_tasks(12, "HELDOUT"), checkpoints=checkpoints, index=index, test_size=10
    )
    plain, labels = SEED["seed"], [f"team_{n}" for n in range(5)]
    halves = add_edit(plain, "nearest_examples"), add_edit(plain, "known_choices", CHOICES=labels)
    search.add_seeds(SEED | {half.id: half for half in halves}, "base")
    return search, SearchLoop(search).run(), embedded


def test_each_operator_that_applies_scores_a_child_and_the_winner_has_both_halves(planted):
    attempts = planted[0].store.attempts.all()
    scored = {attempt.operator for attempt in attempts if attempt.dev_n}
    assert scored == {"seed", "mutate", "crossover", "select", "sft"}
    assert leader(attempts).dev_score == pytest.approx(5 / 6)


def test_stored_estimates_follow_the_scores_that_they_rest_on(planted):
    attempts = planted[0].store.attempts.all()
    stored = {attempt.id: attempt.dev_score for attempt in attempts if attempt.dev_n}
    assert stored == pytest.approx(
        {k: min(max(v, 0), 1) for k, v in Ranking(attempts).scores.items()}
    )


def test_the_winners_weights_are_kept_and_not_every_others(planted):
    kept, store = planted[0].checkpoints.kept, planted[0].store
    assert leader(store.attempts.all()).child.checkpoint in kept and len(kept) <= 4


def test_the_search_ends_on_its_budget_with_the_tests_share_unspent(planted):
    search, reason, _ = planted
    assert reason == "budget_episodes"
    assert 400 < search.ledger.spent.episodes <= 480 - 4 * 10
    assert sum(a.spent.episodes for a in search.store.attempts.all() if a.dev_n) > 300


def test_no_dev_text_reaches_a_brief_the_index_or_training(planted):
    search, _, embedded = planted
    briefs = "".join(turn.model_dump_json() for turn in search.store.turns.all())
    trained_on = "".join(search.checkpoints.trained_on)
    assert "TRAIN" in briefs and "TRAIN" in trained_on and embedded
    assert "HELDOUT" not in briefs + trained_on + "".join(embedded)


class Listed:
    tries, writes_code, metered = 1, False, False

    def __init__(self, *sources):
        self.sources = list(sources)

    def propose(self, assignment):
        source = self.sources.pop(0) if self.sources else DIRECT
        return Proposal(Harness(files={"harness.py": source}), "A guess")


def test_broken_and_unchanged_proposals_cost_no_dev_episode_and_end_the_search(rig):
    engine = rig(train=tickets(6), caps={"episodes": 1000})
    proposer = Listed("def run(:", "x = 1", "def run(task, client, tools): raise OSError")
    search = engine.search(tickets(6, "dev"), proposer=proposer)
    search.add_seeds(SEED, "hosted")
    assert SearchLoop(search).run() == "barren"
    outcomes = [attempt.outcome for attempt in engine.store.attempts.all()]
    assert outcomes == ["scored", *["invalid"] * 3, *["no_change"] * 7]
    assert engine.ledger.spent.episodes == 6 + 6 + 2


def test_a_parent_with_no_edit_left_is_passed_over_until_the_run_is_continued(rig):
    engine = rig(train=tickets(6), caps={"episodes": 1000})
    search = engine.search(tickets(6, "dev"), operators=["mutate"], protected=["harness.py"])
    search.add_seeds(SEED, "hosted")
    assert SearchLoop(search).run() == "no_operator_applies"
    seed, only = engine.store.attempts.all()
    assert only.outcome == "exhausted"
    assert build_operators(engine.search(tickets(6, "dev")))["mutate"].parents(seed) == [seed]


def test_a_harness_that_cannot_be_edited_is_still_trained(rig):
    engine = rig(train=tickets(6), caps={"episodes": 900})
    checkpoints = PlantedCheckpoints(engine.store)
    search = engine.search(
        tickets(10, "dev"), checkpoints=checkpoints, protected=["harness.py"], patience=2
    )
    search.add_seeds({"seed": Harness(files={"harness.py": solving(5, 1)})}, "base")
    SearchLoop(search).run()
    assert [one.operator for one in search.population.attempts] == ["seed", "mutate", "sft"]


def test_a_proposer_that_never_answers_does_not_outlast_the_minutes(rig):
    engine = rig(train=tickets(2), caps={"seconds": 600})

    class Silent(Listed):
        def propose(self, assignment):
            engine.ledger.caps["seconds"] = 1e-3
            wait_for(Future(), assignment.cancel.check, 60)

    search = engine.search(tickets(2, "dev"), proposer=Silent())
    search.add_seeds(SEED, "hosted")
    assert SearchLoop(search).run() == "budget_minutes"
    assert engine.store.attempts.all()[-1].outcome == "unfinished"


def test_a_task_without_a_score_counts_for_no_contender(rig, tmp_path):
    scorer = "def score(task, answer): return 1 / (answer != 'boom') * (answer == task.answer)"
    (tmp_path / "mine.py").write_text(scorer)
    dodging = "def run(task, client, tools): return 'boom' if '7001' in task.prompt else 'team_0'"
    engine = rig(
        lambda _: "team_0",
        suite=table(tmp_path, scorer="mine.py"),
        train=tickets(1),
        caps={"episodes": 99},
    )
    search = engine.search(tickets(6, "dev"), proposer=Listed(dodging))
    search.add_seeds(SEED, "hosted")
    SearchLoop(search).run()
    seed, child = engine.store.attempts.all()[:2]
    assert (seed.dev_score, seed.dev_n) == (child.dev_score, child.dev_n) == (0.2, 5)


def test_a_child_that_leads_only_by_breaking_the_scorer_is_rejected(rig, tmp_path):
    (tmp_path / "mine.py").write_text("def score(task, answer): return int(answer)")
    marks = "def run(task, client, tools): return {!r}[int(task.prompt.split()[1][:-1]) - 7000]"
    engine = rig(suite=table(tmp_path, scorer="mine.py"), train=tickets(2), caps={"episodes": 40})
    search = engine.search(tickets(8, "dev"), proposer=Listed(marks.format("11??1000")))
    search.add_seeds({"seed": Harness(files={"harness.py": marks.format("11110000")})}, "hosted")
    SearchLoop(search).run()
    seed, child = engine.store.attempts.all()[:2]
    assert (child.outcome, seed.dev_n) == ("invalid", 8) and "breaking the scorer" in child.detail


def test_a_leader_too_costly_to_test_waits_for_a_larger_budget(rig):
    wordy = solving(3, calls=1).replace("model=", "n=15, model=")
    engine = rig(train=tickets(2), caps={"tokens": 5000})
    search = engine.search(tickets(6, "dev"), proposer=Listed(wordy), test_size=40)
    search.add_seeds(SEED, "hosted")
    SearchLoop(search).run()
    seed, child, *later = engine.store.attempts.all()
    assert (child.outcome, child.dev_n, leader([seed, child])) == ("too_costly", 6, seed) and later
    engine.ledger.caps["tokens"] = 50_000
    SearchLoop(search).run()
    assert leader(engine.store.attempts.all()).id == child.id


def test_a_seed_that_crashes_is_bad_input(rig):
    search = rig(train=tickets(6), caps={"episodes": 99}).search(tickets(6, "dev"))
    search.add_seeds(
        {"mine/": Harness(files={"harness.py": "import missing_package\n" + DIRECT})},
        "hosted",
    )
    with pytest.raises(InputError, match=r"(?s)mine/ does not work.*missing_package"):
        SearchLoop(search).run()


def solving(count, calls=0):
    """A harness that is right on the first tasks."""
    return DIRECT.replace("run", "ask") + (
        "def run(task, *rest):\n"
        f"    [ask(task, *rest) for _ in range({calls})]\n"
        "    n = int(task.prompt.split()[1][:-1]) - 7000\n"
        f"    return f'team_{{n % 6}}' if n < {count} else 'none'\n"
    )


def searching(rig, seed, *children, dev=10, **settings):
    engine = rig(train=tickets(2), caps={"episodes": 900})
    search = engine.search(
        tickets(dev, "dev"), proposer=Listed(*children), operators=["mutate"], **settings
    )
    search.add_seeds({"seed": Harness(files={"harness.py": seed})}, "hosted")
    return search


@pytest.mark.parametrize(
    ("settings", "reason", "attempts"),
    [({"patience": 2}, "patience", 4), ({"target_score": 0.6}, "target_score", 2)],
)
def test_patience_and_a_target_end_the_search(rig, settings, reason, attempts):
    search = searching(rig, *map(solving, (1, 6, 2, 3, 9)), **settings)
    assert (SearchLoop(search).run(), len(search.store.attempts.all())) == (reason, attempts)
    assert leader(search.store.attempts.all()).dev_score == 0.6


@pytest.mark.parametrize(("deaths", "outcome"), [(2, "improved"), (3, "failed")])
def test_a_step_that_keeps_killing_the_engine_is_given_up_on(rig, deaths, outcome):
    search, marks = searching(rig, solving(1), solving(6), patience=1), []

    def die(assignment):
        marks.append(search.store.state.under_way)
        raise KeyboardInterrupt

    propose, search.proposer.propose = search.proposer.propose, die
    for _ in range(deaths):
        with pytest.raises(KeyboardInterrupt):
            SearchLoop(search).run()
        search.store.set_state(under_way=marks[-1])  # as a kill would have left it
    search.proposer.propose = propose
    SearchLoop(search).run()
    assert search.store.attempts.all()[1].outcome == outcome


@pytest.mark.parametrize("calls", [0, 1])
def test_weights_are_trained_only_under_a_harness_that_calls_the_model(rig, calls):
    engine = rig(train=tickets(6), caps={"episodes": 900})
    checkpoints = PlantedCheckpoints(engine.store)
    search = engine.search(
        tickets(10, "dev"), checkpoints=checkpoints, operators=["sft"], patience=1
    )
    search.add_seeds({"seed": Harness(files={"harness.py": solving(5, calls)})}, "base")
    SearchLoop(search).run()
    assert len(search.population.by_operator["sft"]) == calls
