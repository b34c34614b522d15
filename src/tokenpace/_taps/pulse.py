"""Heartbeats, which tell a read that waited for the provider from one that waited for its own process.

A beat notes the time, then takes as many turns of the event loop, or of the GIL, as data needs to get from a socket
to its reader. So a read that was pending through a whole beat had nothing to return when the beat began.
There is one heartbeat per event loop and one for all threads, and each runs only while it has a call to watch.
"""

import time
from collections.abc import Callable
from time import perf_counter
from typing import Protocol

NEVER = float("inf")
TURNS = 4
PUNCTUAL = 0.006
FADING = 0.8  # One quick beat among slow ones is luck.

_QUICK = 0.02  # While a request is being sent, the kernel is of no help, or the process has lately been held up.
_STEADY = 0.04  # Enough for a process that is on time. Waking an idle one is most of what a beat costs.
_UNEASY_FOR = 1.0
_CROWD = 10  # So many calls share the cost of quick beats, and one short stall could cost them all their figures.
_JITTER = 0.016  # How late an idle process's timer can be, on Windows.
_SETTLING = 0.05
_SENDING = 4  # Connecting and sending a request takes about this many times the turns of a beat.


class Reader(Protocol):
    def is_waiting_since(self, when: float) -> bool: ...


class Pulse:
    def __init__(self) -> None:
        self.proven = 0.0
        self.due: float | None = None
        self.early = NEVER
        """From this time on, `beat_before` may bring the next beat forward."""
        self._lost = self._turns_took = self._planned = 0.0
        self._uneasy_until = perf_counter() + _UNEASY_FOR
        # Sets, as their updates are safe from any thread and from the garbage collector.
        self._watched: set[Reader] = set()
        self._closely: set[Reader] = set()

    def watch(self, reader: Reader) -> None:
        self._watched.add(reader)
        self._closely.add(reader)
        self._wake()

    def relax(self, reader: Reader) -> None:
        self._closely.discard(reader)

    def release(self, reader: Reader) -> None:
        self._watched.discard(reader)
        self._closely.discard(reader)

    def beat_before(self, next_frame: float) -> None:
        """The process is awake for a frame. Beats now, which is cheaper, if the beat is due before the next."""

    def lost(self, now: float) -> float:
        """A running total of the seconds for which the process was stalled."""
        due = self.due
        # A stall that makes a beat late may have begun right after the beat before.
        return self._lost + (now - self._planned if due is not None and now - due > _JITTER else 0.0)

    def sluggishness(self) -> float:
        """What the present load, short of stalls, adds to sending a request."""
        return _SENDING * self._turns_took

    def _wake(self) -> None:
        raise NotImplementedError

    def _plan(self) -> float | None:
        """The time until the next beat, or None to rest."""
        if not self._watched:
            self.due, self._turns_took = None, 0.0
            return None
        self._planned = now = perf_counter()
        is_calm = not self._closely and now >= self._uneasy_until and len(self._watched) < _CROWD
        period = _STEADY if is_calm else _QUICK
        self.due = now + period
        return period

    def _beaten(self, began: float) -> None:
        now = perf_counter()
        if self.due is not None and now - self.due > PUNCTUAL:
            self._uneasy_until = now + _UNEASY_FOR
        self._lost, self.due = self.lost(now), None
        self._turns_took = max(now - began, self._turns_took * FADING)
        self._prove(began)

    def _prove(self, began: float) -> None:
        self.proven = began


class ThreadPulse(Pulse):
    """Driven by the shared thread, which `rouse` wakes."""

    def __init__(self, rouse: Callable[[], None]) -> None:
        super().__init__()
        self._rouse = rouse
        self._resting = True
        self._settled = self._lost_before = 0.0

    def _prove(self, began: float) -> None:
        # Threads do not take turns: after a stall this one may run several times before a reader does.
        if self._lost > self._lost_before:
            self._settled, self._lost_before = perf_counter() + _SETTLING, self._lost
        elif began >= self._settled:
            self.proven = began

    def _wake(self) -> None:
        if self._resting:
            self._planned = perf_counter()
            self._resting, self.due = False, self._planned + _QUICK
            self._rouse()

    def step(self) -> float | None:
        """Beats if it is time to. Returns how long the thread may sleep; None for as long as it likes."""
        now, due = perf_counter(), self.due
        if due is not None:
            if now < due:
                return due - now
            if now - due < 0.003:
                # Sooner than the interpreter's switch interval, so nobody is contending for the GIL.
                self._beaten(now - 0.001)
            elif any(reader.is_waiting_since(due) for reader in self._watched.copy()):
                for _ in range(TURNS):
                    time.sleep(0.0005)
                self._beaten(now)
            else:
                self._beaten(due)  # Taking turns would only interrupt a reader that is busy.
        self._resting = True  # First, so that a call which starts during the next line rouses the thread.
        period = self._plan()
        self._resting = period is None
        return period
