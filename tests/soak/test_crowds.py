"""Hundreds of calls at once: one record each, under its own labels, with every figure right or withheld."""

import gc
import sys

import pytest
from support.apps import CHAT_PATH, post
from support.load import Load, audit
from support.provider import chat
from support.telemetry import Backend

pytestmark = [
    pytest.mark.soak,
    pytest.mark.clocked,
    pytest.mark.skipif(sys.platform != "linux", reason="the server dates requests by Linux's stamp"),
]
async_clients = pytest.mark.parametrize("client", ["httpx-async", "aiohttp"])


@async_clients
@pytest.mark.parametrize("strain", ["healthy", "loop blocked", "loop saturated", "GIL held"])
def test_500_streams(seen, say, client, strain):
    say(found := audit(seen, client, Load(500, lasting=4, tokens=20, ramp=3), strain))
    assert found.wrong == []


@async_clients
@pytest.mark.parametrize("strain", ["loop blocked", "loop saturated", "GIL contended"])
def test_50_streams(seen, say, client, strain):
    say(found := audit(seen, client, Load(50, rounds=2 if strain == "GIL contended" else 4), strain))
    assert found.wrong == []


@pytest.mark.parametrize("client", ["httpx", "requests"])
@pytest.mark.parametrize("strain", ["healthy", "GIL contended", "GIL held"])
def test_64_threads(seen, say, client, strain):
    say(found := audit(seen, client, Load(64, rounds=5), strain))
    assert found.wrong == []


@async_clients
@pytest.mark.parametrize("loop", ["asyncio", "uvloop"])
def test_a_healthy_loop_with_50_streams_withholds_under_one_percent(provider, seen, say, client, loop):
    run = pytest.importorskip(loop).run
    post(client, provider.play(chat(0, 0)).url + CHAT_PATH)  # A first call imports modules, which stalls the loop.
    gc.freeze()  # So would a collection of all that the test runner holds.
    try:
        say(found := audit(Backend().instrument(), client, Load(50, rounds=8, tokens=50), run=run))
    finally:
        gc.unfreeze()
    assert found.wrong == [] and found.withheld.total() < 0.01 * found.calls
