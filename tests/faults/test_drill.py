"""The incident drill: tokenpace's account of each route, against its visitors' clocks and the planted cause."""

import json

import pytest
from support import drill
from support.call_logs import report
from support.commands import saved

pytest.importorskip("openai")
pytest.importorskip("fastapi")
pytest.importorskip("uvicorn")

# Calls that were given up are judged from 20 streams on.
VISITS = dict.fromkeys(drill.CAUSES, 3) | {"/deadline": 20, "/blocked-loop": 1}


@pytest.fixture(scope="module")
def drilled(tmp_path_factory):
    """The visits, and the app's log."""
    log = tmp_path_factory.mktemp("drill") / "log"
    alone = ("/healthy", "/blocked-loop")
    with drill.serving(TOKENPACE_LOG_FILE=log) as url:
        visits = drill.visit(url, [route for route in VISITS if route not in alone for _ in range(VISITS[route])])
        for route in alone:
            visits += drill.visit(url, [route] * VISITS[route])
    return visits, saved(log)


@pytest.mark.parametrize("route", drill.CAUSES)
def test_each_sessions_wait_is_its_visitors(drilled, route):
    visits = [each for each in drilled[0] if each.route == route]
    sessions = [each for each in drilled[1] if each.get("route") == route and "tokenpace.session.duration" in each]
    outcome = "cancelled" if route == "/deadline" else "token"
    assert [each["tokenpace.text_outcome"] for each in sessions] == [outcome] * VISITS[route]
    assert [each.answered for each in visits] == [outcome == "token"] * VISITS[route]
    waits = sorted(each["tokenpace.session.text_wait"] for each in sessions)
    # The two bounds are milliseconds apart on a calm machine, and hold on a busy one. An unanswered session ends only
    # after its last write, so its visitor may be the first to see the end.
    at_least = sorted(each.in_the_app for each in visits)
    at_most = sorted(each.wait + (0 if each.answered else 0.5) for each in visits)
    assert all(low <= wait <= high for low, wait, high in zip(at_least, waits, at_most, strict=True)), (waits, visits)


@pytest.mark.parametrize(("route", "cause"), drill.CAUSES.items())
def test_the_report_fails_and_names_the_planted_cause_but_passes_a_healthy_route(drilled, tmp_path, route, cause):
    log = tmp_path / "log"
    log.write_text("".join(json.dumps(each) + "\n" for each in drilled[1] if each.get("route") in (route, "/healthy")))
    found = report(log, "--on", "session", "--ttft", f"{drill.LIMIT}s")
    blamed = [line for line in found.out.splitlines()[:8] if "Cause:" in line]
    if cause:
        assert found.status == 1 and len(blamed) == 1 and route in blamed[0] and cause in blamed[0], found.out
    else:
        assert found.status == 0 and not blamed, found.out
