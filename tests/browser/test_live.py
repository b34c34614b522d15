"""The live page while calls come."""

import sys

import pytest
from support.call_logs import stream, write
from support.commands import TOKENPACE, eventually, interrupt, running, saved, watching
from support.pages import reading, send

from tokenpace._cli.live.demo.simulator import Simulator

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


def test_new_calls_show_and_the_reader_keeps_their_place(browser, tmp_path):
    lines = saved(write(tmp_path / "log", [stream(model=f"m{number}") for number in range(46)]))

    def holds(number):
        eventually(lambda: reader.page.locator("#extent").text_content().startswith(f"{number} call"))

    with watching() as watch, reading(browser, f"{watch.url}/") as reader:
        assert reader.card("No calls yet").is_visible()
        send(watch, lines[:1])
        holds(1)
        send(watch, lines[1:40])
        holds(40)
        assert len(reader.table("Calls")) == 40

        link = reader.page.get_by_role("link", name="m15", exact=True)
        link.evaluate("link => { link.focus(); link.scrollIntoView({block: 'center'}) }")
        top = link.bounding_box()["y"]
        send(watch, lines[40:43])
        holds(43)
        assert link.bounding_box()["y"] == pytest.approx(top, abs=2)
        with reader.redrawn():
            reader.page.keyboard.press("Enter")
        send(watch, lines[43:44])
        holds(44)
        assert reader.details.get_by_role("heading").first.text_content() == "m15"

        reader.go(tab="figures")
        reader.page.get_by_label("Figure", exact=True).focus()
        send(watch, lines[44:45])
        eventually(lambda: len(reader.table("Time to first token")) == 45)
        reader.page.get_by_label("Find").press_sequentially("half typ")
        send(watch, lines[45:])
        holds(46)
        assert reader.page.get_by_label("Find").input_value() == "half typ"

        assert reader.trouble == []
        interrupt(watch)
        reader.page.get_by_text("tokenpace watch has stopped").wait_for()
        assert len(reader.table("Time to first token")) == 46
        reader.page.close()
        reader.trouble.clear()  # A browser logs each request that is refused.


def assert_the_agents_waterfall(browser, url):
    with reading(browser, f"{url}/") as reader:
        reader.go(tab="sessions")
        link = reader.card("Sessions").get_by_role("link", name="agent")
        link.wait_for()
        with reader.redrawn():
            link.click()
        steps = reader.column("Waterfall", "Step")
        assert [step for step in steps if step != "gap"] == ["planner", "tool session", "helper"]
        assert steps[steps.index("planner") + 1] == "gap"


@pytest.fixture
def agent():
    simulator = Simulator()
    with simulator.serving():
        yield sys.executable, "-c", AGENT, simulator.url


def test_an_apps_own_spans_make_a_waterfall_in_watch(browser, agent):
    with watching() as watch, running(*agent, OTEL_EXPORTER_OTLP_ENDPOINT=watch.url):
        watch.out.find("agent +session")
        assert_the_agents_waterfall(browser, watch.url)


def test_run_serves_the_page_after_the_program_has_ended(browser, agent):
    with running(*TOKENPACE, "run", "--web", "--", *agent) as process:
        assert_the_agents_waterfall(browser, process.err.find(r"The page stays at (\S+)")[1])
        process.terminate()
        assert process.wait(20) == 0


def test_the_demo_serves_the_page(browser):
    with running(*TOKENPACE, "demo", "--web", PYTHONUNBUFFERED=1) as demo:
        with reading(browser, demo.out.find(r"Open (\S+) for")[1] + "/") as reader:
            eventually(lambda: len(reader.table("Calls")) == 7)
            assert reader.column("Calls", "Outcome")[:2] == ["error overloaded", "2 attempts"]
        demo.err.find("The page stays")
        demo.terminate()
        assert demo.wait(20) == 0
