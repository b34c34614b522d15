"""The two ways to tell when a reply's bytes arrived: by the kernel's counter, or failing that by a heartbeat."""

from collections.abc import Sequence
from typing import Protocol

from .._core.bounds import Bounds
from .._core.reads import Read, Waits, Window
from .heartbeat import Heartbeat
from .link import Link


class Arrivals(Protocol):
    heartbeat: Heartbeat
    """Its latest proof goes into each `Read`."""
    is_counted: bool
    """The arrival of each byte is known apart from its read."""
    wants_room: bool
    """The reader should call `make_room` before it reads again."""

    def date(self, low: int, high: int, read: Window, *, final: bool) -> Bounds | None:
        """For a byte at a position from `low` to `high`. Unless this is `final`: None if more will be known later."""

    def longest_gap(self, start: float, end: float, reads: Sequence[Read], windows: Sequence[Window]) -> float:
        """The longest that nothing can have arrived between two times, in which these reads' bytes came."""

    def last_silent(self, position: int, waits: Waits, reading_since: float) -> float:
        """The last time at which nothing beyond `position` is known to have come. A read may be under way."""

    def forget(self, position: int) -> None:
        """Nothing before `position` will be dated again."""

    def hurry(self) -> None:
        """Bytes are waiting to be dated, so more evidence is worth its price."""

    def relax(self, at: float) -> None:
        """A generation has begun, and the longer it lasts the more doubt its end may have."""

    def make_room(self) -> None: ...

    def has_unread(self) -> bool:
        """Whether more is known to have come than the client has handed on."""

    def release(self) -> None:
        """Lets go of the connection, which may now serve another call. This alone is safe in a finalizer."""

    def close(self, *, complete: bool = False) -> None:
        """Takes a last look, and releases. `complete`: the reply's last frame has been read."""


class ByHeartbeat:
    """Only the app's reads are known, so an app that falls behind loses its figures."""

    is_counted = wants_room = False

    def __init__(self, heartbeat: Heartbeat, link: Link, start: float) -> None:
        self.heartbeat, self._is_shared, self._start = heartbeat, link.is_shared, start
        heartbeat.add(self)

    def date(self, low: int, high: int, read: Window, *, final: bool) -> Bounds:
        if self._is_shared and self._is_shared():  # A read can then wait for another stream's, with its data at hand.
            return Bounds(self._start, read[1], "shared_connection")
        return Bounds(*read)

    def longest_gap(self, start: float, end: float, reads: Sequence[Read], windows: Sequence[Window]) -> float:
        if self._is_shared and self._is_shared():
            return end - start
        return max([after[1] - before[0] for before, after in zip((windows[0], *windows), windows, strict=False)])

    def last_silent(self, position: int, waits: Waits, reading_since: float) -> float:
        if self._is_shared and self._is_shared():
            return self._start
        return self.heartbeat.proven if self.heartbeat.proven >= reading_since else waits.floor

    def forget(self, position: int) -> None:
        pass

    def hurry(self) -> None:
        pass

    def relax(self, at: float) -> None:
        pass

    def make_room(self) -> None:
        pass

    def has_unread(self) -> bool:
        return False

    def release(self) -> None:
        self.heartbeat.users.discard(self)

    def close(self, *, complete: bool = False) -> None:
        self.release()
