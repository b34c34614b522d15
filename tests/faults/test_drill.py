"""The incident drill: tokenpace's account of each route, against its visitors' clocks and the planted cause."""

import asyncio
import json
import time

import pytest
from support import drill
from support.apps import CHAT, ask_openai_async, openai_client
from support.call_logs import report
from support.commands import saved
from support.provider import chat

import tokenpace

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


@pytest.mark.parametrize("on", ["call", "session"])
def test_a_deadline_that_passes_while_the_loop_is_blocked_is_not_blamed_on_the_provider(
    provider, backend, tmp_path, on
):
    async def ask(api):
        with tokenpace.session("chat"):
            async with await api.chat.completions.create(**CHAT) as stream:
                return [piece async for piece in stream]

    async def app():
        async with openai_client(play, "AsyncOpenAI") as api:
            await ask(api)
            late = asyncio.create_task(ask(api))
            while len(play.requests()) < 2:
                await asyncio.sleep(0.005)
            time.sleep(3)
            late.cancel()
            await asyncio.wait([late])

    play, log = provider.play(chat(1)), tmp_path / "log"
    ask_openai_async(provider.play(chat(0, 0)))  # Loading the SDK would block the healthy call's loop too.
    backend.instrument(log_file=log)
    asyncio.run(app())
    tokenpace.flush()
    found = report(log, "--on", on, "--ttft", "2.5s")
    assert found.status == 1 and "Cause: a blocked loop (calls timed out)" in found.out, found.out
