"""The heartbeat, the sweeping thread and the kernel's counters."""

import asyncio
import contextlib
import gc
import selectors
import socket
import sys
import threading
import time
import weakref

import pytest

from tokenpace._clock import kernel, now
from tokenpace._clock.departure import Departure
from tokenpace._clock.heartbeat import Heartbeats
from tokenpace._clock.link import Link
from tokenpace._clock.sweeper import Sweeper
from tokenpace._clock.watch import watch
from tokenpace._core.ledger import TICK

needs_kernel = pytest.mark.skipif(sys.platform != "linux", reason="only Linux counts bytes")


def new_loop(kind):
    if kind == "select":
        return asyncio.SelectorEventLoop(selectors.SelectSelector())
    return pytest.importorskip(kind).new_event_loop()


@pytest.fixture
def connection():
    server = socket.create_server(("127.0.0.1", 0))
    with server, socket.create_connection(server.getsockname()) as ours, server.accept()[0] as theirs:
        yield ours, theirs


@pytest.mark.parametrize("kind", ["asyncio", "select", "uvloop"])
@pytest.mark.parametrize("hops", range(3))
@pytest.mark.skipif(sys.platform == "win32", reason="its event loop has no add_reader")
def test_data_that_came_during_a_stall_reaches_its_reader_before_the_next_proof(kind, hops):
    async def app(ours, theirs):
        loop, heart = asyncio.get_running_loop(), Heartbeats().of_caller(asynchronous=True)
        seen = loop.create_future()

        def deliver(left):
            loop.remove_reader(ours)
            loop.call_soon(deliver, left - 1) if left else seen.set_result(heart.proven)

        heart.add(object())
        loop.add_reader(ours, deliver, hops)
        theirs.send(b"token")
        arrived = now()
        time.sleep(0.06)
        assert await seen < arrived
        while heart.proven < arrived:
            await asyncio.sleep(0.005)
        assert heart.stalled(now()) >= 0.06

    loop, (ours, theirs) = new_loop(kind), socket.socketpair()
    with ours, theirs:
        loop.run_until_complete(asyncio.wait_for(app(ours, theirs), 10))
    loop.close()


def test_a_loop_that_is_left_with_a_beat_planned_is_collected():
    heartbeats = Heartbeats()

    async def app():
        heartbeats.of_caller(asynchronous=True).add(object())
        return weakref.ref(asyncio.get_running_loop())

    loop = asyncio.run(app())
    gc.collect()
    assert loop() is None


class Task:
    def __init__(self, sweeper, due):
        self.sweeper, self.due, self.swept, self.thread = sweeper, due, threading.Event(), None

    def sweep(self, at):
        self.sweeper.discard(self)
        self.thread = threading.get_ident()
        self.swept.set()


def test_the_thread_wakes_only_when_a_task_is_due_and_ends_when_closed(monkeypatch):
    sweeper, rounds = Sweeper(), []
    sweep = sweeper._sweep
    monkeypatch.setattr(sweeper, "_sweep", lambda due_by: rounds.append(due_by) or sweep(due_by))
    sweeper.add(distant := Task(sweeper, now() + 600))
    for count in (1, 2):
        sweeper.add(task := Task(sweeper, now() + 0.03))
        assert task.swept.wait(10)
        time.sleep(0.1)
        assert sum(due_by > 0 for due_by in rounds) == count and not distant.swept.is_set()
    sweeper.close()
    deadline = now() + 10
    while task.thread in sys._current_frames():
        assert now() < deadline
        time.sleep(0.01)


@needs_kernel
def test_a_lookup_beside_a_starved_sweeper_is_in_doubt_though_a_reader_stands_in(monkeypatch):
    monkeypatch.setattr(Sweeper, "_run", lambda _: None)
    sweeper = Sweeper()
    departure = Departure(sweeper, sweeper.heartbeats.of_caller(asynchronous=False), "host")
    for step in range(1, 16):
        departure.sweep(departure.began + step / 50)
    departure.looked_up(departure.began, departure.began + 0.3, sleeps=3)
    assert departure._lookup[2] == 0


@needs_kernel
def test_the_kernel_says_what_has_come_and_what_was_taken(connection):
    ours, theirs = connection
    counters = kernel.counters(ours)
    origin, before = counters.read().received, now()
    theirs.sendall(b"x" * 1000)
    ours.recv(300)
    reading, least, most = counters.taken()
    assert (reading.received - origin, least - origin, most - origin) == (1000, 300, 300)
    assert before - 0.011 <= reading.last_received <= now()
    ours.close()
    assert counters.read() is None and counters.taken() is None and kernel.counters(ours) is None


@needs_kernel
def test_a_descriptor_that_another_socket_has_taken_over_is_not_read(connection):
    class KeepsItsNumber:
        getsockopt = connection[0].getsockopt

    counters = kernel.counters(stale := KeepsItsNumber())
    assert counters.read()
    stale.getsockopt = connection[1].getsockopt
    assert counters.read() is None


def test_what_is_no_tcp_socket_has_no_counters():
    ours, theirs = socket.socketpair()
    with ours, theirs:
        assert [kernel.counters(each) for each in (None, object())] == [None, None]
        assert sys.platform == "win32" or watch(Sweeper(), Link(ours)) is None


@needs_kernel
def test_few_buffers_are_wide_at_once_and_a_closed_connection_gives_up_its_place(monkeypatch):
    monkeypatch.setattr(kernel, "_widened", {})

    def widens(each):
        kernel.counters(each).widen()
        return each.getsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF) > 1_000_000

    with socket.create_server(("127.0.0.1", 0)) as server, contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_connection(server.getsockname())) for _ in range(18)]
        assert [widens(each) for each in [*sockets, sockets[0]]] == [True] * 16 + [False, False, True]
        sockets[0].close()
        assert [widens(each) for each in sockets[16:]] == [True, False]


@needs_kernel
@pytest.mark.parametrize("races", [1, 2])
def test_bytes_that_come_while_a_watch_begins_do_not_date_a_later_frame(connection, monkeypatch, races):
    """Asking how much is unread gives up the GIL, and the server may write just then."""
    client, server = connection
    ask, left = kernel.ioctl, [races]

    def racing(*arguments):
        if left[0]:
            left[0] -= 1
            server.sendall(bytes(300))
        return ask(*arguments)

    monkeypatch.setattr(kernel, "ioctl", racing)
    server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    server.sendall(bytes(100))
    sweeper = Sweeper()
    counted = watch(sweeper, Link(client, unread=int))
    time.sleep(0.1)
    sent, size = now(), 200 + 300 * (races - left[0])
    server.sendall(bytes(100))
    counted.counting(len)(client.recv(size, socket.MSG_WAITALL))
    counted.close()
    sweeper.close()
    assert counted.date(size, size, (0.0, now(), "busy_process"), final=True).latest >= sent - TICK
