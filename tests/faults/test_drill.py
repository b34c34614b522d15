"""The incident drill: tokenpace's account of each route, against its visitors' clocks and the planted cause."""

import pytest
from support import drill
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
    visits, records = ([each for each in found if route_of(each) == route] for found in drilled)
    sessions = [each for each in records if "tokenpace.session.duration" in each]
    outcome = "cancelled" if route == "/deadline" else "token"
    assert [each["tokenpace.text_outcome"] for each in sessions] == [outcome] * VISITS[route]
    assert [each.answered for each in visits] == [outcome == "token"] * VISITS[route]
    waits = sorted(each["tokenpace.session.text_wait"] for each in sessions)
    # The visitor's clock also runs while its request waits to be accepted. A wrong rule would be off by `DELAY`.
    assert waits == pytest.approx(sorted(each.wait for each in visits), abs=0.5)


def route_of(found):
    return found.route if isinstance(found, drill.Visit) else found.get("route")
