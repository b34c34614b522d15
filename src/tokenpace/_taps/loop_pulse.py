"""The heartbeats of event loops."""

import contextlib
import contextvars
import functools
import selectors
import sys
import weakref
from time import perf_counter
from typing import Any

from .._guard import after_fork, guarded
from .pulse import FADING, NEVER, PUNCTUAL, TURNS, Pulse

_STOCK_LOOPS = ("asyncio.unix_events", "asyncio.windows_events")  # Others keep their queues elsewhere.
_LONGEST_DOZE = 1.0  # Then the period is chosen anew.


class _AsyncioPulse(Pulse):
    """Callbacks rather than a task, which the app would find in `all_tasks`."""

    _timer: "weakref.ref[Any]"  # A strong reference would keep its loop from ever being collected.

    def _wake(self) -> None:
        if self.due is None and (period := self._plan()):
            loop = sys.modules["asyncio"].get_running_loop()
            timer = loop.call_later(period, self._turn, loop, context=contextvars.Context())
            if type(timer).__weakrefoffset__:  # Some loops' timers allow no weak reference.
                self._timer, self.early = weakref.ref(timer), self._planned + period / 2

    def beat_before(self, next_frame: float) -> None:
        if self.early < NEVER and self.due is not None and next_frame > self.due and (timer := self._timer()):
            loop = sys.modules["asyncio"]._get_running_loop()
            if loop and _pulses.get(loop) is self:  # A response may be read away from the loop that sent for it.
                timer.cancel()
                self.early = NEVER
                loop.call_soon(self._turn, loop, context=contextvars.Context())

    @guarded
    def _turn(self, loop: Any, began: float = 0.0, left: int = TURNS, was_idle: bool = False) -> None:
        """Stops early once a whole turn has passed in which the loop polled its sockets and found nothing to do."""
        began, self.early = began or perf_counter(), NEVER
        is_idle = type(loop).__module__ in _STOCK_LOOPS and not getattr(loop, "_ready", True)
        if left and not (was_idle and is_idle):
            loop.call_soon(self._turn, loop, began, left - 1, is_idle)
        else:
            self._beaten(began)
            self._wake()


class _EpollPulse(_AsyncioPulse):
    """For asyncio's own loop on Linux. It beats where the loop waits for its sockets, at a quarter of a timer's cost.

    A loop that has nothing queued and no socket ready needs no turns to show that no read has anything to return.
    """

    def __init__(self) -> None:
        super().__init__()
        self._began, self._turns = 0.0, 0  # Of the beat that is under way.
        self._period, self._stands_in = 0.0, False
        self._soon = 0.0  # From this time on, a loop that is about to fall idle beats first, and so saves a waking.

    def _wake(self) -> None:
        if self.due is not None:
            return
        selector = sys.modules["asyncio"].get_running_loop()._selector
        if "select" in vars(selector):  # Someone else stands in for it, such as a test's virtual clock.
            super()._wake()
        elif self._plan_beat():
            selector.select, self._stands_in = functools.partial(self._select, selector), True

    def _select(self, selector: Any, timeout: float | None = None) -> Any:
        """Stands in for `selector.select`. Its waits are not guarded, as the app's signal handlers raise in them."""
        now, due = perf_counter(), self.due or 0.0
        if not (self._planned <= now < self._soon and self._watched):  # The app's tests may set our clock back.
            if not self._stands_in:  # Someone has wrapped this method, so it could not be taken off.
                return type(selector).select(selector, timeout)
            epoll = selector._selector  # It is level-triggered, so a look takes nothing away.
            if not (self._watched and self._beat(now, is_idle=timeout != 0 and not epoll.poll(0))):
                self._step_aside(selector)
                return type(selector).select(selector, timeout)
            if now >= due and not self._turns:  # Nothing but the beat has woken the loop.
                self._doze(epoll, now, _LONGEST_DOZE if timeout is None else min(timeout, _LONGEST_DOZE))
                timeout = 0
        wait = min((self.due or 0.0) - now, self._period)
        return type(selector).select(selector, wait if timeout is None or wait < timeout else timeout)

    @guarded
    def _beat(self, now: float, *, is_idle: bool) -> bool:
        """Returns whether to go on. A busy loop's beat starts when it is due, and ends some turns later."""
        if not self._turns:
            self._began = now
        if is_idle or self._turns == TURNS:
            self._beaten(self._began)
            return self._plan_beat()
        if now >= (self.due or 0.0):
            self._turns += 1
        return True

    def _plan_beat(self) -> bool:
        self._turns, self._period = 0, self._plan() or 0.0
        self._soon = self._planned + self._period / 2
        return self.due is not None

    def _doze(self, epoll: Any, now: float, longest: float) -> None:
        """Beats with the least work while nothing happens. It leaves a late beat to `_beat`."""
        period, due, until = self._period, self.due or NEVER, now + longest
        for _ in range(int(longest / period)):  # Counted as well, since the app's tests may have frozen our clock.
            if due >= until or epoll.poll(period) or (now := perf_counter()) - due >= PUNCTUAL:
                return
            self.proven, self._planned, self._soon = due, now, now + period / 2
            self.due = due = now + period
            self._turns_took *= FADING

    def _step_aside(self, selector: Any) -> None:
        self.due, self._turns_took, self._soon, self._stands_in = None, 0.0, 0.0, False
        if getattr(vars(selector).get("select"), "func", None) == self._select:
            del selector.select


class _TrioPulse(Pulse):
    def _wake(self) -> None:
        if self.due is None and (period := self._plan()):
            sys.modules["trio"].lowlevel.spawn_system_task(self._run, period, name="tokenpace")

    async def _run(self, period: float | None) -> None:
        trio = sys.modules["trio"]
        while period:
            await trio.sleep(period)
            began = perf_counter()
            for _ in range(TURNS):
                await trio.sleep(0)
            self._beaten(began)
            period = self._plan()


_pulses: weakref.WeakKeyDictionary[Any, Pulse] = weakref.WeakKeyDictionary()
after_fork(_pulses.clear)


def of_running_loop() -> Pulse:
    if "trio" in sys.modules:
        with contextlib.suppress(RuntimeError):
            return _pulse(sys.modules["trio"].lowlevel.current_trio_token(), _TrioPulse)
    loop = sys.modules["asyncio"].get_running_loop()
    return _pulses.get(loop) or _pulse(loop, _EpollPulse if _waits_in_epoll(loop) else _AsyncioPulse)


def _waits_in_epoll(loop: Any) -> bool:
    selector = getattr(loop, "_selector", None)
    is_stock = type(loop).__module__ in _STOCK_LOOPS and type(selector) is getattr(selectors, "EpollSelector", None)
    return is_stock and hasattr(selector, "_selector")


def _pulse(loop: Any, kind: type[Pulse]) -> Pulse:
    return _pulses.get(loop) or _pulses.setdefault(loop, kind())
