"""The arrival ledger: when did a byte reach this machine, however late the app read it? No I/O and no clock.

Linux counts the bytes that a connection has received, and stamps the newest. Each reading of that counter gives two
facts: *by the stamp, this many bytes had come*, and *at the time of the reading, no more had*. Readings with the same
count make one `_Step`. A byte's earliest and latest arrival follow from the steps on either side of it.

The ledger knows neither frames nor TLS. `offsets` says where on the counter a frame may lie.

`observe`, `unchanged` and `held_up` may be called from a second thread. There is no lock: each step is true by itself,
so a race can only cost precision.
"""

import bisect
import math
from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

from .bounds import Bounds

TICK = 0.01
"""The kernel's stamps are in ticks of up to this long."""

_LINE_ENDS = 4  # Bytes that are written together with a frame: its blank line, and the end of its HTTP chunk.


class Reading(NamedTuple):
    """The kernel's view of a connection."""

    at: float
    received: int
    """Bytes, over the connection's whole life."""
    last_received: float


class Extent(NamedTuple):
    """Where the counter stood when a certain byte had come."""

    least: float
    most: float
    per_write: int = 0
    """Each write of the server took at least this many bytes more than `least` and `most` allow for. Every step is a
    write, so the steps since the count `start` raise `least`, and those up to the count `end` lower `most`."""
    start: float = 0
    end: float = 0


@dataclass(slots=True)
class _Step:
    count: int
    after: float
    """Its last byte came no earlier than this,"""
    by: float
    """and no later than this."""
    until: float
    """Nothing more had come at this time."""


_count = attrgetter("count")


class Ledger:
    def __init__(self, first: Reading) -> None:
        self._steps = [_Step(first.received, -math.inf, first.last_received, first.at)]
        self._held = 0.0

    def observe(self, reading: Reading) -> None:
        at, count, stamp = reading
        last = self._steps[-1]
        if count > last.count:
            self._steps.append(_Step(count, min(stamp, at) - TICK - self._held, stamp, at - self._held))
        elif count == last.count:
            last.until = max(last.until, at - self._held)

    def unchanged(self, at: float, count: int) -> float:
        """The counter still stands at `count`. Returns for how long it has."""
        last = self._steps[-1]
        if count == last.count:
            last.until = at - self._held
        return at - last.by

    def held_up(self, seconds: float) -> None:
        """The receive buffer may have been full for so long. Later bytes may have been ready that much sooner."""
        self._held += seconds

    def arrival(self, extent: Extent, read: Bounds) -> Bounds:
        """Narrows down what is known of a byte from the `read` that returned it."""
        (least, most, per_write, start, end), (earliest, latest, cause), steps = extent, read, self._steps
        first = bisect.bisect_left(steps, least, key=_count)
        at_start = bisect.bisect(steps, start, key=_count) if per_write else 0
        while first < len(steps) and steps[first].count < least + per_write * max(first - at_start, 0):
            first += 1
        if first:
            earliest = max(earliest, steps[first - 1].until)
        if first < len(steps) and steps[first].count <= least + _LINE_ENDS:
            earliest = max(earliest, steps[first].after)

        at_end = bisect.bisect(steps, end, key=_count) - 1 if per_write else 0
        for index in range(first, len(steps) if most < math.inf else 0):
            if steps[index].count + per_write * max(at_end - index, 0) >= most:
                if steps[index].by < latest - TICK:  # Else the read is the finer clock.
                    latest = steps[index].by
                break
        return Bounds(min(earliest, latest), latest, "slow_consumer" if self._held else cause)

    def longest_silence(self, start: float, end: float, reads: Sequence[tuple[float, float]]) -> float:
        """The longest that nothing can have arrived between two times.

        Each of the `reads` is a count and a time by which the counter had reached it.
        """
        longest, watched_until = 0.0, start
        steps = [step for step in self._steps[:] if step.until > start and step.by < end]
        for index, step in enumerate(steps, 1):
            stopped, resumed = max(step.by, start), steps[index].by if index < len(steps) else end
            if (beyond := bisect.bisect(reads, (step.count, math.inf))) < len(reads):
                resumed = min(resumed, reads[beyond][1])
            longest = max(longest, stopped - watched_until, resumed - stopped)
            watched_until = step.until
        return max(longest, end - watched_until)

    def received_by(self, at: float) -> int:
        """The least that the counter stood at then."""
        return max((step.count for step in self._steps[:] if step.by <= at), default=0)

    def last_at(self, count: float) -> float:
        """The last time at which the counter is known not to have passed `count`."""
        beyond = bisect.bisect(self._steps, count, key=_count)
        return self._steps[beyond - 1].until if beyond else -math.inf

    def forget(self, count: float) -> None:
        """Drops the steps below `count`, but for one, which says until when nothing more had come."""
        del self._steps[: max(bisect.bisect_left(self._steps, count, key=_count) - 1, 0)]
