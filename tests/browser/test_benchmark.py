"""The page of `tokenpace bench --html`."""

import itertools
import json

import pytest
from support.bench_runs import failure, outcome, reply, run, steady
from support.pages import reading

from tokenpace._cli.bench import replay
from tokenpace._cli.bench.plan import Load, Workload
from tokenpace._cli.page import benchmark

NAMES = [f"accounts/example/models/llama-v3p1-405b-instruct-turbo-{end}" for end in ("fp8", "<b>int4</b>")]
FITTED = "[...document.querySelectorAll('.plot')].every(plot => plot.layout?.width === plot.clientWidth)"
BOXES = "all => all.map(each => each.getBoundingClientRect().toJSON())"
# Points along every curve and along the limit's line, on the screen.
STROKES = """paths => paths.flatMap(path => Array.from({length: 400}, (_, step) => {
    const {x, y} = path.getPointAtLength(path.getTotalLength() * step / 399).matrixTransform(path.getScreenCTM());
    return [x, y];
}))"""


def sweep():
    speeds = {1: 100, 2: 98, 4: 90, 8: 60, 16: 30, 32: 14}
    runs = [
        run(steady(users, 0.1 * users, speed * factor), users, name=name)
        for name, factor in zip(NAMES, (1, 0.7), strict=True)
        for users, speed in speeds.items()
    ]
    refusals = [failure(problem="the queue is full")] * 60 + [failure(problem="out of memory")] * 4
    settings = {"extra": {"reasoning_effort": "low", "api_key": "secret-key"}, "timeout": 45, "ttft": 2, "tpot": 0.04}
    warmups = [failure(problem="the model is loading")]
    return outcome(*runs, run(refusals, 64, name=NAMES[0]), warmups=warmups, **settings)


def slower_replay(log):
    lines = [reply(0.1, 600, start=2 * number, **{"usage.input_tokens": 50}).record for number in range(6)]
    lines.insert(2, failure().record)
    log.write_text("".join(json.dumps(line) + "\n" for line in lines))
    slower = run([reply(0.6, 100, start=number / 2) for number in range(4)], load=Load(speedup=4))
    return outcome(slower, workload=Workload("log", replay=replay.read(log)), trials=4)


@pytest.fixture(scope="module")
def reader(browser, tmp_path_factory):
    """One page serves all the tests, since Plotly takes seconds to start."""
    folder, shown = tmp_path_factory.mktemp("bench"), sweep()
    shown.sections.extend(slower_replay(folder / "log").sections)
    benchmark.write(folder / "page.html", shown)
    with reading(browser, (folder / "page.html").as_uri(), has_touch=True) as reader:
        yield reader


def at_width(reader, width):
    reader.page.set_viewport_size({"width": width, "height": 700})
    reader.until(f"() => innerWidth === {width} && {FITTED}")
    return reader


@pytest.fixture
def desktop(reader):
    return at_width(reader, 1300)


@pytest.fixture
def phone(reader):
    return at_width(reader, 375)


def test_the_verdict_says_which_limit_was_missed_and_by_how_much(desktop):
    banners = desktop.page.locator(".verdict").all_inner_texts()
    assert banners[0].startswith("64 of 442 calls failed")
    assert banners[2].endswith(
        "is 8 users. At 16 users, the time per token was over 40ms in 48 of 48 calls, by up to 7.62ms."
    )


def test_each_error_has_its_own_message_in_warm_up_too(desktop):
    text = desktop.page.locator("body").inner_text()
    assert "60 of 64 calls failed (503): the queue is full." in text
    assert "4 of 64 calls failed (503): out of memory." in text
    assert "warm-up of w: 1 of 1 calls failed (503): the model is loading." in text


def test_a_load_at_which_every_call_failed_is_plotted(desktop):
    assert "64 users: every call failed" in desktop.page.locator(".annotation").all_text_contents()
    assert desktop.page.locator("figure").first.locator(".scatterlayer .point").count() == 13


def test_how_it_was_run_has_the_date_the_timeout_and_the_extra_fields_but_no_secret(desktop):
    assert desktop.page.get_by_text("2026-01-31 09:30 UTC").is_visible()
    assert {"setting": "timeout for a call", "value": "45s"} in desktop.table("Settings")
    assert desktop.column("Targets", "extra")[0] == 'reasoning_effort = "low", api_key = "(not saved)"'


@pytest.mark.parametrize("width", [1300, 375])
def test_no_line_and_no_other_label_runs_through_a_label(reader, width):
    plot = at_width(reader, width).page.locator("figure").first
    labels = plot.locator(".annotation-text").evaluate_all(BOXES)
    strokes = plot.locator(".js-line, .shapelayer path").evaluate_all(STROKES)
    assert len(labels) >= 7
    assert len(strokes) == 3 * 400
    for box in labels:
        assert not any(box["left"] < x < box["right"] and box["top"] < y < box["bottom"] for x, y in strokes)
    for a, b in itertools.combinations(labels, 2):
        assert a["right"] <= b["left"] or b["right"] <= a["left"] or a["bottom"] <= b["top"] or b["bottom"] <= a["top"]


def test_a_phone_shows_whole_names_as_text(phone):
    key = phone.page.locator(".key").first.locator("li")
    assert key.all_inner_texts() == NAMES
    first_cells = phone.card("Each call").first.locator("td:first-child")
    assert all(box["right"] <= 375 for box in key.evaluate_all(BOXES) + first_cells.evaluate_all(BOXES))
    assert phone.page.evaluate("document.documentElement.scrollWidth") <= 375


def test_a_swipe_over_the_plot_scrolls_the_page_and_zooms_nothing(browser, phone):
    if browser.browser_type.name != "chromium":
        pytest.skip("only Chromium can be sent a swipe")
    plot, state = phone.page.locator(".plot").first, "plot => [plot.layout.xaxis.range, plot.layout.yaxis.range]"
    plot.evaluate("plot => plot.scrollIntoView({block: 'center'})")
    ranges, scrolled = plot.evaluate(state), phone.page.evaluate("scrollY")
    devtools = phone.page.context.new_cdp_session(phone.page)
    for kind, step in [("touchStart", 0), *(("touchMove", step) for step in range(1, 9))]:
        touch = {"x": 200 + 3 * step, "y": 400 - 15 * step}
        devtools.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [touch]})
    devtools.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    phone.until(f"() => scrollY > {scrolled}")
    assert plot.evaluate(state) == ranges


def test_a_replay_stands_beside_the_logs_own_timings_and_rate(desktop):
    columns = ("target", "load", "first token", "decode tok/s", "calls/s")
    assert [[row[name] for name in columns] for row in desktop.table("The replay beside the log")] == [
        ["the log", "1x", "100ms", "600", "0.50"],
        ["t", "4x", "600ms", "100", "2.00"],
    ]
    banner = desktop.page.locator(".verdict").last.inner_text()
    assert "first token 600ms against 100ms (6.00\N{MULTIPLICATION SIGN})" in banner


def test_a_replay_says_which_calls_were_left_out(desktop):
    assert desktop.page.get_by_text("Not replayed").all_inner_texts() == [
        "Not replayed: lines for failed calls: 1 (line 3).",
        "Not replayed at 4x: the log's last 2 calls, past the run's length.",
    ]
