"""What the app's own reads say about when data arrived. No I/O and no clock.

Data had come by the time that its read returned. It had not yet come while the read was proven to be waiting, which
is what a heartbeat shows.
"""

from collections.abc import Iterable

from .bounds import TOLERANCE

USABLE = 0.4
"""Of a receive buffer's nominal size, the share that is sure to be left for data."""

_USUAL_BUFFER = 131_072  # Assumed where the kernel tells nothing.
_WAITED = 0.01  # A read that takes longer was probably waiting, so the app had caught up.

Read = tuple[int, int, int, float, float, float]
"""One is made for every read, so it is a plain tuple: where the read ends in the decompressed body and on the wire, its
size on the wire, when it began and returned, and the time of the heartbeat's latest proof."""

Window = tuple[float, float, str]
"""When a read's bytes arrived, going by the reads alone, as the fields of `Bounds`."""


class Waits:
    def __init__(self, start: float) -> None:
        """Nothing of the reply can have come before `start`."""
        self.floor = start
        """Nothing that is still unread had come before this time."""
        self.last_read = start
        self._away = 0.0  # Time outside reads since the app was last seen to keep up.
        self._unwatched = 0  # Bytes read since the floor.
        self._filled = False

    def windows(self, reads: Iterable[Read]) -> list[Window]:
        found = []
        for _, _, size, began, returned, proven in reads:
            self._away += began - self.last_read
            self.last_read = returned
            if proven >= began:
                # Once the buffer may have filled, the sender was held up, and no wait says when it was ready.
                self._filled |= began - self.floor > TOLERANCE and self._unwatched > USABLE * _USUAL_BUFFER
                if not self._filled:
                    self.floor, self._away, self._unwatched = min(proven, returned), 0.0, 0
            elif returned - began > _WAITED and not self._filled:
                self._away = 0.0
            self._unwatched += size
            found.append((self.floor, returned, "slow_consumer" if self._away > TOLERANCE else "busy_process"))
        return found
