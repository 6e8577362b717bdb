"""The viewer in Chromium, while a run goes on, stops, or is replaced by another."""

import shlex
import shutil
import subprocess
import threading

import pytest
from playwright.sync_api import expect

import coevo
from tests.browser import viewing, watched_page
from tests.coevo.campaigns import command, write_campaign
from tests.invented_run import invent_run
from tests.rig import after_the_probe
from tests.staged_run import CROSSOVER, SEED, WINNER, going_on, stage_run


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """One viewer serves every test's run, and finds each of them when it appears."""
    folder = tmp_path_factory.mktemp("runs")
    stage_run(folder / "first")
    with viewing(folder) as url:
        yield folder, url


@pytest.fixture
def live(browser, runs, request):
    """Gives the page, a function that opens one of the run's views, and the run's stage."""
    folder, url = runs
    run = stage_run(folder / request.node.name, tested=False)
    with going_on(run) as stage, watched_page(browser, url) as (page, site):
        yield page, lambda view: page.goto(f"{site}/runs/{run.name}/{view}"), stage


def test_a_run_that_replaces_another_in_its_folder_is_shown_instead(browser, tmp_path):
    run = invent_run(tmp_path / "run", 2)
    with viewing(run) as url, watched_page(browser, url) as (page, _):
        expect(page.locator("#verdict")).to_contain_text("Verdict:")
        shutil.rmtree(run)
        expect(page.locator("main")).to_contain_text("is not a run folder")
        with going_on(stage_run(run, tested=False)):
            expect(page.get_by_role("status")).to_have_text("running")
            expect(page.locator("#verdict")).to_contain_text("No verdict yet")
            expect(page.locator("#verdict")).to_contain_text(WINNER)
        # This time, the viewer may never see the folder empty.
        shutil.rmtree(run)
        stage_run(run)
        expect(page.locator("#verdict")).to_contain_text("beats the seed on 16")
        expect(page.get_by_role("status")).to_have_text("not running")


def test_a_killed_run_says_so_and_gives_the_command_that_resumes_it(
    browser, runs, server, tmp_path
):
    (folder, url), asked = runs, threading.Event()
    server.reply = after_the_probe(lambda _: asked.set() or threading.Event().wait(60))
    arguments = ["run", str(write_campaign(tmp_path, server.url)), "--out", str(folder / "killed")]
    with (
        subprocess.Popen(command(*arguments)) as engine,
        watched_page(browser, url) as (page, site),
    ):
        try:
            assert asked.wait(200)
            page.goto(f"{site}/runs/killed/")
            expect(page.get_by_role("status")).to_have_text("running")
        finally:
            engine.kill()
        expect(page.get_by_role("heading", level=1)).to_contain_text("its process was killed")
        expect(page.locator(".command")).to_have_text(shlex.join(["coevo", *arguments]))


@pytest.mark.parametrize("refused", ["Say OK.", "DEV"])
def test_a_refused_key_is_the_headline(browser, runs, server, embedded, tmp_path, refused):
    (folder, url), name = runs, f"refused {refused[:3]}"
    server.reply = lambda messages: 401 if refused in messages[-1]["content"] else "team_0"
    with pytest.raises(coevo.Stopped):
        coevo.run(write_campaign(tmp_path, server.url), folder / name, progress=False)
    with watched_page(browser, url) as (page, _):
        page.get_by_role("link", name=name).click()
        expect(page.get_by_role("heading", level=1)).to_contain_text("refused its key")
        expect(page.locator(".advice")).to_contain_text("Check the key")
        assert shlex.split(page.locator(".command").inner_text())[-1] == str(folder / name)


def test_the_row_being_read_stays_in_place_as_attempts_arrive(live):
    page, open_view, stage = live
    stage.go_on(40)
    open_view("attempts")
    row = page.locator("tbody tr").nth(25)
    row.evaluate("row => row.scrollIntoView()")
    row = page.locator(f"tr[data-key='{row.get_attribute('data-key')}']")
    top = row.bounding_box()["y"]
    stage.go_on(20)
    expect(page.locator("#list")).to_contain_text("66 in all")
    assert row.bounding_box()["y"] == pytest.approx(top, abs=2)

    # These would push it to the next page, so the list waits until the reader asks.
    stage.go_on(100)
    expect(page.locator("#behind")).to_be_visible()
    assert row.bounding_box()["y"] == pytest.approx(top, abs=2)
    page.locator("#behind").click()
    expect(page.locator("#list")).to_contain_text("166 in all")


def test_the_lineage_keeps_its_zoom_as_attempts_arrive(live):
    page, open_view, stage = live
    open_view("lineage")
    box, ranges = page.locator("figure[data-drawn] .nsewdrag").bounding_box(), []

    def note_range():
        ranges.append(
            page.evaluate("[chart.plot.layout.xaxis.range, chart.plot.layout.yaxis.range]")
        )

    note_range()
    page.mouse.move(box["x"] + 0.3 * box["width"], box["y"] + 0.3 * box["height"])
    page.mouse.down()
    page.mouse.move(box["x"] + 0.7 * box["width"], box["y"] + 0.7 * box["height"], steps=5)
    page.mouse.up()
    note_range()
    revision = page.locator("body").get_attribute("data-revision")
    stage.go_on(10)
    expect(page.locator("body")).not_to_have_attribute("data-revision", revision)
    while page.evaluate("chart.points.length") < 16:
        page.wait_for_timeout(100)
    note_range()
    assert ranges[0] != ranges[1] == ranges[2]


def test_the_grid_keeps_its_scroll_as_attempts_arrive(live):
    page, open_view, stage = live
    stage.go_on(30)
    open_view("grid")
    page.locator(".scrolls").evaluate("box => box.scrollTo(400, 0)")
    stage.go_on(3)
    expect(page.locator("thead th[scope=col]")).to_have_count(35)
    assert page.locator(".scrolls").evaluate("box => box.scrollLeft") == 400


def test_gains_follow_the_scores_when_an_estimate_is_revised(live):
    page, open_view, stage = live
    open_view("attempts")
    row, crossover = page.locator(f"tr[data-key='{CROSSOVER}']"), stage.store.attempts[CROSSOVER]
    expect(row).to_contain_text("not improved")
    stage.store.save(crossover.changed(dev_score=0.8))
    expect(row.locator("td").nth(4)).to_have_text("+1.0")
    expect(row.locator("td").nth(2)).to_have_text("improved")


def test_a_chosen_filter_applies_to_attempts_that_arrive(live):
    page, open_view, stage = live
    open_view("attempts")
    page.locator("[name=operator]").select_option("mutate")
    stage.go_on(2)
    stage.attempt("feedbeef", "mutate", [SEED], 0.1, "A new edit.")
    expect(page.locator("tbody tr")).to_have_count(4)
    expect(page.locator("[name=operator]")).to_have_value("mutate")


def test_search_results_follow_the_run(live):
    page, open_view, stage = live
    open_view(f"search?q={WINNER}")
    expect(page.locator("tbody .tag.best")).to_have_count(1)
    stage.attempt("feedbeef", "mutate", [WINNER], 0.9, "A better edit.")
    expect(page.locator("tbody .tag.best")).to_have_count(0)


def test_the_timeline_shows_an_attempt_in_flight_until_it_ends(live):
    page, open_view, stage = live
    fields = {"outcome": "unfinished", "dev_n": 0, "complete": False, "ended_s": None}
    begun = stage.attempt("feedbeef", "mutate", [SEED], None, "Think first.", **fields)
    open_view("timeline")
    expect(page.locator("#unfinished")).to_contain_text("In flight")
    expect(page.locator("[data-lane=Harness] a.unfinished")).to_have_count(1)
    stage.store.save(begun.changed(outcome="invalid", ended_s=70))
    expect(page.locator("#unfinished")).not_to_contain_text("Think first.")
    expect(page.locator("[data-lane=Harness] a.invalid")).to_have_count(1)
