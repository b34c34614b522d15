"""A beat proves that a read had nothing to return, so it must never get ahead of data that is on its way in."""

import asyncio
import gc
import selectors
import socket
import sys
import time
import weakref

import pytest

from tokenpace._taps import loop_pulse, pulse


def new_loop(kind):
    if kind == "select":
        return asyncio.SelectorEventLoop(selectors.SelectSelector())
    return pytest.importorskip(kind).new_event_loop()


every_loop = pytest.mark.parametrize("kind", ["asyncio", "select", "uvloop"])


@every_loop
@pytest.mark.parametrize("hops", range(3))
@pytest.mark.parametrize("brought_forward", [False, True])
@pytest.mark.skipif(sys.platform == "win32", reason="its event loop has no add_reader")
def test_data_that_came_during_a_stall_reaches_its_reader_before_the_next_proof(kind, hops, brought_forward):
    async def app(ours, theirs):
        loop, heart, reader = asyncio.get_running_loop(), loop_pulse.of_running_loop(), object()
        seen = loop.create_future()

        def deliver(left):
            loop.remove_reader(ours)
            loop.call_soon(deliver, left - 1) if left else seen.set_result(heart.proven)

        heart.watch(reader)
        loop.add_reader(ours, deliver, hops)
        theirs.send(b"token")
        arrived = time.perf_counter()
        time.sleep(0.06)
        if brought_forward:
            heart.beat_before(float("inf"))
        assert await seen < arrived
        while heart.proven < arrived:
            await asyncio.sleep(0.005)
        heart.release(reader)

    loop, (ours, theirs) = new_loop(kind), socket.socketpair()
    with ours, theirs:
        loop.run_until_complete(asyncio.wait_for(app(ours, theirs), 10))
    loop.close()


@pytest.mark.parametrize("kind", ["select", "uvloop"])
def test_a_beat_that_is_brought_forward_replaces_the_planned_one(kind, monkeypatch):
    monkeypatch.setattr(pulse, "_QUICK", 600)

    async def app():
        heart = loop_pulse.of_running_loop()
        heart.watch(object())
        planned = heart._timer()
        heart.beat_before(heart.due - 1)
        assert not planned.cancelled()
        heart.beat_before(heart.due + 1)
        for _ in range(10):
            await asyncio.sleep(0)
        assert planned.cancelled() and heart.proven and heart.due

    loop = new_loop(kind)
    loop.run_until_complete(app())
    loop.close()


def test_a_loop_that_is_left_with_a_beat_planned_is_collected():
    async def app():
        loop_pulse.of_running_loop().watch(object())
        return weakref.ref(asyncio.get_running_loop())

    loop = asyncio.run(app())
    gc.collect()
    assert loop() is None


def test_beats_are_quick_while_sending_after_a_late_one_and_for_a_crowd(monkeypatch):
    now = 0.0
    monkeypatch.setattr(pulse, "perf_counter", lambda: now)
    heart, reader = pulse.ThreadPulse(lambda: None), type("Busy", (), {"is_waiting_since": lambda *_: False})()
    heart.watch(reader)

    def period_after(lateness=0.0, beats=1):
        nonlocal now
        for _ in range(beats):
            now = heart.due + lateness
            period = heart.step()
        return period

    assert period_after(beats=100) == 0.02  # Its request is still being sent.
    heart.relax(reader)
    assert period_after() == 0.04
    assert period_after(lateness=0.01) == 0.02
    assert period_after(beats=60) == 0.04
    for other in [type(reader)() for _ in range(9)]:
        heart.watch(other)
        heart.relax(other)
    assert period_after() == 0.02
