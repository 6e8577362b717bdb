import sqlite3

import networkx as nx
import pytest

from archive.database import FILE_NAME, Database
from archive.errors import InputError
from archive.formats import MIGRATIONS
from archive.index import DesignIndex
from archive.lineage import lineage
from archive.records import Checkpoint, Harness, Note, Pairing
from archive.store import Store, baseline, leader
from archive.vectors import StoredEmbedder
from tests.rig import embed_words


@pytest.fixture
def store(tmp_path):
    return Store(Database(tmp_path, writable=True))


def test_a_harness_is_named_by_its_content_alone():
    one = Harness(files={"harness.py": "a", "prompt.txt": "b"})
    assert one.id == Harness(files={"prompt.txt": "b", "harness.py": "a"}).id
    assert one.id != Harness(files={"harness.py": "a", "prompt.txt": "b "}).id
    assert one.id != Harness(files={"harness.py": "a", "other.txt": "b"}).id


def test_a_reader_sees_records_while_the_writer_is_open(store, tmp_path):
    attempt = store.next_attempt(operator="seed", hypothesis="first")
    assert Store(Database(tmp_path)).attempts.all() == [attempt]


def test_a_newer_format_is_refused(store, tmp_path):
    sqlite3.connect(tmp_path / FILE_NAME).execute(f"PRAGMA user_version = {len(MIGRATIONS) + 1}")
    with pytest.raises(InputError, match="Upgrade coevo"):
        Database(tmp_path)


def test_a_file_that_is_not_a_database_is_named(tmp_path):
    (tmp_path / FILE_NAME).write_text("not a database, though it is long enough to look like one")
    with pytest.raises(InputError, match=FILE_NAME):
        Database(tmp_path)


def test_a_score_on_part_of_dev_never_leads_and_a_tie_goes_to_the_cheaper(store):
    def add(score, tokens, operator="mutate", complete=True):
        figures = {"dev_score": score, "tokens_per_task": tokens, "complete": complete}
        return store.next_attempt(operator=operator, outcome="improved", **figures)

    seed, _, cheaper = add(0.4, 50, "seed"), add(0.5, 300), add(0.5, 100)
    add(0.5, 95)  # too little cheaper to be worth the further edit
    add(0.9, 10, complete=False)
    assert (baseline(store.attempts.all()), leader(store.attempts.all())) == (seed, cheaper)


def test_lineage_gives_merges_and_crossovers_several_parents(store):
    for key, kind, parents in [
        ("c0", "base", []),
        ("c1", "adapter", ["c0"]),
        ("c2", "merge", ["c1", "c0"]),
    ]:
        store.checkpoints.put(key, Checkpoint(id=key, kind=kind, parents=parents))

    def add(operator, harness, checkpoint, *parents):
        pairing = Pairing(harness=harness, checkpoint=checkpoint)
        return store.next_attempt(
            operator=operator, pairing=pairing, parents=[p.id for p in parents]
        )

    seed = add("seed", "h0", "c0")
    left, right = add("mutate", "h1", "c0", seed), add("mutate", "h2", "c0", seed)
    crossed = add("crossover", "h3", "c0", left, right)
    trained = add("sft", "h3", "c1", crossed)
    merged = add("merge", "h3", "c2", trained, crossed)
    add("mutate", "h0", "c0", left)  # an edit that only undoes another

    graph = lineage(store)
    assert nx.is_directed_acyclic_graph(graph)
    assert set(graph.predecessors("h3")) == {"h1", "h2"}
    assert set(graph.predecessors("c2")) == {"c0", "c1"}
    assert set(graph.predecessors(merged.child.id)) == {
        trained.child.id,
        crossed.child.id,
        "h3",
        "c2",
    }


def test_the_index_is_rebuilt_from_the_store_and_recalls_by_meaning(store):
    index = DesignIndex(store, embed_words)
    for text in ("replies were cut off", "labels were invented", "the harness crashed"):
        attempt = store.next_attempt(operator="mutate", outcome="improved", hypothesis=text)
        index.add(Note(attempt=attempt.id, kind="failure", text=text))
    recalled = DesignIndex(store, embed_words).recall("many invented labels", 2)
    assert recalled[0].attempt.hypothesis == "labels were invented"
    assert recalled[0].similarity > recalled[1].similarity


def test_a_search_finds_steps_on_the_weights_by_their_kind_and_lists_only_the_latest(store):
    index, pairing = DesignIndex(store, embed_words), Pairing(harness="h", checkpoint="c")
    store.harnesses.put("h", Harness(files={"harness.py": ""}))
    for operator in ["mutate", "merge", *["sft"] * 5]:
        attempt = store.next_attempt(operator=operator, outcome="improved", pairing=pairing)
        index.add(Note(attempt=attempt.id, kind="design", text=f"an idea of {operator[0]}"))
    found = index.search("supervised fine-tuning of the weights", 4)
    assert sorted(one.attempt.number for one in found[:3]) == [4, 5, 6]
    assert found[3].attempt.operator == "merge"


def test_an_attempt_whose_id_is_taken_gets_another(store, monkeypatch):
    digests = iter(["aaaaaaaa1", "aaaaaaaa2", "bbbbbbbb3"])
    monkeypatch.setattr("archive.store.content_id", lambda _: next(digests))
    for hypothesis in ("first", "second"):
        store.next_attempt(operator="mutate", hypothesis=hypothesis)
    stored = {attempt.id: attempt.hypothesis for attempt in store.attempts.all()}
    assert stored == {"aaaaaaaa": "first", "bbbbbbbb": "second"}


def test_a_text_is_embedded_once(tmp_path):
    asked = []
    embed = StoredEmbedder(
        Database(tmp_path, writable=True),
        "m",
        lambda texts: asked.extend(texts) or embed_words(texts),
    )
    embed(["one", "two", "one"])
    assert (embed(["three", "two"]) == embed_words(["three", "two"])).all()
    assert asked == ["one", "two", "three"]
