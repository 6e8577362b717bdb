"""The viewer in Chromium, on a real campaign whose tasks hold markup."""

import csv
import re
import subprocess
import threading
import time

import pytest
from playwright.sync_api import expect

import coevo
from coevo.viewer.crowds import CROWD
from tests.browser import viewing, watched_page
from tests.coevo.campaigns import cli, cli_json, command, write_campaign
from tests.invented_run import invent_run
from tests.rig import ModelServer, copies_the_last_example

MARKUP = '</script><img src=x onerror="window.hit=1"><b>bold</b>'
VIEWS = ["/", "/attempts", "/attempts/best", "/diff", "/lineage", "/grid", "/front", "/timeline"]


def press(page, name):
    """By the keyboard alone."""
    target = page.get_by_role("link", name=name).first
    expect(target).to_be_visible()
    for _ in range(80):
        page.keyboard.press("Tab")
        if target.evaluate("link => link === document.activeElement"):
            with page.expect_navigation():
                return page.keyboard.press("Enter")
    pytest.fail(f"Tab does not reach {name}")


def to_a_transcript(page, attempt):
    press(page, attempt)
    press(page, "12 on dev")
    assert "TEST 70" not in page.content()
    press(page, "DEV 70")
    expect(page.locator("#task")).to_contain_text(MARKUP)
    expect(page.locator(".entry.sent").last).to_contain_text(MARKUP)
    assert page.locator("main img, main pre b").count() == 0


@pytest.fixture(scope="module")
def campaign(tmp_path_factory):
    """The model stops answering once the seed has been scored, until `released` is set."""
    folder, released = tmp_path_factory.mktemp("viewed"), threading.Event()

    def reply(messages):
        if len(messages) > 1:
            released.wait(100)
        return copies_the_last_example(messages)

    with ModelServer(reply) as server:
        file = write_campaign(folder, server.url)
        for path in folder.glob("*.csv"):
            heading, *rows = csv.reader(path.read_text().splitlines())
            # Behind the markup, tickets of two splits with one number would be near-duplicates.
            rows = [(f"{MARKUP} {a.replace('x ', f'{path.stem} ')}", b) for a, b in rows]
            with path.open("w", newline="") as table:
                csv.writer(table).writerows([heading, *rows])
        with subprocess.Popen(command("run", file, "--out", folder / "run")) as engine:
            try:
                while engine.poll() is None and not (folder / "run" / "workers.log").exists():
                    time.sleep(0.1)
                with viewing(folder / "run") as url:
                    yield folder / "run", url, released, engine
            finally:
                engine.terminate()


@pytest.fixture
def finished(campaign):
    run, url, released, engine = campaign
    released.set()
    assert engine.wait(200) == 0
    return run, url


def test_a_live_run_is_followed_from_its_set_up_to_its_verdict(browser, campaign):
    run, url, released, _ = campaign
    with watched_page(browser, url) as (page, site):
        expect(page.locator("#verdict")).to_contain_text("on dev")
        expect(page.get_by_role("status")).to_have_text("running")
        assert cli_json("status", run)["running"]
        to_a_transcript(page, seed := coevo.open(run).attempt("baseline").id)
        page.goto(f"{site}/attempts/{seed}/episodes?split=test")
        expect(page.locator("main")).to_contain_text("no such episode")
        assert "TEST 70" not in page.content()

        page.goto(site)
        page.evaluate("window.same = true")
        page.get_by_role("link", name=seed).first.focus()
        released.set()
        expect(page.get_by_role("heading", level=1)).to_contain_text("beats the seed on 18")
        expect(page.get_by_role("status")).to_have_text("not running")
        assert page.evaluate("[window.same, document.activeElement.textContent]") == [True, seed]
        assert page.evaluate("chart.points.length") > 1


def test_a_finished_run_is_read_from_its_verdict_to_two_transcripts(browser, finished):
    run, url = finished
    with watched_page(browser, url) as (page, _):
        cell = coevo.open(run).report().test.cells.both
        expect(page.locator("#cells .winner")).to_contain_text(f"{cell.value:.1%}")
        to_a_transcript(page, coevo.open(run).attempt("best").id)
        press(page, "baseline")
        expect(page.locator(".transcript")).to_have_count(2)


@pytest.mark.parametrize("attempts", [60, 2 * CROWD])
def test_the_lineage_is_read_and_opened_by_keyboard_and_by_pointer(browser, tmp_path, attempts):
    run = invent_run(tmp_path / "run", attempts, MARKUP)
    with viewing(run) as url, watched_page(browser, url) as (page, site):
        page.goto(f"{site}/lineage")
        assert page.evaluate("chart.points.length") == len(coevo.open(run).attempts())
        strokes = page.locator(".shapelayer path").evaluate_all("s => s.map(p => p.style.stroke)")
        assert (len(set(strokes)) > 5) == (attempts > CROWD)
        for key in ("Enter", None):
            page.goto(f"{site}/lineage")
            page.locator("figure[data-drawn]").press("End")
            expect(page.locator(".tip")).to_contain_text("<img src=x")
            chosen, ring = (
                page.locator(".tip b").inner_text()[:8],
                page.locator(".ring").bounding_box(),
            )
            if key:
                page.keyboard.press(key)
            else:
                page.mouse.move(
                    x := ring["x"] + ring["width"] / 2, y := ring["y"] + ring["height"] / 2
                )
                page.mouse.click(x, y, delay=100)
            expect(page).to_have_url(f"{site}/attempts/{chosen}")


def test_the_token_leaves_the_address_bar_and_opens_only_its_own_viewer(browser, finished):
    run, url = finished
    with viewing(run) as other, watched_page(browser, url) as (page, site):
        expect(page).to_have_url(f"{site}/")
        assert page.evaluate("document.cookie") == ""
        second = page.context.new_page()
        assert second.goto(other.partition("?")[0]).status == 403
        expect(second.get_by_role("heading")).to_contain_text("needs its token")
        assert second.goto(other).ok and page.reload().ok


def test_every_view_fits_a_phone_in_the_dark(browser, finished):
    run, url = finished
    episode = coevo.open(run).episodes()[0].id
    phone = {"viewport": {"width": 360, "height": 700}, "color_scheme": "dark"}
    with watched_page(browser, url, **phone) as (page, site):
        for path in [*VIEWS, "/search", "/attempts/best/episodes", f"/episodes/{episode}"]:
            assert page.goto(site + path).ok
            expect(page.locator("figure:not([data-drawn])")).to_have_count(0)
            assert page.evaluate("document.documentElement.scrollWidth") <= 360, path
        expect(page.locator("body")).to_have_css("background-color", "rgb(19, 22, 26)")


def test_search_finds_an_edit_by_its_meaning(browser, finished):
    with watched_page(browser, finished[1]) as (page, site):
        page.goto(f"{site}/search?q=show+it+similar+worked+examples", timeout=120_000)
        expect(page.locator("tbody tr").first).to_contain_text("nearest solved train tasks")


def test_a_run_that_changed_only_the_harness_has_no_rows_for_the_weights(browser, finished):
    run, url = finished
    with watched_page(browser, url) as (page, _):
        expect(page.locator("#cells tbody th").nth(1)).to_have_text("winner")
        shown = [page.locator("main").inner_text(), (run / "report.md").read_text()]
    for text in [*shown, cli("report", run).stdout]:
        assert "baseline" in text and not re.search("model.only|harness.only|Using both", text)


def test_the_report_file_stands_alone_without_scripts_on_a_phone(browser, finished):
    file = finished[0] / "report.html"
    phone = {"viewport": {"width": 360, "height": 700}, "java_script_enabled": False}
    with watched_page(browser, file.as_uri(), **phone) as (page, _):
        expect(page.locator("svg circle.best")).to_be_visible()
        expect(page.locator("main")).to_contain_text("@nearest_examples")
        expect(page.locator("#terms time")).to_contain_text(re.compile(r"\d{4}-\d\d-\d\d"))
        expect(page.locator("#example")).to_contain_text("TRAIN 70")
        assert page.locator("main a[href], script").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert "TEST 70" not in file.read_text()
    assert "beats the seed" in (finished[0] / "report.md").read_text()
