"""A finished run stays finished in later releases, until the user changes its campaign."""

import shutil
from pathlib import Path

import pytest

import coevo
from evaluators.data.examples import ExamplePool
from meta_agent.loop.search_loop import SearchLoop
from tests.coevo.campaigns import write_campaign
from tests.coevo.quick_cli import edit_stored_campaign
from tests.rig import DIRECT

STORED = Path(coevo.__file__).parents[1] / "tests" / "archive" / "stored" / "format-1"


def edit(file, old, new):
    file.write_text(file.read_text().replace(old, new))


@pytest.fixture
def file(tmp_path, server, embedded):
    """The campaign of the stored format-1 run, with that run beside it."""
    run = shutil.copytree(STORED, tmp_path / "run")
    edit_stored_campaign(run, lambda stored: stored["policy"].update(api_base=server.url))
    operators = coevo.open(run).settings["search"]["operators"]  # which are no longer the default
    file = write_campaign(tmp_path, server.url, 52, f"[search]\noperators = {operators}\n")
    edit(file, 'target = "label"', 'target = "label"\ndev_size = 4\ntest_size = 4')
    return file


def run(file, **options):
    return coevo.run(file, file.parent / "run", progress=False, **options)


def test_the_same_command_on_a_run_of_format_1_searches_and_tests_no_more(file, server):
    before = coevo.open(file.parent / "run").report()
    after = run(file).report()
    assert not server.bodies
    assert (after.attempts, after.spent, after.test) == (before.attempts, before.spent, before.test)


@pytest.fixture
def searches(monkeypatch):
    """Lists the searches that are started. The stored run's would end at once."""
    started = []

    def listed(loop, run_search=SearchLoop.run):
        started.append(loop)
        return run_search(loop)

    monkeypatch.setattr(SearchLoop, "run", listed)
    return started


def test_a_raised_budget_extends_it_once(file, searches):
    edit(file, "episodes = 52", "episodes = 90")
    run(file)
    run(file)
    assert len(searches) == 1


def test_a_changed_default_does_not_extend_a_run_but_a_removed_key_does(
    tmp_path, server, embedded, searches
):
    file = write_campaign(tmp_path, server.url, 20, "[search]\npatience = 5")
    run(file, test=False)
    edit_stored_campaign(tmp_path / "run", lambda stored: stored["sft"].update(rank=3))
    run(file, test=False)
    assert len(searches) == 1
    run(write_campaign(tmp_path, server.url, 20), test=False)
    assert len(searches) == 2


def test_an_edited_seed_joins_it(file):
    (file.parent / "agent.py").write_text(f"{DIRECT}\nVERSION = 2\n")
    assert [attempt.operator for attempt in run(file).attempts()].count("seed") == 2


def test_a_key_that_the_run_has_never_heard_of_counts_once_it_is_set(file, searches):
    edit_stored_campaign(file.parent / "run", lambda stored: stored["search"].pop("patience"))
    run(file)
    assert not searches
    file.write_text(file.read_text() + "patience = 50")
    run(file)
    assert searches


def test_a_template_that_a_release_has_reworded_is_no_new_seed(
    tmp_path, server, embedded, monkeypatch
):
    file = write_campaign(tmp_path, server.url, 20)
    edit(file, "agent.py", "template:direct")
    first = run(file, test=False)
    reworded = first.harness().changed(files={"harness.py": f"{DIRECT}\nVERSION = 2\n"})
    attempts = first.attempts()
    monkeypatch.setattr(
        "coevo.running.reading.read_seeds", lambda *_: {"template:direct": reworded}
    )
    assert run(file, test=False).attempts() == attempts


def test_an_extension_that_is_stopped_as_it_starts_is_not_taken_for_finished(
    tmp_path, server, embedded, monkeypatch
):
    def interrupt(pool):
        raise KeyboardInterrupt

    run(write_campaign(tmp_path, server.url, 20), test=False)
    file = write_campaign(tmp_path, server.url, 60)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(ExamplePool, "build", interrupt)
        run(file, test=False)
    assert run(file, test=False).report().spent.episodes > 20
