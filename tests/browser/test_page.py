"""A morning's traffic, on the saved page and on the live one."""

import random
from datetime import timedelta

import pytest
from support.call_logs import START, call, document, failure, session, stream, write
from support.commands import eventually
from support.pages import WIDE, address, assert_says_what_report_does, reading

from tokenpace._cli.analysis.columns import CALL_FIGURES
from tokenpace._cli.analysis.percentiles import POINTS
from tokenpace._cli.wording import NONE, amount
from tokenpace._core import catalog, names

FLAGS = "--ttft", "2s", "--tpot", "100ms", "--objective", "80"
LONG = "accounts/example/models/a-family-of-models-with-a-very-long-name-405b-instruct-variant-"
MODEL = f"is.{names.MODEL}"


def timed(model, first, speed, more=None, retries=0.0):
    record = stream(first, speed, model, more, generation_time=1.0, retry_time=retries, duration=retries + first + 1)
    waits = dict.fromkeys((catalog.STREAM_WAIT.name, catalog.PERCEIVED_TIME_TO_FIRST_TOKEN.name), retries + first)
    return {names.OUTPUT_TOKENS: 200, names.WAIT_OUTCOME: "token"} | record | waits


def unanswered(model, cause, seconds):
    return failure(model, cause, stream_wait=seconds, wait_outcome="error", duration=seconds)


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    path, about = tmp_path_factory.mktemp("morning") / "morning.jsonl", random.Random(1).uniform

    def at(seconds, *records):
        write(path, records, START + timedelta(seconds=seconds))

    at(-30 * 86_400, timed("quick", 0.2, 150.0))
    for model, first, speed, region in (("quick", 0.2, 150, "eu"), ("large", 0.8, 40, "queue")):
        more = {"region": region, names.INPUT_TOKENS: 20_000, names.CACHE: "miss", "tokenpace.prefill_speed": 9000.0}
        at(0, *(timed(model, first * about(1, 2), speed * about(1, 2), more) for _ in range(70)))
    at(100, *[unanswered("down", "token_limit", 0.1)] * 19)
    at(200, timed(f"{LONG}a", 0.3, 90.0), timed(f"{LONG}b", 0.3, 80.0))
    at(210, unanswered("large", "ReadTimeout", 30.0))
    retried = {names.ATTEMPTS: 3, names.RETRY_CAUSES: ["429", "503"], names.REQUEST_ID: "req_1"}
    phases = {"overhead": 0.25, "connect_time": 0.05, "consumer_lag": 0.5, "duration": 7.9}
    at(220, timed("quick", 0.15, 160.0, retried, 6.0) | {f"tokenpace.{key}": each for key, each in phases.items()})
    at(230, call("large", {names.STREAM: False}, withheld="not_streamed", throughput=30.0, duration=1.9))
    at(240, call("voice", withheld="audio", time_to_first_audio=0.4, audio_speed=2.5, duration=1.0))

    def within(span, own):
        ids = {names.SESSION_SPAN_ID: span * 16, names.SPAN_ID: own * 16, names.TRACE_ID: "f" * 32}
        return {key: value for key, value in ids.items() if value} | {"gen_ai.conversation.id": "talk-7"}

    at(1000, timed("quick", 0.5, 150.0, within("a", "1") | {names.SESSION: "agent", names.TOOL_CALLS: ["search"]}))
    at(1004, call("vectors", within("b", "2") | {names.SESSION: "lookup", names.OPERATION: "embeddings"}, duration=1.0))
    at(1004, session("lookup", within("a", "b"), calls=1, duration=1.0, model_time=1.0, other_time=0.0))
    at(1005, timed("large", 1.0, 50.0, within("a", "3") | {names.SESSION: "agent"}))
    at(1000, session("agent", within("", "a"), calls=3, duration=8.0, model_time=4.5, other_time=3.5))
    at(1010, session("idle", {names.SPAN_ID: "c" * 16, names.TRACE_ID: "e" * 32}, calls=0, duration=2.0))
    return path


@pytest.fixture(scope="module")
def opened(launch, kind, log, tmp_path_factory):
    """Both pages have the same script, so one browser for each covers both browsers."""
    browser = launch({"saved": "chromium", "live": "firefox"}[kind])
    with address(kind, tmp_path_factory.mktemp(kind), log, *FLAGS) as url, reading(browser, url) as reader:
        yield reader


@pytest.fixture
def reader(opened):
    opened.go(tab="overview")
    return opened


def test_the_first_screen_has_the_verdict_the_ranking_and_the_trend(reader, log, kind):
    assert_says_what_report_does(reader, log, *FLAGS)
    assert reader.column("Ranking", "model / provider")[:2] == ["quick / north", "large / north"]
    assert {"quick / north", "large / north"} < {each["name"] for each in reader.traces("Decode speed, tok/s")}
    assert reader.card("Decode speed, tok/s").bounding_box()["y"] < 750
    source = reader.page.locator("#source").text_content()
    assert source == {"saved": "morning.jsonl", "live": "Live: tokenpace watch"}[kind]


@pytest.mark.parametrize("by", [None, "region"])
def test_every_percentile_is_that_of_the_json_report(reader, log, by):
    groups = document(log, *(["--by", by] if by else []))["groups"]
    for key in {key for group in groups for key in group["figures"]}:
        figure = next(each for each in CALL_FIGURES if each.key == key)
        reader.go(tab="figures", figure=key, **({"by": by} if by else {}))
        title = reader.page.locator("main h3").first.text_content()
        shown = {row.pop(by or "model / provider"): row for row in reader.table(title)}
        for group in (group for group in groups if key in group["figures"]):
            spread, row = group["figures"][key], shown.pop(" / ".join(each or NONE for each in group["by"].values()))
            points = {"Least": "min", "Most": "max"} | {f"P{point:02}": f"p{point:02}" for point in POINTS}
            row.pop("Unanswered", None)
            assert row == {"n": str(spread["count"])} | {at: amount(spread[points[at]], figure.unit) for at in points}
        assert all(row["n"] == "0" for row in shown.values())


def test_the_percentile_and_the_grouping_can_be_chosen(reader, log):
    reader.choose("Percentile", "P99")
    reader.choose("Group by", "region")
    row, figures = reader.table("Ranking")[0], document(log, "--by", "region")["groups"][0]["figures"]
    assert (row["region"], row["Calls"]) == ("eu", "70")
    assert row["App waited P99"] == amount(figures["stream_wait"]["p99"], catalog.SECONDS)
    assert row["Decode tok/s P01"] == amount(figures["decode_speed"]["p01"])


def test_a_window_counts_back_from_the_end_of_a_saved_log_and_from_now_on_a_live_page(reader, kind):
    reader.choose("Window", "Last 5 minutes")
    assert reader.page.locator("#tabs small").first.text_content() == {"saved": "3", "live": "0"}[kind]


def test_a_view_has_a_link_and_back_leaves_it(reader):
    reader.go(tab="calls")
    reader.choose("Model", "voice")
    reader.page.reload()
    reader.card("Calls").wait_for()
    assert [(row["First audio"], row["Audio speed"]) for row in reader.table("Calls")] == [("400ms", "2.50\xd7")]
    with reader.redrawn():
        reader.page.evaluate("history.back()")
    assert len(reader.table("Calls")) == 50


@pytest.mark.parametrize(
    ("control", "option", "number"),
    [
        ("region", "eu", "70"),
        ("Outcome", "ok", "149"),
        ("Outcome", "error", "20"),
        ("Model", f"{LONG}a", "1"),
        ("Provider", "north", "169"),
        ("Session", "agent", "2"),
    ],
    ids=range(6),
)
def test_filters_are_exact(reader, control, option, number):
    reader.choose(control, option)
    assert reader.page.locator("#tabs small").first.text_content() == number
    assert reader.verdicts()[0].endswith(("(For the whole log.)", "(For all calls that are kept.)"))


@pytest.mark.parametrize(
    ("text", "numbers"),
    [
        ("eu", ["70", "0"]),
        ("talk-7", ["3", "2"]),
        ("req_1", ["1", "0"]),
        ("talk", ["0", "0"]),
        ("429", ["1", "0"]),
        ("search", ["1", "1"]),
    ],
)
def test_find_takes_a_whole_id_or_value(reader, text, numbers):
    reader.find(text)
    assert reader.page.locator("#tabs small").all_text_contents() == numbers


def test_a_timeout_and_a_retried_call_are_the_slowest(reader):
    slowest = [(row["Outcome"], row["App waited"], row["First token"]) for row in reader.table("Slowest calls")]
    assert slowest[:2] == [("error ReadTimeoutmissed", "30.0s", NONE), ("3 attemptsmissed", "6.15s", "150ms")]


def test_calls_are_sorted_and_paged(reader):
    reader.go(tab="calls")
    with reader.redrawn():
        reader.page.get_by_role("link", name="Whole call").click()
    assert reader.column("Calls", "Whole call")[:2] == ["30.0s", "7.90s"]
    with reader.redrawn():
        reader.page.get_by_role("button", name="Next").click()
    assert reader.text(".pager span") == "51 to 100 of 169"
    assert reader.card("Calls").bounding_box()["y"] == pytest.approx(0, abs=1)
    for link in ("Overview", "All calls"):
        with reader.redrawn():
            reader.page.get_by_role("link", name=link).click()
    assert reader.text(".pager span") == "1 to 50 of 169" and reader.page.evaluate("scrollY") == 0


def test_calls_that_missed_a_limit_can_be_filtered(reader):
    reader.go(tab="calls")
    with reader.redrawn():
        reader.page.get_by_label("Missed or given up").click()
    assert len(reader.table("Calls")) == reader.card("Calls").locator("tr.bad").count() == 21


def test_a_click_opens_a_calls_phases_retry_causes_and_ids(reader):
    row = reader.card("Slowest calls").locator("tbody tr").nth(1)
    assert row.get_by_role("img").get_attribute("aria-label") == (
        "Overhead 250ms, Retries 6.00s, Connecting 50.0ms, First token 100ms, Generation 1.00s, App lag 500ms"
    )
    with reader.redrawn():
        row.locator("td").first.click()
    terms = reader.terms()
    assert (terms["Retried after"], terms["Request"], terms["Whole call"]) == ("429, 503", "req_1", "7.90s")
    assert reader.details.locator(".verdict").text_content() == "Missed: first token within 2s."


def test_the_keyboard_alone_opens_a_call_and_gives_the_reason_for_a_dash(reader):
    reader.go(tab="calls", **{MODEL: "large"})
    keyboard, focused = reader.page.keyboard, "document.activeElement.closest('tbody tr')?.sectionRowIndex"
    reader.page.get_by_role("link", name="Overview").focus()
    for _ in range(40):
        keyboard.press("Tab")
        if reader.page.evaluate(focused) == 0:
            break
    keyboard.press("ArrowDown")
    keyboard.press("ArrowDown")
    with reader.redrawn():
        keyboard.press("Enter")
    assert reader.terms()["Decode speed"] == f"{NONE} (the reply was not streamed)"
    with reader.redrawn():
        keyboard.press("Escape")
    assert not reader.details.is_visible() and reader.page.evaluate(focused) == 2


def test_sessions_are_listed_slowest_first_and_open_a_waterfall(reader):
    reader.go(tab="sessions")
    listed = [(row["Session"], row["Id"], row["Duration"]) for row in reader.table("Sessions")]
    assert listed[:2] == [("agent", f"talk-7 {'f' * 32}", "8.00s"), ("idle", "e" * 32, "2.00s")]
    with reader.redrawn():
        reader.page.get_by_role("link", name="agent").click()
    assert [(row["Step"], row["At"], row["Took"]) for row in reader.table("Waterfall")] == [
        ("quick asked for search", "0ms", "1.50s"),
        ("gap, after asking for search", "1.50s", "2.50s"),
        ("lookup session", "4.00s", "1.00s"),
        ("vectors embeddings", "4.00s", "1.00s"),
        ("large", "5.00s", "2.00s"),
        ("gap", "7.00s", "1.00s"),
    ]
    assert reader.card("Waterfall").get_by_role("img").nth(4).evaluate("bar => bar.style.marginLeft") == "62.5%"


def test_the_summary_of_sessions_has_percentiles_alone(reader):
    row = reader.table("Sessions by name")[0]
    assert [row[f"{part} P50"] for part in ("Duration", "Model time", "Tools and app")] == ["8.00s", "4.50s", "3.50s"]
    assert all(heading[-4:] in (" P50", " P95") for heading in list(row)[3:])


def test_a_small_group_whose_calls_all_failed_is_marked_under_a_met_objective(reader):
    assert reader.verdicts()[0].startswith("Objective met")
    assert "Every call failed or went unanswered: down / north (19)." in reader.verdicts()
    assert reader.card("Ranking").locator("tr.bad", has_text="down").count() == 1


def test_a_click_after_typing_in_find_counts_and_the_caret_stays(reader):
    reader.find("q_1")
    reader.page.keyboard.press("Home")
    reader.page.keyboard.type("re")
    assert reader.page.get_by_label("Find").evaluate("box => [box.value, box.selectionStart]") == ["req_1", 2]
    reader.page.locator("#tabs a", has_text="Calls").click(delay=100)
    eventually(lambda: reader.column("Calls", "App waited") == ["6.15s"])


def test_escape_closes_only_what_was_opened_last(reader):
    reader.go(tab="sessions")
    reader.open("Sessions", "agent")
    reader.open("Waterfall", "lookup")
    reader.open("Waterfall", "vectors")
    for title in ("lookup", "agent"):
        with reader.redrawn():
            reader.page.keyboard.press("Escape")
        assert reader.details.is_visible() and reader.title() == title
    with reader.redrawn():
        reader.page.keyboard.press("Escape")
    assert not reader.details.is_visible()


def test_a_bookmarked_call_opens_and_closes(reader):
    reader.open("Slowest calls", "large")
    reader.page.reload()
    assert reader.title() == "large"
    with reader.redrawn():
        reader.page.get_by_role("button", name="Close").click()
    with reader.redrawn():
        reader.page.get_by_role("link", name="All calls").click()
    assert not reader.details.is_visible()


def test_a_group_keeps_its_colour_under_a_filter(reader):
    def colour(model):
        return reader.card("Ranking").locator("tr", has_text=f"{model} / ").locator(".swatch").get_attribute("style")

    before = {model: colour(model) for model in ("quick", "large")}
    assert len(set(before.values())) == 2
    for model in before:
        reader.choose("Model", model)
        assert colour(model) == before[model]


def test_a_range_has_its_dates_and_can_be_typed(reader):
    reader.choose("Window", "Range")
    ends = [reader.page.get_by_label(end, exact=True) for end in ("From", "To")]
    assert [end.input_value() for end in ends] == ["2026-01-31T18:00", "2026-03-02T18:16:50"]
    ends[0].fill("2026-03-02T18:03:20")
    ends[1].fill("2026-03-02T18:03:30")
    assert reader.page.locator("#tabs small").first.text_content() == "3"


def test_one_old_call_does_not_flatten_the_trend_which_is_in_local_time(reader):
    title = "Stream wait"
    assert min(time for trace in reader.traces(title) for time in trace["x"]) == "2026-03-02 18:00:00.000"
    assert "Off the plot: 1 much older call." in reader.card(title).text_content()


@pytest.mark.parametrize("tab", ["overview", "calls", "sessions", "figures"])
def test_a_phone_shows_every_figure_and_long_names_whole_and_does_not_scroll_sideways(reader, tab):
    reader.page.set_viewport_size({"width": 375, "height": 700})
    try:
        reader.go(tab=tab)
        reader.until("() => document.documentElement.scrollWidth <= document.documentElement.clientWidth")
        names_cut = "cells => cells.filter(cell => cell.scrollWidth > cell.clientWidth).length"
        assert reader.page.locator("td.name, .table").evaluate_all(names_cut) == 0
        assert tab == "sessions" or all(reader.page.locator("td", has_text=LONG + end).count() for end in "ab")
        assert reader.page.locator("main td:not(:visible)").count() == 0
    finally:
        reader.page.set_viewport_size(WIDE)


def test_the_page_and_its_plots_turn_dark(reader):
    if reader.page.context.browser.browser_type.name == "firefox":
        pytest.skip("Firefox cannot be told to change its colour scheme")

    def background(colour):
        card, plot = "getComputedStyle(document.querySelector('.card'))", "document.querySelector('.main-svg')?.style"
        reader.until(f"() => [{card}, {plot}].every(style => style?.backgroundColor === '{colour}')")

    reader.page.emulate_media(color_scheme="dark")
    background("rgb(24, 30, 39)")
    reader.page.emulate_media(color_scheme="light")
    background("rgb(255, 255, 255)")
