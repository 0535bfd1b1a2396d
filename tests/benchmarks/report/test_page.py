"""The page in a real browser."""

import itertools
import json
import math
import re
import shutil

import pytest
from msgspec.structs import replace
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By
from selenium.webdriver.support.ui import Select

from tests.benchmarks.report.helpers import MARKUP_TEXT, evaluate, wait_for_text, write_log
from tests.helpers import (
    FORMAT_1,
    run_command,
    serve_json,
    wait_until,
)
from timed_envs.benchmarks.report import write_report
from timed_envs.cli.main import main
from timed_envs.records import Attempt, read_episodes


def open_page(browser, directory, view=""):
    browser.get("about:blank")
    browser.get((directory / "report.html").as_uri() + view)
    wait_for_text(browser, "position", " of ")


def select_option(browser, id, text):
    Select(browser.find_element(By.ID, id)).select_by_visible_text(text)


def list_texts(browser, selector):
    return evaluate(
        browser, f"[...document.querySelectorAll('{selector}')].map((e) => e.innerText)"
    )


def list_boxes(browser, selector):
    elements = f"[...document.querySelectorAll('{selector}')]"
    return evaluate(browser, f"{elements}.map((e) => e.getBoundingClientRect().toJSON())")


def is_in_window(browser, selector):
    box = list_boxes(browser, selector)[0]
    return 0 <= round(box["top"]) < evaluate(browser, "innerHeight")


def read_rows(browser, id):
    """Return the rows of a section's first table, by their headings."""
    elements = f"[...document.querySelector('#{id} table').rows]"
    headings, *rows = evaluate(
        browser, f"{elements}.map((r) => [...r.cells].map((c) => c.innerText))"
    )
    return [dict(zip(headings, row, strict=True)) for row in rows]


def press_keys(browser, *keys):
    ActionChains(browser).send_keys(*keys).perform()


def press_tab_until(browser, selector):
    for _ in range(100):
        press_keys(browser, Keys.TAB)
        if evaluate(browser, f"document.activeElement.matches(`{selector}`)"):
            return
    pytest.fail(f"The Tab key does not reach {selector}")


@pytest.fixture(autouse=True)
def assert_no_page_error(browser):
    yield
    assert not browser.get_log("browser")
    assert not evaluate(browser, "performance.getEntriesByType('resource')")


@pytest.fixture(scope="module")
def mixed_runs(tmp_path_factory):
    """A model's run with errors and probes, two runs on other clocks, and a training run."""
    root = tmp_path_factory.mktemp("mixed")
    request_numbers = itertools.count()

    def respond(request):
        if (number := next(request_numbers)) == 9:
            return 400, "application/json", json.dumps({"error": {"message": "No such adapter"}})
        is_probe = "estimates" in request["messages"][-1]["content"]
        message = {"content": "ELAPSED: 1" if is_probe else "ACTION: look"}
        choice = {"message": message, "finish_reason": "length" if number == 1 else "stop"}
        usage = {"prompt_tokens": 50, "completion_tokens": 4}
        return 200, "application/json", json.dumps({"choices": [choice], "usage": usage})

    quest = "run --env TimedQuest-v0 --budget 3 --episodes 2"
    with serve_json(respond) as url:
        model = f"--agent openai:m --base-url {url}"
        run_command(f"{quest} {model} --clock virtual:1", root / "model")
        assert main(["probe", str(root / "model"), *model.split()]) == 0
    run_command(f"{quest} --agent nearest --clock virtual:0.2", root / "fast")
    run_command(
        f"{quest} --agent nearest --clock virtual:0.4 --condition clock-tool", root / "slow"
    )
    shutil.copytree(FORMAT_1 / "grpo", root / "trained")
    write_report(*(root / name for name in ("model", "fast", "slow", "trained")))
    return root / "model"


def test_text_stays_text_in_the_page(markup_run, browser):
    browser.get((markup_run / "report.html").as_uri())
    wait_for_text(browser, "transcript", MARKUP_TEXT[:-1])
    wait_for_text(browser, "errors", MARKUP_TEXT[:-1])
    assert browser.title != "run"
    assert not browser.find_elements(By.CSS_SELECTOR, "img[src=x]")


def test_the_viewer_shows_the_deadline_and_named_values_as_text(moved_run, browser):
    browser.get((moved_run / "report.html").as_uri())
    wait_for_text(browser, "timelines", "s of 3 s · deadline moved from 6 s")
    wait_for_text(browser, "timelines", "<b>out of fuel</b>")
    wait_for_text(browser, "timelines", f"reward term {MARKUP_TEXT[:-1]} = 0 · metric score = 7")
    wait_for_text(browser, "reward-terms", MARKUP_TEXT[:-1])
    assert not browser.get_log("browser")


def test_filters_and_order_select_the_episodes(run, browser):
    open_page(browser, run)
    wait_for_text(browser, "position", "1 to 12 of 48")
    wait_for_text(browser, "timelines", "oracle")
    assert not list_boxes(browser, "#timelines .rejected")
    select_option(browser, "order", "most filler")
    wait_for_text(browser, "timelines", "padder")
    wait_for_text(browser, "transcript", "> forward")
    (filler,), (progress,) = (
        list_boxes(browser, f"#timelines .{k}") for k in ("rejected", "progress")
    )
    assert filler["width"] > progress["width"]
    select_option(browser, "budget", "6 s")
    wait_for_text(browser, "position", "1 to 12 of 24")
    browser.find_element(By.ID, "seed").send_keys("99", Keys.ENTER)
    wait_for_text(browser, "position", "none")


@pytest.mark.parametrize("other", ["oracle, auto-clock, 16 s", "padder, auto-clock, 6 s"])
def test_one_seed_is_compared_side_by_side(run, browser, other):
    open_page(browser, run)
    browser.find_element(By.ID, "seed").send_keys("3", Keys.ENTER)
    wait_for_text(browser, "position", "1 to 8 of 8")
    select_option(browser, "compare", f"{other}, seed 3")
    wait_for_text(browser, "timelines", f"{other}, seed 3")
    episodes = {
        f"{e.agent}, {e.condition}, {e.budget:g} s": e for e in read_episodes(run) if e.seed == 3
    }
    pair = episodes["oracle, auto-clock, 6 s"], episodes[other]
    commands = list(zip(*([turn.action for turn in e.turns] for e in pair), strict=False))
    index = next(index for index, (a, b) in enumerate(commands) if a != b)
    assert list_texts(browser, "#first-difference") == [f"First difference: turn {index + 1}"]
    assert list_texts(browser, ".difference ~ .turn .action") == [f"> {c}" for c in commands[index]]
    left, right = list_boxes(browser, ".difference ~ .turn")
    assert (left["top"], left["right"] < right["left"]) == (right["top"], True)
    first, second = list_boxes(browser, "#timelines .budget")
    assert first["left"] == second["left"]
    assert second["width"] / first["width"] == pytest.approx(pair[1].budget / 6, rel=0.01)


def test_a_link_opens_its_episodes_and_back_restores_each_view(run, browser):
    def get_view():
        controls = "[...document.querySelectorAll('.controls select')].map((e) => e.value)"
        return evaluate(browser, controls), list_texts(browser, "#position, #list, #detail")

    open_page(browser, run)
    views = [get_view()]
    for change_view in (
        lambda: select_option(browser, "budget", "16 s"),
        browser.find_element(By.ID, "next").click,
        lambda: browser.find_elements(By.CSS_SELECTOR, "#list .open")[3].click(),
        lambda: browser.find_elements(By.CSS_SELECTOR, "#list .compare")[5].click(),
    ):
        change_view()
        wait_until(lambda: get_view() != views[-1])
        views.append(get_view())
    link = browser.current_url
    for view in reversed(views[:-1]):
        browser.back()
        wait_until(lambda view=view: get_view() == view)
    open_page(browser, run, link[link.index("#") :])
    assert get_view() == views[-1]
    assert is_in_window(browser, "#timelines")
    browser.find_element(By.LINK_TEXT, "Every measure").click()
    assert is_in_window(browser, "#measures")
    assert get_view() == views[-1]
    open_page(browser, run, "#figure-3")
    assert is_in_window(browser, "#figure-3")
    browser.find_elements(By.CSS_SELECTOR, "#summary a.key")[2].click()
    wait_for_text(browser, "timelines", "padder, auto-clock")


def test_a_damaged_link_opens_a_valid_view(run, browser):
    open_page(browser, run, "#episodes?page=99&episode=9999&compare=length&order=x")
    wait_for_text(browser, "position", "37 to 48 of 48")
    assert len(list_texts(browser, "#timelines h3")) == 1


def test_next_stops_at_the_last_page(run, browser):
    open_page(browser, run, "#episodes?page=2")
    evaluate(browser, "[1, 2].forEach(() => document.getElementById('next').click())")
    wait_for_text(browser, "position", "37 to 48 of 48")
    assert browser.current_url.endswith("page=3")
    assert not browser.find_element(By.ID, "next").is_enabled()


def test_lateness_sorts_and_a_cut_off_reply_is_marked(mixed_runs, browser):
    open_page(browser, mixed_runs)
    select_option(browser, "order", "latest")
    wait_for_text(browser, "timelines", "6 s of 3 s · 3 s late")
    lateness = [float(text.split()[0]) for text in list_texts(browser, "#list mark")]
    assert lateness == sorted(lateness, reverse=True)
    assert list_texts(browser, "#transcript mark") == [
        "reply cut off",
        "1 s late",
        "2 s late",
        "3 s late",
    ]
    (budget,), (late,), (cut_off,) = (
        list_boxes(browser, f"#timelines .{k}") for k in ("budget", "late", "cut-off")
    )
    assert (late["left"], late["width"]) == pytest.approx((budget["right"], budget["width"]), abs=1)
    assert (cut_off["left"] + cut_off["right"]) / 2 == pytest.approx(
        budget["left"] + budget["width"] / 2, abs=1
    )


def test_errors_probes_tokens_and_training_are_on_one_page(mixed_runs, browser):
    open_page(browser, mixed_runs, "#episodes?ending=llm_error")
    wait_for_text(browser, "timelines", "No such adapter")
    (errors,) = read_rows(browser, "errors")
    assert (errors["run"], errors["end reason"]) == ("model", "llm_error")
    assert {row["run"] for row in read_rows(browser, "table-9")} == {"model"}
    assert read_rows(browser, "table-7")[0]["run"] == "trained"
    captions = " ".join(list_texts(browser, "figcaption"))
    for text in "over time", "time went", "the reward", "model wrote", "was sent", "training goes":
        assert text in captions


def test_each_row_names_its_run_and_only_like_is_paired_with_like(mixed_runs, browser):
    open_page(browser, mixed_runs)
    assert [row["run"] for row in read_rows(browser, "summary")] == [
        "model",
        "fast",
        "slow",
        "trained",
    ]
    for id in "table-6", "table-8", "tokens", "measures":
        assert all(row["run"] for row in read_rows(browser, id))
    assert not list_texts(browser, "[id^=paired]")


def test_a_quest_has_no_table_of_the_papers(mixed_runs, browser):
    open_page(browser, mixed_runs)
    assert not re.search(r"Zork|Qwen|paper|Table \d", list_texts(browser, "body")[0])


def test_published_figures_say_what_is_comparable(story_path, tmp_path, browser):
    flags = "--env TimedZork-v0 --agent random --budget 4 --episodes 1 --clock virtual:0.5"
    run_command(f"run {flags} --budget 8", tmp_path)
    write_report(tmp_path)
    open_page(browser, tmp_path)
    (published,) = list_texts(browser, ".published")
    for text in "in real time", "virtual:0.5 take 0.5 s a turn", "2 of our 2 episodes are late":
        assert text in published
    assert "score at deadline" in read_rows(browser, "table-6")[0]
    assert not re.search(r"±|\d to ", list_texts(browser, "#summary table")[0])  # one seed


def test_every_heading_and_flag_has_a_definition(mixed_runs, run, moved_run, browser):
    for directory in mixed_runs, moved_run, run:
        open_page(browser, directory)
        assert list_texts(browser, "th:not(:has(.term))") == []
    browser.find_element(By.XPATH, "//button[.='padded']").click()
    assert list_texts(browser, ":popover-open") == ["padded\nAt least 25% of turns are filler."]


def test_everything_is_reachable_at_400_pixels(mixed_runs, browser):
    metrics = {"width": 400, "height": 800, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
    try:
        open_page(browser, mixed_runs, "#episodes?episode=0&compare=1")
        assert evaluate(browser, "document.documentElement.scrollWidth") <= 400
        assert is_in_window(browser, "#timelines")
        regions = """[...document.querySelectorAll('.scroll')].map((region) => {
            region.scrollTo(1e6, 1e6);
            const [cell, box] = [region.querySelector('tr:last-child > td:last-child'), region];
            return [region.scrollLeft + region.scrollTop > 0, !region.previousElementSibling.hidden,
              cell.getBoundingClientRect().right <= box.getBoundingClientRect().right + 1];
        })"""
        wait_until(
            lambda: all(scrolls == has_hint for scrolls, has_hint, _ in evaluate(browser, regions))
        )
        assert evaluate(browser, regions)[0] == [True, True, True]
        assert all(shows_last_cell for *_, shows_last_cell in evaluate(browser, regions))
    finally:
        browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})


def test_the_keyboard_alone_compares_two_episodes(run, browser):
    open_page(browser, run)
    press_tab_until(browser, "nav [href='#episodes']")
    press_keys(browser, Keys.ENTER)
    press_tab_until(browser, "#seed")
    press_keys(browser, "2", Keys.ENTER)
    wait_for_text(browser, "position", "1 to 8 of 8")
    press_tab_until(browser, "li:nth-child(2) .open")
    press_keys(browser, Keys.ENTER)
    wait_for_text(browser, "timelines", "oracle, clock-tool, 6 s, seed 2")
    press_keys(browser, Keys.TAB * 3, Keys.SPACE)
    wait_for_text(browser, "timelines", "padder, auto-clock, 6 s, seed 2")
    press_tab_until(browser, "#first-difference")
    press_keys(browser, Keys.ENTER)
    (transcript,), (mark,) = (list_boxes(browser, s) for s in ("#transcript", "b.difference"))
    assert mark["top"] == pytest.approx(transcript["top"], abs=2)
    press_tab_until(browser, ".term")
    press_keys(browser, Keys.ENTER)
    assert list_texts(browser, ":popover-open")[0].startswith("agent\nWho played")


def test_a_number_that_json_lacks_does_not_hide_episodes(run, tmp_path, browser):
    episode = next(read_episodes(run))
    episode.attempts = [Attempt(elapsed=1, metric=math.inf, percentile=0, quality=0, distinct=True)]
    write_report(write_log(tmp_path, [episode]))
    open_page(browser, tmp_path)
    wait_for_text(browser, "transcript", "> quit")


def test_100_000_episodes_are_all_reachable(run, tmp_path, browser):
    episode = next(read_episodes(run))
    episode.opening, episode.turns = "Go.", episode.turns[-1:]
    episodes = (replace(episode, seed=seed, elapsed=seed / 1e4) for seed in range(100_000))
    write_report(write_log(tmp_path, episodes))
    open_page(browser, tmp_path, "#episodes?order=lateness&compare=54321")
    wait_for_text(browser, "position", "1 to 12 of 100000")
    assert list_texts(browser, "#timelines h3") == [
        f"auto-clock, 6 s, seed {s}" for s in (99999, 54321)
    ]
