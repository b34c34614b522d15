"""A missed objective names where the time went. The incident drill shows the same on a real web app."""

import random
from datetime import timedelta

import pytest
from support import cases
from support.call_logs import START, log_of, report, write

from tokenpace._cli.analysis import timeline
from tokenpace._cli.analysis.findings import find
from tokenpace._cli.analysis.objective import Limits, Objective
from tokenpace._core import names


def answered(first=0.25, generation=0.25, overhead=0.0, retry=0.0, connect=0.0, late=0.0, **more):
    wait = overhead + retry + connect + first + late
    figures = {"overhead": overhead, "retry_time": retry, "connect_time": connect, "duration": wait + generation}
    figures |= {"time_to_first_token": connect + first, **more}
    return cases.call(wait, "token") | {f"tokenpace.{key}": value for key, value in figures.items()}


def at(seconds, record):
    return record | {names.LOG_TIME: (START + timedelta(seconds=seconds)).isoformat()}


def request(name, wait, calls, duration=None, blocked=0.0, inside=None):
    """A session that starts at 0 and is answered after `wait`, and its calls, each with its start."""
    own = {names.SESSION: name, names.SPAN_ID: name, "tokenpace.session.blocked_time": blocked}
    own |= {"tokenpace.session.duration": duration or wait + 0.25}
    within = {names.SESSION: name, names.SESSION_SPAN_ID: inside or name}
    return [*(at(start, call | within) for start, call in calls), at(0, cases.session(wait, "token") | own)]


def details(records, on="call", **limits):
    (verdict,) = find(log_of(records), (), Objective(Limits(**limits or {"ttft": 2.0}), on=on), figures=()).verdicts()
    return dict(line.split(": ", 1) for line in verdict.details)


def causes(*args, **options):
    return {name: line.partition("Cause: ")[2] for name, line in details(*args, **options).items()}


def test_each_group_of_calls_is_named_with_its_own_cause():
    planted = {
        "far": (answered(connect=3.0), "connecting (far), +3.00s."),
        "slow": (answered(first=3.25), "the provider's first token (slow), +3.00s."),
        "throttled": (answered(retry=3.0, retry_causes=["429", "429"]), "retries (429), +3.00s."),
        "pooled": (answered(overhead=3.0), "the app's overhead, +3.00s."),
        "unread": (answered(late=3.0), "the app's overhead (reading late), +3.00s."),
        "busy": (answered(first=3.0, time_to_first_token=None), f"{timeline.BUSY}, +3.00s."),
        "hung": (cases.call(3.25, "cancelled"), "the provider's first token (hung), +3.00s."),
        "refused": (cases.call(0.01, "error"), "1 failed (503)."),
        "both": (answered(retry=2.0, first=1.75), "retries, +2.00s; the provider's first token (both), +1.50s."),
    }
    records = [call | {names.MODEL: model} for model, (bad, _) in planted.items() for call in (bad, answered())]
    assert causes(records) == {f"{model} / north": cause for model, (_, cause) in planted.items()}


def test_a_phase_is_blamed_only_under_a_limit_that_it_counts_against():
    records = [answered(), answered(retry=3.0, generation=60.25)]
    assert causes(records) == {"small / north": "retries, +3.00s."}
    assert causes(records, duration=10.0) == {"small / north": "generation (small), +60.0s."}


def test_what_is_slow_in_every_call_is_not_what_separates_the_misses():
    assert causes([answered(first=1.5), answered(first=1.5, retry=0.625)]) == {"small / north": "retries, +625ms."}


def test_each_session_is_named_with_its_own_cause():
    quick, tool = answered(), answered(tool_calls=["search"])
    nested = {names.SESSION: "agent", names.SPAN_ID: "agent", names.SESSION_SPAN_ID: "nested"}
    records = [
        *request("healthy", 0.25, [(0, quick)]),
        *request("tool", 3.75, [(0, tool), (3.5, quick)]),
        *request("parallel", 4.0, [(0, tool), (0.25, quick), (3.75, quick)]),
        *request("failover", 3.25, [(0, cases.call(3.0, "error")), (3, quick)]),
        *request("blocked", 3.25, [(3, quick)], blocked=3.0),
        *request("search", 3.75, [(0, quick), (3.5, quick)]),
        *request("guardrail", 3.5, [(0, quick)], duration=3.5),
        *request("title", 3.25, [(0, answered(first=3.25)), (3.5, answered(generation=30.0))], duration=40.0),
        *request("nested", 3.25, [(0, answered(retry=3.0))], inside="agent"),
        at(0, {"tokenpace.session.duration": 3.5} | nested),
        *request("embedding", 3.25, [(0, cases.whole(3.0) | {names.OPERATION: "embeddings"}), (3, quick)]),
    ]
    assert causes(records, "session") == {
        "tool": "a tool (search), +3.00s.",
        "parallel": "a tool (search), +3.00s.",
        "failover": "retries (failover after 503 from small), +3.00s.",
        "blocked": "a blocked loop, +3.00s.",
        "search": "the app's overhead (between calls), +3.00s.",
        "guardrail": "the app's overhead (after the last call), +3.00s.",
        "title": "the provider's first token (small), +3.00s.",
        "nested": "retries, +3.00s.",
        "embedding": "another operation (embeddings by small), +3.00s.",
    }


TIMED_OUT = "a blocked loop (calls timed out), +3.00s."


@pytest.mark.parametrize("on", ["call", "session"])
@pytest.mark.parametrize(
    ("call", "blocked", "cause"),
    [
        (answered(retry=3.0, retry_causes=["ConnectTimeout"]), 3.0, TIMED_OUT),
        (cases.call(3.25, "cancelled"), 3.0, TIMED_OUT),
        (answered(retry=3.0, retry_causes=["ConnectTimeout"]), 2.0, "retries (ConnectTimeout), +3.00s."),
        (cases.call(3.25, "cancelled"), 2.0, "the provider's first token (small), +3.00s."),
        (answered(retry=3.0, retry_causes=["429", "ReadTimeout"]), 3.0, "retries (429, ReadTimeout), +3.00s."),
        (answered(first=3.25), 3.0, "the provider's first token (small), +3.00s."),
    ],
)
def test_a_blocked_loop_explains_timeouts_but_not_refusals_or_a_slow_token(on, call, blocked, cause):
    records = [*request("healthy", 0.25, [(0, answered())]), *request("slow", 3.25, [(0, call)], blocked=blocked)]
    assert set(causes(records, on).values()) == {cause}


@pytest.mark.parametrize(
    ("error", "cause"), [("APITimeoutError", TIMED_OUT), ("503", "retries (failover after 503 from small), +3.00s.")]
)
def test_a_blocked_loop_explains_a_failover_only_after_a_timeout(error, cause):
    calls = [(0, cases.call(3.0, "error") | {names.ERROR_TYPE: error}), (3, answered())]
    records = [*request("healthy", 0.25, [(0, answered())]), *request("slow", 3.25, calls, blocked=3.0)]
    assert causes(records, "session") == {"slow": cause}


def test_a_stall_that_the_apps_own_work_accounts_for_does_not_explain_a_timeout_too():
    slow = request("slow", 5.75, [(2.5, answered(retry=3.0, retry_causes=["ReadTimeout"]))], blocked=2.5)
    found = causes([*request("healthy", 0.25, [(0, answered())]), *slow], "session")
    assert found == {"slow": "retries (ReadTimeout), +3.00s; a blocked loop, +2.50s."}


def test_a_quick_call_after_a_stall_does_not_make_stalls_the_usual_thing():
    records = [record for name in "ab" for record in request(name, 0.25, [(0, answered())])]
    records += request("c", 3.25, [(3, answered())], blocked=3.0)
    records += request("d", 3.25, [(0, answered(retry=3.0, retry_causes=["ConnectTimeout"]))], blocked=3.5)
    assert set(causes(records).values()) == {TIMED_OUT}


def test_a_sync_client_that_always_holds_the_loop_does_not_hide_a_provider_that_hangs():
    healthy = request("healthy", 0.25, [(0, answered())], blocked=0.5)
    slow = request("slow", 3.25, [(0, answered(retry=3.0, retry_causes=["ReadTimeout"]))], blocked=3.5)
    assert causes([*healthy, *slow], "session") == {"slow": "retries (ReadTimeout), +3.00s."}


def test_a_session_whose_calls_are_not_in_the_log_is_explained_by_its_own_figures():
    def alone(wait, other):
        return cases.session(wait, "token") | {
            "tokenpace.session.model_time": 1.0,
            "tokenpace.session.other_time": other,
        }

    assert causes([alone(0.5, 0.5), alone(3.5, 3.5)], "session") == {"ask": "tools and the app, +3.00s."}


def test_one_model_behind_many_routes_is_explained_by_route():
    records = [answered() | {names.ROUTE: "/fine"}] * 30 + [answered(retry=3.0) | {names.ROUTE: "/busy"}] * 5
    assert details(records)["route /busy"] == "5 missed of 5 calls. Cause: retries, +3.00s."


def test_the_report_opens_with_the_worst_group_and_fits_a_screen(tmp_path):
    records = [answered() | {names.MODEL: f"fine{n}"} for n in range(4)] * 20
    records += [answered(retry=3.0) | {names.MODEL: "worst"}] * 20 + [answered(first=3.0)] * 2 + [answered()] * 18
    records += request("tool", 3.75, [(0, answered(tool_calls=["search"])), (3.5, answered())])
    lines = report(write(tmp_path / "log", records), "--ttft", "2s").out.splitlines()
    assert lines[1] == "  worst / north: 20 missed of 20 calls. Cause: retries, +3.00s."
    assert "search 1 3.00s" in " ".join(" ".join(lines).split())
    assert len(lines) <= 40


def test_a_sessions_phases_add_up_to_its_time_however_its_calls_overlap():
    rng = random.Random(1)

    def call():
        times = [rng.uniform(0, 5) for _ in range(6)] + [rng.choice([None, rng.uniform(0, 5)]) for _ in range(2)]
        tools = rng.choice([None, '["a"]', "not a list"])
        return timeline.LoggedCall(*times, rng.random() < 0.3, None, "m", rng.choice([None, "speech"]), tools, None)

    for _ in range(500):
        duration, calls = rng.uniform(0, 20), sorted(call() for _ in range(rng.randrange(5)))
        assert sum(timeline.totals(timeline.session_parts(0, duration, calls), duration).values()) == pytest.approx(
            duration
        )
