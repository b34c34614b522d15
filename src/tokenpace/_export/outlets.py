"""Writes the call log and the console off the app's threads, as a pipe or a disk can stall for any length of time."""

import _queue
import itertools
import operator
import sys
import threading
import time
from collections.abc import Mapping
from typing import Any, Generic, TextIO, TypeVar

from .. import _threads
from .._clock import now
from .._guard import Ignoring, guarded, let_signals_through, warn_once
from . import calllog

Place = TypeVar("Place")
Line = TypeVar("Line")

MOST_WAITING = 10_000
"""Lines. Further ones are dropped."""


class Outlet(Generic[Place, Line]):
    """Its thread is a real one under gevent too, where a greenlet that blocks on a file would stop all the others."""

    def __init__(self) -> None:
        # A line and where it goes, a `_Marker`, or None to end the thread. gevent replaces `queue`'s, but not this one.
        self._waiting: _queue.SimpleQueue[tuple[Place, Line] | _Marker | None] = _queue.SimpleQueue()
        self._starting = threading.RLock()
        self._has_thread = self._is_closed = False

    def put(self, place: Place, line: Line) -> None:
        if not self._has_thread and not self._start():
            self._write(place, [line])  # Python is exiting, and would not wait for a thread.
        elif self._waiting.qsize() < MOST_WAITING:
            self._waiting.put((place, line))
        else:
            self._overflowed()

    def wait(self, deadline: float) -> bool:
        """Returns whether all that was put so far has been written by then."""
        if not self._has_thread:
            return True
        self._waiting.put(marker := _Marker())
        while not marker.reached and now() < deadline:
            time.sleep(0.001)  # No lock or event suits both a thread and a greenlet.
        return marker.reached

    def close(self, deadline: float) -> bool:
        """As `wait`, and ends the thread. One that is stuck keeps later lines too, or they would hold up the exit."""
        is_written = self.wait(deadline)
        if self._has_thread:
            self._waiting.put(None)
        self._is_closed, self._has_thread = True, not is_written
        return is_written

    def _start(self) -> bool:
        with self._starting:
            if not (self._has_thread or self._is_closed):
                self._has_thread = _threads.start(self._run)
            return self._has_thread

    def _run(self) -> None:
        while True:
            # All that waits goes in one write: on a busy process, each system call costs this thread a turn at the GIL.
            batch = [self._waiting.get(), *(self._waiting.get() for _ in range(self._waiting.qsize()))]
            lines = [each for each in batch if isinstance(each, tuple)]
            for place, group in itertools.groupby(lines, operator.itemgetter(0)):
                guarded(self._write)(place, [line for _, line in group])
            for each in batch:
                if isinstance(each, _Marker):
                    each.reached = True
            if None in batch:
                return

    def _write(self, place: Place, lines: list[Line]) -> None:
        raise NotImplementedError

    def _overflowed(self) -> None:
        raise NotImplementedError


class _Marker:
    reached = False


class LogOutlet(Outlet[str, Mapping[str, Any]]):
    def close(self, deadline: float) -> bool:
        if not (is_written := super().close(deadline)):
            warn_once("log backlog", "calls are missing from the log, as writing it had stalled when the time was up.")
        return is_written

    def _write(self, place: str, lines: list[Mapping[str, Any]]) -> None:
        append(place, *lines)

    def _overflowed(self) -> None:
        warn_once("log backlog", f"calls are missing from the log, as writing it is {MOST_WAITING:,} lines behind.")


class ConsoleOutlet(Outlet[TextIO, str]):
    _has_dropped = False

    def _write(self, place: TextIO, lines: list[str]) -> None:
        text = "".join(f"{line}\n" for line in lines)
        with Ignoring(OSError, ValueError):  # It may be closed, or a broken pipe.
            if place is sys.__stderr__:
                # Not through the app's own buffer: Python aborts at exit if a stalled thread holds that one's lock.
                with open(place.fileno(), "w", 1, place.encoding, place.errors, closefd=False) as own:
                    own.write(text)
            else:
                place.write(text)
        if self._has_dropped:
            warn_once("console backlog", f"some rows were not printed, as stderr was {MOST_WAITING:,} rows behind.")

    def _overflowed(self) -> None:
        self._has_dropped = True  # The warning is likely to go to stderr too, so it waits until that takes rows again.


def append(path: str, *entries: Mapping[str, Any]) -> None:
    try:
        calllog.append(path, *entries)
    except OSError as error:
        let_signals_through(error)
        warn_once("log_file", f"calls are missing from the log, as {path} cannot be written: {error}")
