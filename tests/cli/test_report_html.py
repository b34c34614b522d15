"""The HTML report in a real browser."""

import json
import shutil

import pytest
from support.call_logs import FORMAT_1, failure, report, stream, write

from tokenpace._core import names

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="no chromium on PATH")


@pytest.fixture(scope="module")
def browser():
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def show(browser, tmp_path):
    """Opens a report offline. The test fails if the page logs an error or asks for anything but itself."""
    context = browser.new_context(offline=True, timezone_id="Asia/Tokyo")
    context.set_default_timeout(120_000)
    page, file, trouble = context.new_page(), tmp_path / "report.html", []
    page.on("pageerror", lambda error: trouble.append(str(error)))
    page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
    page.on("request", lambda request: request.url != file.as_uri() and trouble.append(request.url))

    def show(*argv):
        file.write_text(report(*argv, "--format", "html").out, "utf-8")
        page.goto(file.as_uri())
        page.locator(".plot").last.locator(".legend").wait_for()
        return page

    yield show
    context.close()
    assert trouble == []


def column(page, number):
    return page.locator(f"#calls td:nth-child({number})").all_text_contents()


def test_every_kind_of_plot_is_drawn(show):
    page = show(FORMAT_1, "--by", "model")
    drawn = page.locator("figure:has(.trace) figcaption").all_text_contents()
    assert len(drawn) == page.locator("figure").count()
    assert {
        "Time to first token Distribution",
        "Decode speed Over time: each call",
        "Prefill speed By prompt size: cache misses",
        "Model time against other time The mean session",
    } <= set(drawn)
    prefill = page.locator("figure", has_text="Prefill speed").locator(".plot")
    assert prefill.evaluate("plot => plot.data.map(trace => [trace.x, trace.y])") == [[[20_000], [10_000]]]
    assert "09:00" in page.locator("figure", has_text="Over time").first.locator(".xtick").first.text_content()


def test_hovering_gives_the_reasoning_split_and_the_reason_for_a_dash(show):
    page = show(FORMAT_1)
    hovers = page.locator("#calls td[title]").evaluate_all("cells => cells.map(c => [c.textContent, c.title])")
    assert ["1,000", "799 hidden reasoning + 201 answer"] in hovers
    assert ["\N{EN DASH}", "the reply was not streamed"] in hovers
    assert ["\N{EN DASH}", "failed: 429"] in hovers
    assert any("example.unknown_key=kept" in hover for _, hover in hovers)
    assert page.locator("#calls td.n:not([title])", has_text="\N{EN DASH}").count() == 0


def test_the_calls_can_be_paged_sorted_and_filtered(show, tmp_path):
    calls = [stream(first=1 + n % 7, model=f"m{n % 12}") for n in range(3600)]
    page = show(write(tmp_path / "calls.jsonl", [*calls, failure(cause="529")]), "--figure", "decode_speed")
    assert page.get_by_text("the 8 groups with the most calls, of 13").is_visible()
    assert page.get_by_text("the median of each period").is_visible()
    page.get_by_role("button", name="Next").click()
    assert page.get_by_role("status").text_content() == "51 to 100 of 3,601"
    page.get_by_role("button", name="first token").click()
    assert set(column(page, 8)) == {"7.00s"}
    page.get_by_role("searchbox").fill("error")
    assert column(page, 4) == ["error 529"]


def test_users_text_stays_text(show, tmp_path):
    text = '</script><img src=x><a href="x">%{x}</a><!--&lt;'
    session = {
        names.SESSION: text,
        **{f"tokenpace.session.{key}": 1 for key in ("duration", "model_time", "other_time")},
    }
    log = write(tmp_path / "calls.jsonl", [stream(model=text, more={text: text})] * 20 + [failure(text, text), session])
    page = show(log, "--by", "model", "--ttft", "1ms")
    assert page.locator("img, a:not(.modebar-btn)").count() == 0
    assert page.locator(".legendtext").first.text_content() == text
    assert page.locator(".ytick").last.text_content() == text
    assert set(column(page, 2)) == {text}
    assert text in page.locator("p.bad").text_content()
    for element in page.locator("script[type='application/json']").all():
        assert json.loads(element.text_content())
