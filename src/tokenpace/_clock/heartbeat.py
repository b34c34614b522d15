"""Heartbeats, which tell time spent waiting for the network from time in which the process itself was stalled.

A beat notes the time, then takes as many turns of the event loop, or of the GIL, as data needs to get from a socket
to its reader. So a read that was pending through a whole beat had nothing to return when the beat began. There is
one heartbeat for each event loop and one for all threads. It runs only while a connection is being made, and for a
reply whose bytes the kernel does not count.
"""

import contextlib
import contextvars
import queue
import sys
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any

from . import now

PERIOD = 0.008
"""A beat that meets a frame proves nothing, so the tolerance must hold several."""
_TURNS = 4
_PUNCTUAL = 0.004  # Under the interpreter's switch interval, so that a contended GIL shows.
_TIMER_SLACK = _PUNCTUAL if sys.platform == "linux" else 0.016


class Heartbeat:
    def __init__(self, start: Callable[["Heartbeat"], None]) -> None:
        """`start` has `beat` called after one period, and again for as long as that returns True."""
        self.proven = 0.0
        """A read that has been pending since before this time had nothing to return then."""
        self.users: set[object] = set()  # A set, as its updates are safe from any thread and from a finalizer.
        self.running = self.was_late = False
        self._start = start
        self._planned = self._stalled = 0.0

    def add(self, user: object) -> None:
        self.users.add(user)
        if not self.running:
            self.running, self.was_late, self._planned = True, False, now()
            self._start(self)

    def stalled(self, at: float) -> float:
        """A running total. A stall that makes a beat late may have begun right after the beat before."""
        waiting = at - self._planned
        return self._stalled + (waiting if self.was_late or waiting > PERIOD + _TIMER_SLACK else 0.0)

    def beat(self, began: float) -> bool:
        """The turns that started at `began` have been taken."""
        at = now()
        self.was_late = began - self._planned > PERIOD + _TIMER_SLACK or at - began > _PUNCTUAL
        self._stalled += at - self._planned if self.was_late else 0.0
        self._planned = at
        self.running = False  # First, so that a user who comes during the next line starts it again.
        if self.users:
            self.running = True
        return self.running


class Heartbeats:
    def __init__(self) -> None:
        self._bell: queue.SimpleQueue[bool] = queue.SimpleQueue()
        # Under gevent this is a greenlet, as it must be: it has to be stalled whenever the readers are.
        self._unstarted = [threading.Thread(target=self._beat_for_threads, name="tokenpace-heartbeat", daemon=True)]
        self._for_threads = Heartbeat(self._start_for_threads)
        self._for_loops: weakref.WeakKeyDictionary[Any, Heartbeat] = weakref.WeakKeyDictionary()

    def of_caller(self, *, asynchronous: bool) -> Heartbeat:
        """That of the caller's event loop, or else the one that all threads share."""
        if not asynchronous:
            return self._for_threads
        loop, start = None, _start_on_trio
        if "trio" in sys.modules:
            with contextlib.suppress(RuntimeError):
                loop = sys.modules["trio"].lowlevel.current_trio_token()
        if loop is None:
            loop, start = sys.modules["asyncio"].get_running_loop(), _start_on_asyncio
        return self._for_loops.get(loop) or self._for_loops.setdefault(loop, Heartbeat(start))

    def close(self) -> None:
        self._for_threads.users.clear()
        self._bell.put(False)

    def _start_for_threads(self, _: Heartbeat) -> None:
        self._bell.put(True)
        # Of threads that race here, one gets it. No thread can start while Python exits: figures are then withheld.
        with contextlib.suppress(IndexError, RuntimeError):
            self._unstarted.pop().start()

    def _beat_for_threads(self) -> None:
        heartbeat, timer = self._for_threads, threading.Lock()
        timer.acquire()  # Never released, so to wait for it is to sleep. An app's tests may have replaced `time.sleep`.
        while self._bell.get():
            is_running = True
            while is_running:
                due = now() + PERIOD
                timer.acquire(timeout=PERIOD)
                began, was_late = now(), heartbeat.was_late
                if began - due > _PUNCTUAL and sys.platform != "linux":
                    time.sleep(0.0005)  # Tells a coarse timer from a contended GIL.
                is_running = heartbeat.beat(began)
                # Threads do not take turns: after a stall this one may run more than once before a reader does.
                if not (was_late or heartbeat.was_late):
                    heartbeat.proven = began - 0.001


def _start_on_asyncio(heartbeat: Heartbeat) -> None:
    """Callbacks rather than a task, which the app would find in `all_tasks`."""
    loop, context = sys.modules["asyncio"].get_running_loop(), contextvars.Context()
    loop.call_later(PERIOD, _take_turn, heartbeat, loop, 0, 0.0, context=context)


def _take_turn(heartbeat: Heartbeat, loop: Any, turn: int, began: float) -> None:
    began = began or now()
    if turn < _TURNS and heartbeat.users:
        loop.call_soon(_take_turn, heartbeat, loop, turn + 1, began)
    elif heartbeat.beat(began):
        heartbeat.proven = began
        _start_on_asyncio(heartbeat)


def _start_on_trio(heartbeat: Heartbeat) -> None:
    sys.modules["trio"].lowlevel.spawn_system_task(_beat_on_trio, heartbeat, name="tokenpace")


async def _beat_on_trio(heartbeat: Heartbeat) -> None:
    trio = sys.modules["trio"]
    while True:
        await trio.sleep(PERIOD)
        began = now()
        for _ in range(_TURNS):
            await trio.sleep(0)
        if not heartbeat.beat(began):
            return
        heartbeat.proven = began
