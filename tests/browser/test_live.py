"""The live page while calls come."""

import itertools
import signal
import sys
from datetime import timedelta

import pytest
from support import cases
from support.call_logs import START, session
from support.commands import TOKENPACE, eventually, interrupt, running, watching
from support.pages import reading, send

from tokenpace._cli.live.demo.simulator import Simulator
from tokenpace._core import names
from tokenpace._export import calllog

AGENT = """
import sys, time, httpx, tokenpace
script = {"wait": 0.05, "speed": 1000, "input": 12, "output": 5}
def ask(model):
    body = {"model": model, "messages": [], "stream": True, "script": script}
    httpx.post(sys.argv[1] + "/v1/chat/completions", json=body)
tokenpace.instrument()
with tokenpace.session("agent"):
    ask("planner")
    time.sleep(0.1)
    with tokenpace.session("tool"):
        ask("helper")
"""


class Traffic:
    """Sends `watch` calls to the models m0, m1 and so on, ten seconds apart, and waits until the page has them."""

    def __init__(self, watch, reader):
        self.watch, self.reader, self.numbers, self.sent = watch, reader, itertools.count(), 0

    def __call__(self, number, wait=0.5, more=None, ago=0):
        lines = [
            calllog.entry(
                cases.call(wait, "token") | {names.MODEL: f"m{each}"} | (more or {}),
                START + timedelta(seconds=10 * each - ago),
            )
            for each in itertools.islice(self.numbers, number)
        ]
        send(self.watch, lines)
        self.sent += number
        eventually(lambda: self.reader.text("#extent").startswith(f"{self.sent} call"))


@pytest.fixture
def traffic(browser):
    with watching("--ttft", "2s") as watch, reading(browser, f"{watch.url}/#tab=calls") as reader:
        yield Traffic(watch, reader)


def models(reader):
    return [name.split()[0] for name in reader.column("Calls", "Model")]


def test_the_list_holds_still_while_the_reader_is_in_it_and_offers_the_new_calls(traffic):
    reader, page = traffic.reader, traffic.reader.page
    empty = reader.card("No calls yet").text_content()
    assert all(step in empty for step in (f"ENDPOINT={traffic.watch.url}", "tokenpace.instrument()", "tokenpace demo"))
    traffic(50)
    assert models(reader)[0] == "m49"

    def catch_up():
        page.mouse.move(0, 0)
        page.locator("#news").dispatch_event("click")
        assert models(reader)[0] == f"m{traffic.sent - 1}" and page.locator("#news").is_hidden()

    # The pointer rests on a row, while the verdict above it turns red and grows.
    box = page.get_by_role("link", name="m45", exact=True).bounding_box()
    page.mouse.move(box["x"] + 400, box["y"] + 5)
    traffic(12, wait=3.0)
    assert reader.text("#news") == "12 new calls" and reader.verdicts()[0].startswith("Objective missed")
    with reader.redrawn():
        page.mouse.down()
        page.mouse.up()
    assert reader.title() == "m45"
    with reader.redrawn():
        page.keyboard.press("Escape")
    page.mouse.move(0, 0)

    # The keyboard's focus is on a row.
    traffic(1)
    assert page.evaluate("document.activeElement.textContent") == "m45" and models(reader)[0] == "m49"
    page.evaluate("document.activeElement.blur()")
    catch_up()

    # Text is selected.
    page.get_by_role("link", name="m60", exact=True).evaluate("link => getSelection().selectAllChildren(link)")
    traffic(50)
    assert page.evaluate("getSelection().toString()") == "m60"
    page.evaluate("getSelection().empty()")
    catch_up()

    # The list is scrolled.
    link = page.get_by_role("link", name="m70", exact=True)
    link.evaluate("link => link.scrollIntoView({block: 'center'})")
    top = link.bounding_box()["y"]
    traffic(50)
    assert link.bounding_box()["y"] == pytest.approx(top, abs=1)
    page.get_by_role("button", name="50 new calls").click()
    assert models(reader)[0] == "m162" and page.evaluate("scrollY") == 0

    # Outside the list nothing is held, and the reader's typing is kept.
    page.mouse.move(0, 0)
    reader.find("m163")
    traffic(1)
    assert models(reader) == ["m163"] and page.evaluate("document.activeElement.selectionStart") == 4


def test_a_long_call_comes_in_at_the_top_and_its_open_details_gain_their_session(traffic):
    reader = traffic.reader
    traffic(60)
    traffic(1, wait=600.0, ago=590, more={names.SESSION: "agent", names.SESSION_SPAN_ID: "a" * 16})
    assert models(reader)[0] == "m60"
    reader.open("Calls", "m60")
    assert reader.details.get_by_role("link", name="agent").count() == 0
    send(traffic.watch, [calllog.entry(session("agent", {names.SPAN_ID: "a" * 16}, calls=1, duration=200.0), START)])
    reader.details.get_by_role("link", name="agent").wait_for()


def test_it_says_live_only_while_it_is_and_follows_a_restart(traffic):
    reader, watch = traffic.reader, traffic.watch

    def says(words):
        eventually(lambda: words in reader.text("#source"))

    traffic(3, wait=1.5)
    assert reader.verdicts()[0].startswith("Objective met")
    says("Live: tokenpace watch")
    reader.page.get_by_role("button", name="Pause").click()
    assert reader.text("#source") == "Paused: tokenpace watch"
    reader.page.get_by_role("button", name="Pause").click()
    watch.send_signal(signal.SIGSTOP)
    try:
        says("tokenpace watch has not answered since")
    finally:
        watch.send_signal(signal.SIGCONT)
    says("Live: tokenpace watch")

    reader.open("Calls", "m1")
    interrupt(watch)
    says("tokenpace watch has stopped")
    assert len(reader.table("Calls")) == 3
    with watching("--ttft", "1s", "--port", watch.port) as again:
        reader.page.get_by_text("tokenpace watch was restarted").wait_for()
        later = Traffic(again, reader)
        later(3, wait=1.5, ago=-60)
        assert reader.verdicts()[0].startswith("Objective missed") and "within 1s" in reader.verdicts()[0]
        assert reader.title() == "Not found"
        reader.page.close()
    # A browser logs each request that is refused.
    reader.trouble[:] = [each for each in reader.trouble if "net::ERR_" not in each]


def assert_the_agents_waterfall(reader):
    reader.go(tab="sessions")
    reader.open("Sessions", "agent")
    steps = reader.column("Waterfall", "Step")
    assert [step for step in steps if step != "gap"] == ["planner", "tool session", "helper"]
    assert steps[steps.index("planner") + 1] == "gap"


@pytest.fixture
def agent():
    simulator = Simulator()
    with simulator.serving():
        yield sys.executable, "-c", AGENT, simulator.url


def test_an_apps_own_spans_make_a_waterfall_in_watch(chromium, agent):
    with watching() as watch, running(*agent, OTEL_EXPORTER_OTLP_ENDPOINT=watch.url):
        watch.out.find("agent +session")
        with reading(chromium, f"{watch.url}/") as reader:
            assert_the_agents_waterfall(reader)


def test_run_serves_the_page_after_the_program_has_ended_and_says_so(chromium, agent):
    with running(*TOKENPACE, "run", "--web", "--", *agent) as process:
        with reading(chromium, process.err.find(r"The page stays at (\S+)")[1] + "/") as reader:
            assert_the_agents_waterfall(reader)
            eventually(lambda: reader.text("#source") == "tokenpace run: the program has ended")
        process.terminate()
        assert process.wait(20) == 0


def test_the_demo_serves_the_page(chromium):
    with running(*TOKENPACE, "demo", "--web", PYTHONUNBUFFERED=1) as demo:
        with reading(chromium, demo.out.find(r"Open (\S+) for")[1] + "/") as reader:
            demo.err.find("The page stays")
            eventually(lambda: "error overloaded" in reader.column("Calls", "Outcome"))
            assert "2 attempts" in reader.column("Calls", "Outcome")
        demo.terminate()
        assert demo.wait(20) == 0
