"""How long an event loop has been blocked. Each loop has one coarse timer, which runs only while someone watches."""

import contextlib
import contextvars
import sys
import weakref
from typing import Any

from . import now

SHORTEST_STALL = 0.05
PERIOD = 0.025


def running_asyncio_loop() -> Any:
    """None outside one. asyncio is slow to import, and no loop can be running if the app has not imported it."""
    events = sys.modules.get("asyncio.events")
    return events and events._get_running_loop()


def _running_trio() -> Any:
    if lowlevel := sys.modules.get("trio.lowlevel"):
        with contextlib.suppress(RuntimeError):
            return lowlevel.current_trio_token()
    return None


class _LoopTimer:
    """It holds no reference to its loop, which would keep the loop alive as a key of `_timers`."""

    def __init__(self) -> None:
        self.watches: set[StallWatch] = set()  # A set, as its updates are safe from any thread and from a finalizer.
        self.due: float | None = None
        """None while the timer is not set."""
        self._past_stalls = 0.0

    def stalled(self) -> float:
        """A running total, with the stall that is going on now."""
        due, past = self.due, self._past_stalls
        # A stall began at some time in the period before the timer was due: on average, in the middle.
        stall = 0.0 if due is None else now() - due + PERIOD / 2
        return past + stall if stall >= SHORTEST_STALL else past

    def ring(self) -> bool:
        """Returns whether to ring again after a period."""
        self.due, self._past_stalls = now() + PERIOD if self.watches else None, self.stalled()
        return self.due is not None


_timers: weakref.WeakKeyDictionary[Any, _LoopTimer] = weakref.WeakKeyDictionary()


def _ring_on_asyncio(timer: _LoopTimer, loop: Any) -> None:
    """A callback rather than a task, which the app would find in `all_tasks`."""
    if timer.ring():
        loop.call_later(PERIOD, _ring_on_asyncio, timer, loop, context=contextvars.Context())


async def _ring_on_trio(timer: _LoopTimer) -> None:
    while timer.ring():
        await sys.modules["trio"].sleep(PERIOD)


class StallWatch:
    """Adds up the stalls of the caller's event loop, from now until `stop`."""

    def __init__(self) -> None:
        self._timer: _LoopTimer | None = None
        self.seconds: float | None = None
        """As of the last `note`. None if there is no loop."""
        asyncio_loop = running_asyncio_loop()
        if (loop := asyncio_loop or _running_trio()) is None:
            return
        timer = self._timer = _timers.get(loop) or _timers.setdefault(loop, _LoopTimer())
        timer.watches.add(self)
        self._before = timer.stalled()
        if timer.due is not None:
            return
        if asyncio_loop:
            _ring_on_asyncio(timer, loop)
        else:
            timer.due = now() + PERIOD  # The task starts only on the next turn, which a stall would put off.
            sys.modules["trio"].lowlevel.spawn_system_task(_ring_on_trio, timer, name="tokenpace")

    def note(self, at: float) -> None:
        """Brings `seconds` up to the time `at`. If that is past, all the time since may have been a later stall."""
        if timer := self._timer:
            self.seconds = max(timer.stalled() - self._before - (now() - at), self.seconds or 0.0)

    def stop(self) -> None:
        """Safe from any thread."""
        if timer := self._timer:
            self._timer = None
            timer.watches.discard(self)
