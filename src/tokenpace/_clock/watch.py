"""Dates arrivals by the kernel's counter, for one reply or for a stretch of a WebSocket's life.

A watch keeps a `Ledger` of the counter, and the `Offsets` that suit its client:

- One that reads only when it has run dry (httpcore, http.client) has its reads pass through `counting`.
- One that takes whatever comes (aiohttp, websockets) calls `drained` each time.

The sweeper reads the counter as seldom as the figures allow, since each reading can only be as sharp as the one
before it is recent:

    Until the first token   2% of the wait so far, from 20 to 40 ms. Its doubt also counts against the generation time,
                            which may prove short.
    After it                4% of the generation so far, from 40 to 70 ms, and not so long that a pause which is longer
                            than all before it could hide.
    While the app lags      2% of the generation so far, from 20 to 40 ms.
"""

import math
from collections.abc import Callable, Sequence, Sized
from typing import TypeVar

from .._core.bounds import Bounds
from .._core.ledger import TICK, Ledger, Reading
from .._core.offsets import DrainedOffsets, Offsets, PlainOffsets, RecordOffsets
from .._core.reads import USABLE, Read, Waits, Window
from .._guard import guarded
from . import kernel
from .heartbeat import Heartbeat
from .link import Link, security
from .sweeper import SHORTEST_PERIOD, Sweeper

Data = TypeVar("Data", bound=Sized)

USUAL_PERIOD, LONGEST_PERIOD = 0.04, 0.07
_OF_WAIT, _OF_GENERATION = 0.02, 0.04
_PAUSE_DOUBT = 0.03  # Under the tolerance by as much as a sweep may be late.
_BACKLOG = 12_000  # Bytes. With less, the receive buffer cannot be near full.


class Watch:
    is_counted = True
    heartbeat = Heartbeat(lambda _: None)
    """It never beats: the counter is better evidence."""

    def __init__(self, sweeper: Sweeper, link: Link, counters: kernel.Counters, taken: tuple[Reading, int, int]):
        reading, least, most = taken
        self.counters: kernel.Counters | None = counters
        """None once the socket has been let go."""
        self.record_overhead, _, is_tls13 = security(link.tls)
        self.position = 0
        """Of the last byte that the client has taken."""
        self.due, self.wants_room = reading.at + SHORTEST_PERIOD, False

        self._sweeper, self._link, self._ledger = sweeper, link, Ledger(reading)
        self._offsets: Offsets
        if not link.unread:
            self._offsets = DrainedOffsets(least, most, self.record_overhead)
        elif link.tls:
            self._offsets = RecordOffsets(least, most, tickets=is_tls13)
        else:
            self._offsets = PlainOffsets(least, most)
        self._seeks_tie = isinstance(self._offsets, RecordOffsets)
        self._surplus = least  # With `position`, about what the client has taken, as the kernel counts.
        self._last_look = reading.at, least  # Its time, and what had been taken.
        self._received, self._was_backed_up, self._has_room = reading.received, False, False
        self._began, self._generating_since, self._longest_silence = reading.at, math.inf, 0.0
        sweeper.add(self)

    # From the adapter

    def counting(self, receive: Callable[[Data], object]) -> Callable[[Data], None]:
        """Wraps the function that takes each of the client's reads of the socket."""

        def counted(data: Data) -> None:
            if data:
                self.position += len(data) + self.record_overhead
                if self._seeks_tie:
                    self._seek_tie()
            receive(data)

        return counted

    def headers_came(self, size: int, *, per_write: int, compressed: bool) -> None:
        """For a client that drains: positions leave out `size` bytes, and `per_write` more of each HTTP chunk."""
        # What came before the request left is no part of the reply: on a new TLS 1.3 connection, its tickets.
        traffic = self.counters and self.counters.traffic()
        before = self._ledger.received_by(traffic.last_sent - TICK) if traffic else 0
        if isinstance(self._offsets, DrainedOffsets):
            self._offsets.starts_after(max(self._surplus, before) + size, per_write=per_write, compressed=compressed)

    def drained(self, position: int, *, all_decoded: bool = True) -> None:
        """The client has decoded up to `position`, which is all that it has taken unless it says otherwise."""
        if (taken := self._take_reading()) and isinstance(self._offsets, DrainedOffsets):
            self.position, self._surplus = position, taken[0] - position
            self._offsets.drained(position, taken[0] if all_decoded else 0, taken[1])

    # As `Arrivals`

    def date(self, low: int, high: int, read: Window, *, final: bool) -> Bounds | None:
        extent = self._offsets.on_wire(low, high)
        return self._ledger.arrival(extent, Bounds(*read)) if final or extent.most < math.inf else None

    def longest_gap(self, start: float, end: float, reads: Sequence[Read], windows: Sequence[Window]) -> float:
        if not self._link.unread:  # The counter was read whenever the client read.
            return self._ledger.longest_silence(start, end, ())
        position = reads[0][1]
        surplus = self._offsets.on_wire(position, position).least - position
        return self._ledger.longest_silence(start, end, [(read[1] + surplus, read[4]) for read in reads])

    def last_silent(self, position: int, waits: Waits, reading_since: float) -> float:
        return max(self._ledger.last_at(self._offsets.on_wire(position + 1, position + 1).least - 1), waits.floor)

    def forget(self, position: int) -> None:
        self._ledger.forget(self._offsets.forget(position))

    def hurry(self) -> None:
        self._seeks_tie = isinstance(self._offsets, RecordOffsets)

    def relax(self, at: float) -> None:
        self._generating_since = at

    def make_room(self) -> None:
        self.wants_room, self._has_room = False, True
        if self.counters:
            self.counters.widen()

    def has_unread(self) -> bool:
        """Before a first tie, session tickets may make it seem so."""
        reading = self.counters and self.counters.read()
        return bool(reading and reading.received > self.position + self._surplus)

    def release(self) -> None:
        counters, self.counters = self.counters, None
        self._sweeper.discard(self)
        if counters and self._link.release:
            self._link.release()

    def close(self, *, complete: bool = False) -> None:
        if (taken := self._take_reading()) and isinstance(self._offsets, RecordOffsets):
            self._offsets.ended(self.position, *taken, complete=complete)
        self.release()

    # From the sweeper

    def sweep(self, at: float) -> None:
        # A full buffer also keeps the counter still, and that is no silence of the provider's.
        counters, received, taken = self.counters, self._received, self.position + self._surplus
        if counters and taken <= received and not self._was_backed_up and counters.stands_at(received):
            self._last_look, silence = (at, taken), self._ledger.unchanged(at, received)
        elif reading := counters and counters.read():
            self._observe(reading)
            silence = at - reading.last_received
        else:
            self._sweeper.discard(self)
            return
        if at >= self._generating_since:
            self.due = at + self._period_in_generation(at, silence)
        elif (period := _OF_WAIT * (at - self._began)) < USUAL_PERIOD:
            self.due = at + max(period, SHORTEST_PERIOD)
        else:
            self.due = at + USUAL_PERIOD

    def _period_in_generation(self, at: float, silence: float) -> float:
        lasted, is_behind = at - self._generating_since, self._received > self.position + self._surplus
        longest, self._longest_silence = self._longest_silence, max(self._longest_silence, min(silence, lasted))
        if is_behind:  # Its reads say nothing, and under TLS a frame's place may be uncertain by one step.
            return min(max(_OF_GENERATION / 2 * lasted, SHORTEST_PERIOD), USUAL_PERIOD)
        if silence > longest + TICK:
            return USUAL_PERIOD
        return max(min(_OF_GENERATION * lasted, longest + _PAUSE_DOUBT, LONGEST_PERIOD), USUAL_PERIOD)

    @guarded
    def _seek_tie(self) -> None:
        if (taken := self._take_reading()) and isinstance(self._offsets, RecordOffsets):
            surplus = self._offsets.pulled(self.position, *taken)
            if surplus is not None:
                self._seeks_tie, self._surplus = False, surplus

    def _take_reading(self) -> tuple[int, int] | None:
        if not (taken := self.counters and self.counters.taken()):
            return None
        self._observe(taken[0])
        return taken[1:]

    def _observe(self, reading: Reading) -> None:
        """A full receive buffer holds the provider up, so its frames then arrive later than they were ready."""
        (before, taken_before), was_backed_up = self._last_look, self._was_backed_up
        backlog = reading.received - taken_before  # The most that can have been waiting at any time since.
        memory = self.counters.memory() if backlog > _BACKLOG and self.counters else None
        self._last_look, self._received = (reading.at, self.position + self._surplus), reading.received
        self._was_backed_up = bool(memory and memory[0])
        if memory:
            used, size = memory
            self.wants_room = not self._has_room and (used > _BACKLOG or backlog > USABLE * size / 2)
            kept_up = not (used or was_backed_up) and reading.at - before <= LONGEST_PERIOD + TICK
            if not kept_up and (backlog > USABLE * size or used > 2 * USABLE * size):
                self._ledger.held_up(max(reading.at - before, 0.0))
        self._ledger.observe(reading)


def watch(sweeper: Sweeper, link: Link) -> Watch | None:
    """Call this before the client reads any of the reply. None if the kernel does not count this connection's bytes."""
    counters = kernel.counters(link.socket)
    if not (counters and (traffic := counters.traffic()) and traffic.is_open):
        return None
    taken = counters.taken()
    if taken and taken[1] < taken[2]:  # Bytes came while the kernel was asked.
        taken = counters.taken()
    return Watch(sweeper, link, counters, taken) if taken else None
