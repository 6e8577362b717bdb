"""The viewer in Chromium, on a finished run with chosen figures."""

import csv
import json
import re

import pytest
from playwright.sync_api import expect

from tests.browser import viewing, watched_page
from tests.coevo.campaigns import cli
from tests.invented_run import invent_run
from tests.staged_run import CROSSOVER, ESTIMATED, SEED, STRONGER, WEAKER, WINNER, stage_run


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    stage_run(folder / "staged")
    stage_run(folder / "not tested", tested=False)
    invent_run(folder / "other", 2)
    with viewing(folder) as url:
        yield folder, url


@pytest.fixture
def opened(browser, runs):
    """Gives a function that opens one of the staged run's views."""
    with watched_page(browser, runs[1]) as (page, site):

        def open_view(view=""):
            assert page.goto(f"{site}/runs/staged/{view}", timeout=120_000).ok
            return page

        yield open_view


def cells(page, key):
    return [text.strip() for text in page.locator(f"tr[data-key='{key}'] td").all_inner_texts()]


def keys(page):
    return page.locator("tbody tr").evaluate_all("rows => rows.map(row => row.dataset.key)")


def test_each_gain_is_the_difference_of_the_scores_beside_it(opened, runs):
    page = opened("attempts")
    assert cells(page, ESTIMATED)[2:6] == ["raced out", "~31%", "+3.5", "27.5%"]
    assert cells(page, CROSSOVER)[2:6] == ["not improved", "61.0%", "-18.0", "79.0%"]
    assert cells(opened(), WINNER)[2:6] == ["improved", "81.2%", "+2.2", "79.0%"]
    assert re.search(rf"{CROSSOVER}.* -18\.0", cli("ls", runs[0] / "staged").stdout)


def test_the_verdict_gives_the_test_scores_and_what_the_winner_costs(opened):
    verdict = opened().locator("#verdict").inner_text()
    assert "the winner scores 68.8% and the seed 25.0%" in verdict and "81.2" not in verdict
    assert "5.0 times the seed's tokens" in verdict


def test_a_gained_task_that_ran_twice_opens_on_its_success_and_explains_its_score(opened):
    page = opened()
    page.get_by_role("link", name="See what changed").click()
    row = page.get_by_role("row", name="test request 10")
    expect(row).to_contain_text("solved in 1 of 2 runs")
    row.get_by_role("link").click()
    seed, winner = page.locator(".transcript").all()
    expect(seed.locator("h2 .tag.bad")).to_be_visible()
    expect(winner.locator("h2 .tag.good")).to_be_visible()
    winner.get_by_role("link", name="run 1").click()
    expect(page.locator(".transcript h2 .tag.bad")).to_have_count(2)


def test_the_grid_shows_the_pairings_that_ran_only_the_test(opened):
    page = opened("grid")
    only_tested = page.locator("td.cell", has_text="not run on dev")
    expect(only_tested).to_contain_text(["test 37.5%", "test 56.2%"])
    cell = only_tested.first
    expect(cell).not_to_have_class(re.compile("untried"))
    cell.get_by_role("link").click()
    expect(page.locator("#list")).to_contain_text("16 of 16 episodes")


def test_filters_apply_at_once_and_the_csv_has_the_rows_that_are_shown(opened):
    page = opened("attempts")
    page.locator("[name=operator]").select_option("mutate")
    expect(page.locator("tbody tr")).to_have_count(3)
    page.get_by_role("link", name="Dev", exact=True).click()
    expect(page.locator("th[aria-sort=descending]")).to_have_text("Dev")
    assert keys(page) == [STRONGER, WEAKER, ESTIMATED]
    page.get_by_role("link", name="Dev", exact=True).click()
    expect(page.locator("th[aria-sort=ascending]")).to_have_text("Dev")
    page.locator("[name=outcome]").select_option("improved")
    with page.expect_download() as download:
        page.get_by_role("button", name="Download as CSV").click()
    rows = csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines())
    expect(page.locator("tbody tr")).to_have_count(2)
    assert [row["id"] for row in rows] == keys(page) == [WEAKER, STRONGER]


@pytest.mark.parametrize(
    ("words", "first", "why"),
    [
        ("fine-tuning the model", WINNER, "the words are in what it did"),
        ("retrain the neural network", WINNER, "close in meaning to what it did"),
        (CROSSOVER[:6], CROSSOVER, "its id"),
    ],
)
def test_search_puts_the_attempt_first_and_says_why(opened, words, first, why):
    page = opened(f"search?q={words}")
    assert keys(page)[0] == first and len(keys(page)) < 4
    expect(page.locator(".why").first).to_contain_text(why)


@pytest.mark.parametrize("words", ["zxcvb mnbvq", "banana smoothie recipe"])
def test_search_finds_nothing_for_nonsense(opened, words):
    expect(opened(f"search?q={words}").locator("main")).to_contain_text("No attempt matches")


def test_transcripts_are_filtered_and_next_stays_within_the_filter(opened):
    page = opened(f"attempts/{SEED}/episodes")
    page.keyboard.press("/")
    page.keyboard.type("SORRY")
    expect(page.locator("tbody mark")).to_have_text(["sorry"] * 4)
    page.get_by_label("Outcome").select_option("failed")
    expect(page.locator("tbody tr")).to_have_count(3)
    page.get_by_label("Subset").select_option("cards")
    expect(page.locator("#list")).to_contain_text("no such episode")
    page.get_by_label("Subset").select_option("loans")
    page.get_by_role("link", name="dev request 05").click()
    page.locator("#others").get_by_role("link", name="best").click()
    for key, number in (("ArrowRight", 13), ("j", 15), ("ArrowLeft", 13), ("k", 5)):
        expect(page.locator(".transcript")).to_have_count(2)
        with page.expect_navigation():
            page.keyboard.press(key)
        expect(page.locator("#task .lead")).to_contain_text(f"dev request {number:02}")
    expect(page.locator(".position")).to_contain_text("1 of 3")
    page.get_by_role("link", name="JSON").last.click()
    assert json.loads(page.locator("pre").inner_text())["steps"][0]["text"] == "No idea, sorry"


def test_next_goes_through_the_gained_tasks_side_by_side(opened):
    page = opened("diff?split=test")
    page.get_by_role("link", name="test request 10").click()
    page.get_by_role("link", name="Next").click()
    expect(page.locator(".position")).to_contain_text("8 of 8 · gained")
    expect(page.locator(".transcript h2 .tag.good")).to_have_count(1)
    expect(page.get_by_role("link", name="Next")).to_have_count(0)


def test_next_beside_a_pairing_that_ran_twice_shows_the_run_that_differs(opened):
    page = opened(f"attempts/{SEED}/episodes?split=test&only=failed")
    page.get_by_role("link", name="test request 09").click()
    page.locator("#others").get_by_role("link", name="best").first.click()
    page.get_by_role("link", name="Next").click()
    expect(page.locator("#task .lead")).to_contain_text("test request 10")
    expect(page.locator(".transcript h2 .tag.good")).to_have_count(1)


def test_the_timeline_has_a_lane_for_each_half_and_leads_to_the_training_settings(opened):
    page = opened("timeline")
    expect(page.locator("[data-lane=Harness] > div")).to_have_count(2)  # Two attempts overlapped.
    expect(page.locator("[data-lane=Weights] a")).to_contain_text("sft")
    assert cells(page, WINNER)[5:8] == ["3", "5", "0"]
    page.locator("#rounds a[href*=checkpoints]").click()
    for setting in ("a LoRA of rank 16, on the top 50% of layers", "0.0007"):
        expect(page.locator("main")).to_contain_text(setting)


def test_runs_are_listed_sorted_and_compared(opened):
    page = opened()
    page.get_by_role("link", name="All runs").click()
    page.get_by_role("button", name="Attempts").click()
    assert keys(page) == ["not tested", "staged", "other"]
    assert cells(page, "staged")[3:7] == ["gain", "6", "81.2%", "68.8%"]
    for name in ("staged", "other"):
        page.get_by_label(f"Compare {name}").check()
    page.get_by_role("button", name="Compare the ticked runs").click()
    expect(page.locator("thead a")).to_have_text(["staged", "other"])
    expect(page.locator("tbody")).to_contain_text("68.8")
