"""On Linux the heartbeat stands in for the `select` of asyncio's own loop, which the app must never notice."""

import asyncio
import signal
import socket
import sys
import threading
import time

import pytest

from tokenpace import _guard
from tokenpace._taps import loop_pulse, pulse

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has epoll")
READER = object()


def watched():
    heart = loop_pulse.of_running_loop()
    heart.watch(READER)
    return heart, asyncio.get_running_loop()._selector


async def nothing_queued_for(seconds):
    await asyncio.to_thread(time.sleep, seconds)


def test_an_idle_loop_beats_and_has_its_own_select_back_after_the_last_call():
    async def app():
        heart, selector = watched()
        start = time.perf_counter()
        await nothing_queued_for(0.3)
        assert heart.proven > start and "select" in vars(selector)
        heart.release(READER)
        await asyncio.sleep(0)
        assert "select" not in vars(selector) and heart.due is None

    asyncio.run(app())


def test_a_loop_that_is_never_idle_beats():
    async def app():
        heart, _ = watched()
        start = time.perf_counter()
        while heart.proven < start:
            await asyncio.sleep(0)

    asyncio.run(asyncio.wait_for(app(), 10))


def test_a_dozing_loop_proves_nothing_past_the_arrival_of_data():
    async def app(ours, theirs):
        heart, _ = watched()
        loop, sent = asyncio.get_running_loop(), []
        seen = loop.create_future()
        loop.add_reader(ours, lambda: (ours.recv(9), seen.set_result(heart.proven)))
        sender = threading.Timer(0.3, lambda: (theirs.send(b"token"), sent.append(time.perf_counter())))
        sender.start()
        proven = await seen
        sender.join()
        assert 0 < proven < sent[0]

    ours, theirs = socket.socketpair()
    with ours, theirs:
        asyncio.run(app(ours, theirs))


def test_the_apps_timers_do_not_wait_for_a_beat(monkeypatch):
    monkeypatch.setattr(pulse, "_QUICK", 600)

    async def app():
        heart, _ = watched()
        await asyncio.sleep(0.05)
        return heart.proven

    assert asyncio.run(app()) == 0


def test_the_apps_timers_fire_while_our_clock_is_frozen(monkeypatch):
    async def app():
        heart, _ = watched()
        frozen = heart.due + 0.001
        for module in (pulse, loop_pulse):
            monkeypatch.setattr(module, "perf_counter", lambda: frozen)
        rescue = threading.Timer(10, asyncio.get_running_loop().call_soon_threadsafe, [lambda: None])
        rescue.start()
        await asyncio.sleep(0.2)
        assert rescue.is_alive()
        rescue.cancel()

    asyncio.run(app())


def test_beats_go_on_when_a_frozen_clock_thaws(monkeypatch):
    async def app():
        with monkeypatch.context() as frozen:
            frozen.setattr(pulse, "perf_counter", time.time)
            heart, _ = watched()
        await nothing_queued_for(0.2)
        assert 0 < heart.proven < time.perf_counter()

    asyncio.run(app())


def test_a_busy_spell_is_forgotten_while_the_loop_dozes():
    async def app():
        heart, _ = watched()
        for _ in range(8):
            time.sleep(0.03)
            await asyncio.sleep(0)
        busy = heart.sluggishness()
        await nothing_queued_for(0.8)
        assert heart.sluggishness() < busy / 5

    asyncio.run(app())


def test_what_a_signal_handler_raises_reaches_the_app():
    def interrupt(*_):
        raise TimeoutError

    async def app():
        watched()
        threading.Timer(0.2, signal.pthread_kill, [threading.get_ident(), signal.SIGUSR1]).start()
        await asyncio.sleep(10)

    before = signal.signal(signal.SIGUSR1, interrupt)
    try:
        with pytest.raises(TimeoutError):
            asyncio.run(app())
    finally:
        signal.signal(signal.SIGUSR1, before)


@pytest.mark.parametrize("theirs_first", [True, False])
def test_someone_elses_stand_in_is_left_in_place(theirs_first):
    async def app():
        selector = asyncio.get_running_loop()._selector
        if not theirs_first:
            watched()
        beneath = selector.select
        selector.select = theirs = lambda timeout: beneath(timeout)
        for _ in range(2):
            heart, start = watched()[0], time.perf_counter()
            while heart.proven < start:
                await asyncio.sleep(0.01)
            heart.release(READER)
            await asyncio.sleep(0.1)
            assert selector.select is theirs
        for _ in range(50):
            watched()[0].release(READER)
            await asyncio.sleep(0)
        assert len(asyncio.get_running_loop()._scheduled) <= 2  # A beat, and the `wait_for` round this.

    asyncio.run(asyncio.wait_for(app(), 10))


def test_after_a_fault_the_loop_has_its_own_select_back(monkeypatch):
    monkeypatch.setattr(_guard, "strict", False)

    async def app():
        heart, selector = watched()
        monkeypatch.setattr(heart, "_beaten", lambda _: 1 / 0)
        await asyncio.sleep(0.1)
        assert "select" not in vars(selector)

    asyncio.run(app())
