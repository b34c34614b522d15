"""Dates the messages of a WebSocket as its library takes them from the socket, for a stretch of its life."""

from .._core.bounds import Bounds
from .._core.reads import Waits
from .arrivals import Arrivals, ByHeartbeat
from .kernel import Counters
from .link import Link
from .sweeper import Sweeper
from .watch import watch


class MessageClock:
    def __init__(self, sweeper: Sweeper, link: Link, *, asynchronous: bool, offset: int, floor: float) -> None:
        """The library has taken `offset` bytes so far. No later message came before `floor`."""
        self._sweeper = sweeper
        self._watch, self._waits, self._origin, self._position = watch(sweeper, link), Waits(floor), offset, 0
        self._arrivals: Arrivals = self._watch or ByHeartbeat(
            sweeper.heartbeats.of_caller(asynchronous=asynchronous), link, floor
        )

    @property
    def counters(self) -> Counters | None:
        return self._watch.counters if self._watch else None

    def drained(self, offset: int, ends: list[int], waiting_since: float, at: float) -> list[Bounds]:
        """The library has taken all up to `offset`. Gives the arrival of the messages that end at `ends`."""
        arrivals, size, self._position = self._arrivals, offset - self._origin - self._position, offset - self._origin
        if at > self._sweeper.overdue:
            self._sweeper.stand_in()
        if self._watch:
            self._watch.drained(self._position)
        if arrivals.wants_room:
            arrivals.make_room()
        began = max(waiting_since, self._waits.last_read)
        (read,) = self._waits.windows([(offset, self._position, size, began, at, arrivals.heartbeat.proven)])
        found = [arrivals.date(end - self._origin, end - self._origin, read, final=True) for end in ends]
        arrivals.forget(self._position)
        return [each or Bounds(*read) for each in found]

    def last_silent(self, waiting_since: float) -> float:
        """The last time at which nothing more than the library has taken is known to have come."""
        return self._arrivals.last_silent(self._position, self._waits, max(waiting_since, self._waits.last_read))

    def close(self) -> None:
        self._arrivals.close()
