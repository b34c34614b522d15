"""An agent's sessions: where their time went, and how they ended."""

from datetime import timedelta

import pytest
from support import cases
from support.call_logs import START, call, session, write
from support.pages import address, reading

from tokenpace._core import names


@pytest.fixture(scope="module")
def reader(chromium, tmp_path_factory):
    folder = tmp_path_factory.mktemp("agent")

    def at(seconds, record):
        write(folder / "calls.jsonl", [record], START + timedelta(seconds=seconds))

    def asked(model, seconds, within="a", **more):
        return cases.whole(seconds) | {names.MODEL: model, names.SESSION_SPAN_ID: within * 16} | more

    at(0, asked("planner", 1.0, **{names.TOOL_CALLS: ["search"]}))
    at(0.5, asked("titler", 1.0))
    at(
        3,
        session(
            "lookup",
            {names.SPAN_ID: "b" * 16, names.SESSION_SPAN_ID: "a" * 16},
            calls=0,
            duration=1.0,
            model_time=0.0,
            other_time=1.0,
        ),
    )
    at(5, asked("planner", 1.0))
    parts = {"model_time": 2.5, "other_time": 4.5, "retry_time": 2.0}
    at(0, session("agent", {names.SPAN_ID: "a" * 16}, calls=3, duration=7.0, **parts))
    at(10, asked("planner", 1.0, "c"))
    at(10, session("crashed", {names.SPAN_ID: "c" * 16, names.ERROR_TYPE: "KeyError"}, calls=1, duration=2.0))
    at(20, call("reader", {names.OPERATION: "speech"}, time_to_first_audio=0.25, duration=3.0))
    with address("saved", folder, folder / "calls.jsonl") as url, reading(chromium, url) as reader:
        yield reader


def test_retries_stand_apart_from_tools(reader):
    reader.go(tab="sessions")
    row = reader.table("Sessions")[0]
    assert [row[part] for part in ("Model time", "Retries", "Tools and app")] == ["2.50s", "2.00s", "2.50s"]
    reader.go(tab="overview")
    row = reader.table("Sessions by name")[0]
    assert [row[f"{part} P50"] for part in ("Retries", "Tools and app")] == ["2.00s", "2.50s"]


def test_a_gap_keeps_its_tool_past_a_parallel_call_and_tool_time_has_its_own_colour(reader):
    reader.go(tab="sessions")
    reader.open("Sessions", "agent")
    steps = [step for step in reader.column("Waterfall", "Step") if step.startswith("gap")]
    assert steps == ["gap, after asking for search", "gap", "gap, after asking for search", "gap"]
    nested = reader.card("Waterfall").locator("tr", has_text="lookup").locator(".phases span")
    key = reader.card("Waterfall").locator(".legend > span", has_text="Tools and the app").locator(".swatch")
    colour = "element => getComputedStyle(element).backgroundColor"
    overhead = reader.page.evaluate("getComputedStyle(document.body).getPropertyValue('--overhead')")
    assert nested.evaluate(colour) == key.evaluate(colour) != f"rgb{tuple(bytes.fromhex(overhead[1:]))}"


@pytest.mark.parametrize(("outcome", "listed"), [("error", ["crashed error KeyError"]), ("ok", ["agent", "lookup"])])
def test_a_session_that_failed_in_a_tool_has_that_outcome(reader, outcome, listed):
    reader.go(tab="sessions")
    reader.choose("Outcome", outcome)
    assert reader.column("Sessions", "Session") == listed


def test_sessions_and_speech_have_percentiles(reader):
    reader.go(tab="figures")
    reader.choose("Figure", "Session duration")
    medians = {row["session"]: row["P50"] for row in reader.table("Session duration")}
    assert medians == {"agent": "7.00s", "crashed": "2.00s", "lookup": "1.00s"}
    assert len(reader.traces("Distribution")) == 3
    reader.choose("Figure", "Time to first audio")
    assert reader.column("Time to first audio, of other operations", "P50") == ["250ms"]
