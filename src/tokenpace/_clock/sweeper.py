"""The one thread that reads the kernel's counters for every call in flight. It sleeps while there is none.

A blocked or saturated event loop does not stop a thread, which is why a busy process still gets its figures. Each task
says when it is next due. The thread wakes for the first of them, and then also sweeps those that could not wait for
another round.

The GIL is not fair, and beside two busy threads this one can wait for it for hundreds of milliseconds. So a reader
that finds a round `overdue` makes it. Two rounds may then overlap, which costs at most some precision.
"""

import contextlib
import math
from typing import Protocol

from .. import _threads
from .._guard import contain
from . import now
from .heartbeat import Heartbeats

SHORTEST_PERIOD = 0.02

_LATENESS_FADES = 0.8  # With each round.
_PATIENCE = 0.01  # More than it takes to get the GIL from one busy thread.


class Task(Protocol):
    due: float

    def sweep(self, at: float) -> None:
        """Also sets `due`."""


class Sweeper:
    def __init__(self) -> None:
        self.heartbeats = Heartbeats()
        self._tasks: set[Task] = set()  # A set, as its updates are safe from any thread and from a finalizer.
        self._bell = _threads.unpatched("_thread", "allocate_lock")()  # It is held while nobody has rung.
        self._bell.acquire()
        self._unstarted = [self._run]
        self._planned, self._closed = math.inf, False
        self.expected = math.inf
        """When the thread was to wake. How long it takes to do so shows how long other threads wait."""
        self.overdue = math.inf
        """From this time on, any thread that has the GIL should `stand_in`."""

    def add(self, task: Task) -> None:
        self._tasks.add(task)
        if task.due + SHORTEST_PERIOD / 4 < self._planned:
            self.expected, self.overdue = min(self.expected, task.due), min(self.overdue, task.due + _PATIENCE)
            self._ring()
            # Of threads that race here, one gets it. No thread can start while Python exits: figures are then withheld.
            with contextlib.suppress(IndexError):
                _threads.start(self._unstarted.pop())

    def discard(self, task: Task) -> None:
        self._tasks.discard(task)

    def stand_in(self) -> None:
        due = self._sweep(now() + SHORTEST_PERIOD)
        self.overdue = max(due - _PATIENCE, now() + SHORTEST_PERIOD)

    def close(self) -> None:
        self._closed = True
        self._ring()
        self.heartbeats.close()

    def _ring(self) -> None:
        with contextlib.suppress(RuntimeError):  # It has been rung already.
            self._bell.release()

    def _run(self) -> None:
        # In a busy process this thread waits for the GIL, so it wakes as much early as it has lately been late.
        lateness = last_round = 0.0
        due = self._sweep(-math.inf)
        while not self._closed:
            self._planned = planned = max(due - lateness, last_round + SHORTEST_PERIOD)
            self.expected, self.overdue = planned, planned + _PATIENCE
            was_rung = self._bell.acquire(timeout=-1 if planned == math.inf else max(planned - now(), 0))
            self._planned = math.inf  # First, so that a task which is added from here on rings the bell.
            if was_rung:
                due = self._sweep(-math.inf)
            else:
                at = now()
                lateness = min(max(at - planned, lateness * _LATENESS_FADES), 2 * SHORTEST_PERIOD)
                due, last_round = self._sweep(at + SHORTEST_PERIOD + lateness), now()

    def _sweep(self, due_by: float) -> float:
        """Returns when a task is next due."""
        due, self.overdue = math.inf, now() + SHORTEST_PERIOD + _PATIENCE  # This thread may lose the GIL on the way.
        for task in self._tasks.copy():
            try:
                if task.due < due_by:
                    task.sweep(now())
            except Exception as error:
                contain(error)
                self._tasks.discard(task)
            if task.due < due and task in self._tasks:
                due = task.due
        return due
