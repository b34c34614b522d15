"""When did a request set out? Connecting and uploading are the network's time, and the app's own stalls are not.

In a calm process, dispatch is when the client begins to connect, or to send on a kept connection. In a busy one it is
the time at which the request left, less the time that the network took to let it. The evidence for that is the name
lookup, timed where it runs, and the kernel's stamps from the call of `connect` on. What is not known is doubt.
"""

import sys
import time
from dataclasses import dataclass, field
from typing import Any

from .._core import transit
from .._core.bounds import Bounds, exactly, trusted
from .._core.transit import Share, Traffic
from .._guard import guarded
from . import kernel, now
from .heartbeat import Heartbeat
from .link import Security
from .sweeper import SHORTEST_PERIOD, Sweeper

_SLIGHT = 0.005  # Less than this is the client's ordinary work of sending.
_SATURATED = 0.75  # Of a core. Among many threads a heartbeat can be lucky while the one that sends is not.


def left_between(began: float, counters: kernel.Counters | None) -> Bounds:
    """For a request of one flight that has just been written to an open connection."""
    at = now()
    if at - began < _SLIGHT:
        return exactly(began)
    traffic = counters and counters.traffic()
    return exactly(min(max(traffic.last_sent, began), at)) if traffic else Bounds(began, at)


@dataclass(slots=True)
class _Dial:
    """One socket of those that a client tries."""

    at: float | None
    """None if the call of `connect` was not seen."""
    counters: kernel.Counters
    readings: list[Traffic] = field(default_factory=list)


class Departure:
    def __init__(self, sweeper: Sweeper, heartbeat: Heartbeat, host: str | None) -> None:
        """`host` is the one that a new connection goes to, which may be a proxy. It is None for a kept connection."""
        self.host, self.is_connecting = host, host is not None
        self.began = self._connected = now()
        self.due, self._longest_delay = self.began + SHORTEST_PERIOD, 0.0
        self._sweeper, self._heartbeat, self._stalled = sweeper, heartbeat, heartbeat.stalled(self.began)
        self._cpu = time.process_time() if host else 0.0
        self._lookup: tuple[float, float, float] | None = None
        self._dials: dict[bytes, _Dial] = {}
        self._before_dial: tuple[float, Share] | None = None
        self._connecting = Share()
        self._opening: Traffic | None = None
        self.is_uploading = False
        """The request is so long that the kernel may go on sending it after the client is done."""
        if self.is_connecting and kernel.AVAILABLE:
            sweeper.add(self)

    @guarded
    def looked_up(self, began: float, ended: float, sleeps: int) -> None:
        """A name lookup has returned. Its thread went to sleep so many times, for the network or for the GIL.

        A thread that waits for the GIL wakes after each switch interval, or on a loaded host as much later as the
        sweeper does. That limits how much of the time was not the lookup's.
        """
        longest_sleep = max(sys.getswitchinterval(), self._delay(ended))
        self._lookup = began, ended, max(ended - began - sleeps * longest_sleep, 0.0)

    def dialled(self, socket: Any, address: str) -> None:
        """The client is about to connect `socket`."""
        at = now()
        if counters := self._watch(socket):
            if address == self.host:  # There was no name to look up.
                share = Share(0.0, self._lookup[0] - self.began if self._lookup else 0.0)
            else:  # A lookup that was not seen may have lasted until now.
                _, ended, lasted = self._lookup or (at, at, 0.0)
                share = Share(lasted, ended - self.began - lasted)
            self._before_dial = self._before_dial or (at, share)
            self._dials[counters.identity].at = at

    @guarded
    def found(self, socket: Any) -> None:
        """The connection is now reached through this object, as after it has been wrapped for TLS."""
        self._watch(socket)

    def sweep(self, at: float) -> None:
        self.due, self._longest_delay = at + SHORTEST_PERIOD, self._delay(at)
        for dial in list(self._dials.values()):
            if traffic := dial.counters.traffic():
                dial.readings.append(traffic)

    def connected(self, counters: kernel.Counters | None, security: Security) -> None:
        self._opening = opening = counters.traffic() if counters else None
        if not self.is_connecting:
            return
        self._connected = at = now()
        total, stalled, known = at - self.began, self._stall(at), Share(0.0, at - self.began)
        if counters and opening:
            stalled = total if time.process_time() - self._cpu > _SATURATED * total else stalled
            if dial := self._dials.get(counters.identity):
                known = self._shares(dial, opening, security)
        round_trips = security.round_trips * opening.round_trip if opening else 0.0
        least = min(max(total - stalled, known.network, round_trips), total)
        self._connecting = Share(least, max(min(sum(known), total) - least, 0.0))
        self.close()

    def sent(self, counters: kernel.Counters | None) -> tuple[Bounds, float | None]:
        """Gives the dispatch, and the connect time unless that is in doubt."""
        connecting, doubt = self._connecting
        connect_time = connecting if trusted(connecting + doubt, doubt) else None
        if not (self._opening and (traffic := counters and counters.traffic())):
            return Bounds(self.began, self.began + self._stall(now())), connect_time
        self.is_uploading = traffic.written - self._opening.written > transit.ONE_FLIGHT
        left, uploading = transit.upload(self._opening, traffic)
        dispatch = left - uploading - connecting
        if dispatch - self.began < _SLIGHT:
            return exactly(self.began), self._connected - self.began
        return Bounds(dispatch - doubt, dispatch), connect_time

    def close(self) -> None:
        """Lets go of the sockets. Safe in a finalizer."""
        self.is_connecting, self._dials = False, {}
        self._sweeper.discard(self)

    def _delay(self, at: float) -> float:
        """The longest so far of the sweeper's thread, even if a reader has swept on time in its place."""
        return max(self._longest_delay, at - min(self.due, self._sweeper.expected))

    def _watch(self, socket: Any) -> kernel.Counters | None:
        counters = kernel.counters(socket) if self.is_connecting else None
        if not (counters and (traffic := counters.traffic())):  # Such as a resolver's UDP socket.
            return None
        dial = self._dials.setdefault(counters.identity, _Dial(None, counters))
        dial.counters = counters
        dial.readings.append(traffic)
        return counters

    def _shares(self, dial: _Dial, last: Traffic, security: Security) -> Share:
        dialled = dial.readings[0].last_received if dial.at is None else dial.at
        # Addresses that were tried in vain come between the first dial and this one.
        first_dial, before = self._before_dial or (self.began, Share())
        after = transit.handshakes(dialled, [*dial.readings, last], end_with_send=security.is_tls13)
        return Share(before.network + after.network, before.unknown + max(dialled - first_dial, 0.0) + after.unknown)

    def _stall(self, at: float) -> float:
        return min(max(self._heartbeat.stalled(at) - self._stalled, 0.0), at - self.began)
