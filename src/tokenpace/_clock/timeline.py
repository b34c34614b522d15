"""Dates the frames of one HTTP reply, and reports them to its call in order.

Frames come in batches, with the reads that brought them. Of a run of like frames only the last is dated, together with
a limit on the gaps inside it. A run is halved for as long as it may hide something: the end of the first flight, a
change of pace, or a pause that the app did not notice because it was behind.
"""

import bisect
import math
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from .._core.bounds import TOLERANCE, Bounds, trusted
from .._core.call import Call
from .._core.ledger import TICK
from .._core.reads import Read, Waits, Window
from .._core.reply import Frame
from .arrivals import Arrivals

Locate = Callable[[Read, int], tuple[int, int]]
"""From a read and an offset in the body that it holds: the least and the most position of that byte on the wire."""

_EVEN_FRAMES, _EVEN_SHARE = 8, 0.25  # A run may pass for even if it has so many frames, or this share of those before.
_MANY_READS = 128  # With so many undated, it is worth asking the kernel for a tie.
_MOST_READS = 8192  # Then they are dated without one.


def in_record(read: Read, offset: int) -> tuple[int, int]:
    """Nothing in a TLS record can be read until all of it has come."""
    return read[1], read[1]


def in_compressed(read: Read, offset: int) -> tuple[int, int]:
    return read[1] - read[2] + 1, read[1]


def in_plain(read: Read, offset: int) -> tuple[int, int]:
    position = read[1] - (read[0] - offset)
    return position, position


class _Batch(NamedTuple):
    frames: deque[Frame]
    reads: list[Read]
    windows: list[Window]


class Timeline:
    def __init__(self, call: Call, arrivals: Arrivals, locate: Locate, start: float) -> None:
        self.waits = Waits(start)
        self._call, self._arrivals, self._locate = call, arrivals, locate
        self._batches: deque[_Batch] = deque()
        self._undated_reads = 0
        self._newest: tuple[list[Read], list[Window]] = [], []  # A read may complete a frame of the next batch.
        self._last: tuple[int, Bounds] | None = None  # The end and the arrival of the last token that was dated.
        self._flight_ends, self._longest_gap, self._frames = math.inf, 0.0, 0

    def add(self, frames: list[Frame], reads: list[Read]) -> None:
        reads, windows = self._newest[0] + reads, self._newest[1] + self.waits.windows(reads)
        self._newest = reads[-1:], windows[-1:]
        if frames:
            self._batches.append(_Batch(deque(frames), reads, windows))
            self._undated_reads += len(reads)

    def settle(self, *, final: bool = False) -> None:
        """Reports the frames that can be dated by now, or if this is `final` all of them, as well as can be."""
        final, position = final or self._undated_reads >= _MOST_READS, None
        while self._batches and (reached := self._settle(self._batches[0], final)) is not None:
            position = reached
            self._undated_reads -= len(self._batches.popleft().reads)
        if position is not None:
            self._arrivals.forget(position)
        # The first token cannot wait, as a stream that breaks off may leave no later moment for a tie.
        if self._undated_reads >= _MANY_READS or (self._batches and not self._last):
            self._arrivals.hurry()

    def _settle(self, batch: _Batch, final: bool) -> int | None:
        """Returns the position of the batch's last frame, or None if some frame has to wait."""
        frames, reads, windows = batch
        while frames:
            frame = frames[0]
            index = min(bisect.bisect_left(reads, (frame.end,)), len(reads) - 1)
            low, high = self._locate(reads[index], frame.end)
            if not (arrival := self._arrivals.date(low, high, windows[index], final=final)):
                return None
            frames.popleft()
            if (longest_gap := self._gap_inside(frame, arrival, batch, index)) is None:
                frames.extendleft(reversed(frame.halves()))
                continue
            if frame.content:
                if self._last and frame.count == 1:
                    self._longest_gap = max(self._longest_gap, arrival.latest - self._last[1].latest)
                self._last, self._flight_ends = (frame.end, arrival), min(self._flight_ends, arrival.latest + TICK)
                self._frames += frame.count
            self._call.arrived(frame, arrival, longest_gap)
        return low

    def _gap_inside(self, run: Frame, last: Bounds, batch: _Batch, index: int) -> float | None:
        """The limit on the gaps in a run that ends in the read at `index`. None if the run may hide something."""
        if run.count == 1 or not self._last:
            return math.inf
        start, before = self._last
        may_end_flight = before.earliest <= self._flight_ends < last.earliest
        is_long = run.count > max(_EVEN_FRAMES, _EVEN_SHARE * self._frames)
        if may_end_flight or (is_long and last.latest - before.latest > TOLERANCE):
            return None
        inside = slice(min(bisect.bisect_left(batch.reads, (start,)), index), index + 1)
        gap = self._arrivals.longest_gap(before.earliest, last.latest, batch.reads[inside], batch.windows[inside])
        can_tell = self._arrivals.is_counted and trusted(gap, last.doubt)
        return None if can_tell and not trusted(gap, gap - self._longest_gap) else gap
