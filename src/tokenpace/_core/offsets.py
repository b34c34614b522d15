"""Maps a reply's bytes to the kernel's counter. No I/O and no clock.

The counter includes what an HTTP client never shows: the overhead of TLS records, session tickets, and perhaps headers
and chunk framing. So a byte comes with a *position*, which counts only what is sure to have been on the wire before it.
The counter's *surplus* over the position can only grow.

A *tie* fixes the surplus at one position. It is made at a moment when it is known how much the client has taken from
the socket. A byte between two ties that differ carries the difference as doubt, and one beyond the last tie has no
upper limit yet. There is a class for each way in which a client reads.
"""

import bisect
import math
from dataclasses import dataclass
from operator import attrgetter
from typing import Protocol

from .ledger import Extent

TRAILER = 56
"""Bytes that may follow a reply's last frame unread: the end of a chunked body, and a TLS alert."""

_MOST_TICKETS = 4096


class Offsets(Protocol):
    def on_wire(self, low: int, high: int) -> Extent:
        """For a byte whose position is from `low` to `high`. With no tie beyond it, `most` is infinite."""

    def forget(self, position: int) -> float:
        """Nothing before `position` will be asked for again. Returns the lowest count that is still of use."""


class PlainOffsets:
    """Without TLS, a client that reads only when it has run dry shows every byte, so no tie is needed."""

    def __init__(self, least: int, most: int) -> None:
        """The reply starts after so many bytes."""
        self._least, self._most = least, most

    def on_wire(self, low: int, high: int) -> Extent:
        return Extent(self._least + low, self._most + high - TRAILER)

    def forget(self, position: int) -> float:
        return self._least + position


@dataclass(slots=True)
class _Tie:
    position: int
    least: float
    most: float
    """The counter, when the byte at `position` had come, stood between these two."""


_position = attrgetter("position")


class _TiedOffsets:
    def __init__(self, least: int, most: int) -> None:
        self._ties = [_Tie(0, least, most)]

    def _tie(self, position: int, least: float, most: float) -> None:
        ties = self._ties
        least = max(least, ties[-1].least + position - ties[-1].position)
        # An earlier tie may have counted part of a TLS record that the client could not yet read.
        for tie in reversed(ties):
            if (limit := most - (position - tie.position)) >= tie.most:
                break
            tie.least, tie.most = min(tie.least, limit), limit
        ties.append(_Tie(position, min(least, most), most))

    def _round(self, low: int, high: int) -> tuple[_Tie, _Tie]:
        """The ties before and beyond a byte."""
        ties = self._ties
        before = max(bisect.bisect_left(ties, low, key=_position) - 1, 0)
        beyond = bisect.bisect_left(ties, high, before + 1, key=_position)
        return ties[before], ties[beyond] if beyond < len(ties) else _Tie(high, 0, math.inf)

    def _drop_ties(self, position: int) -> _Tie:
        del self._ties[: max(bisect.bisect_left(self._ties, position, key=_position) - 1, 0)]
        return self._ties[0]


class RecordOffsets(_TiedOffsets):
    """Under TLS, such a client reads one record at a time. Positions include each record's least overhead."""

    def __init__(self, least: int, most: int, *, tickets: bool) -> None:
        """`tickets`: the server may send session tickets before the reply, as in TLS 1.3."""
        super().__init__(least, most)
        self._tickets = tickets
        self._last_pull: _Tie | None = None

    def pulled(self, position: int, least: int, most: int) -> int | None:
        """The client has read a record that ends at `position`, and has taken so much from the socket.

        If that makes a tie, this returns the surplus.
        """
        before, self._last_pull = self._last_pull, _Tie(position, least, most)
        if not (before and before.least == before.most < least):
            return None
        # The client went to the socket for this record, so it had used up all that it had taken before.
        self._last_pull = None
        self._tie(before.position, before.least, before.most)
        return int(before.least) - before.position

    def ended(self, position: int, least: int, most: int, *, complete: bool) -> None:
        """The client reads no more. Unless the reply is `complete`, it may hold any amount unread."""
        self._tie(position, least - TRAILER if complete else 0, most)

    def on_wire(self, low: int, high: int) -> Extent:
        before, beyond = self._round(low, high)
        return Extent(before.least + low - before.position, beyond.most - (beyond.position - high) - TRAILER)

    def forget(self, position: int) -> float:
        tie = self._drop_ties(position)
        return tie.least + position - tie.position

    def _tie(self, position: int, least: float, most: float) -> None:
        if self._tickets and least > 0:  # The first surplus is taken for tickets, and so lies before all of the reply.
            self._tickets = False
            if 0 < least - position - self._ties[0].least < _MOST_TICKETS:
                for tie in self._ties:
                    tie.least = least - (position - tie.position)
        super()._tie(position, least, most)


class DrainedOffsets(_TiedOffsets):
    """A client that empties the socket whenever data comes makes a tie each time. Positions count what it decoded."""

    def __init__(self, least: int, most: int, per_write: int) -> None:
        """`per_write` is the least that each write of the server adds to the surplus."""
        super().__init__(least, most)
        self._per_write, self._is_compressed = per_write, False

    def starts_after(self, count: int, *, per_write: int, compressed: bool) -> None:
        """The headers have come. If the body is `compressed`, only ties relate its positions to the counter."""
        self._tie(0, count, math.inf)
        self._per_write, self._is_compressed = self._per_write + per_write, compressed

    def drained(self, position: int, least: int, most: int) -> None:
        if self._is_compressed:
            self._ties.append(_Tie(position, least, most))
        else:
            self._tie(position, least, most)

    def on_wire(self, low: int, high: int) -> Extent:
        before, beyond = self._round(low, high)
        if self._is_compressed:
            return Extent(before.least + (low > before.position), beyond.most)
        least, most = before.least + low - before.position, beyond.most - (beyond.position - high) - TRAILER
        return Extent(least, most, self._per_write, before.least, beyond.most)

    def forget(self, position: int) -> float:
        return self._drop_ties(position).least
