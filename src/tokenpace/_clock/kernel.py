"""What Linux 4.19 and later know of a TCP connection. Other systems, and sandboxes such as gVisor, tell nothing.

`getsockopt` keeps the GIL, so a sweep over many sockets needs only one turn. `ioctl` gives it up, so only `taken`
uses it, on the app's own thread.
"""

import os
import socket
import struct
import sys
from typing import Any

from .._core.ledger import Reading
from .._core.transit import Traffic
from .._guard import Ignoring, let_signals_through
from . import now

AVAILABLE = sys.platform == "linux"
if sys.platform == "linux":
    from fcntl import ioctl
    from termios import FIONREAD

MOST_WIDENED = 16
"""Connections. Each may hold 4 MiB of the kernel's memory while its reader lags."""

# Of `struct tcp_info`: state, last_data_recv and bytes_received; and the first and last of these.
_RECEIVED, _OPEN_AND_RECEIVED = struct.Struct("=B51xI72xQ"), struct.Struct("=B127xQ")
# last_data_sent, last_data_recv, total_retrans, bytes_received, segs_in, notsent_bytes, min_rtt, data_segs_out,
# busy_time, bytes_sent.
_TRAFFIC = struct.Struct("=44xI4xI44xI24xQ4xIII4xI8xQ24xQ")
_MEMORY = struct.Struct("=II")  # In use for unread data, and its ceiling.
_TCP, _TCP_INFO, _SO_MEMINFO, _SO_COOKIE, _ESTABLISHED = 6, 11, 55, 57, 1
_PROMPT = 0.001
_LOW_WATER = 2 * 1024 * 1024
_GONE = OSError, ValueError, TypeError, AttributeError, struct.error  # Closed, or no real socket.
_UNLESS_GONE = Ignoring(*_GONE)  # It takes two Python calls, so what runs for each sweep or read spells it out.

_widened: dict[int, int] = {}  # The inode and descriptor of each socket. A reference would keep it open.


class Counters:
    """Of one connection. Each method gives None once it has closed."""

    __slots__ = "_is_safe", "_socket", "identity"

    def __init__(self, connection: Any) -> None:
        # The event loops' wrappers add a Python call to each system call.
        self._socket = inner if type(inner := getattr(connection, "_sock", None)) is socket.socket else connection
        self.identity: bytes = self._socket.getsockopt(socket.SOL_SOCKET, _SO_COOKIE, 8)
        # uvloop's sockets keep their descriptor's number when closed, and another socket may get that number.
        self._is_safe = type(connection).__module__.partition(".")[0] in ("socket", "ssl", "asyncio", "trio")

    def stands_at(self, received: int) -> bool:
        """Whether the connection is open and nothing more has come. Most sweeps need to know no more."""
        try:
            state, count = _OPEN_AND_RECEIVED.unpack(self._socket.getsockopt(_TCP, _TCP_INFO, _RECEIVED.size))
            return count == received and state == _ESTABLISHED and (self._is_safe or self._is_same())
        except _GONE as error:
            let_signals_through(error)
            return False

    def read(self) -> Reading | None:
        try:
            before = now()
            state, idle, received = _RECEIVED.unpack(self._socket.getsockopt(_TCP, _TCP_INFO, _RECEIVED.size))
            # Should this thread be held up round the call, each of the two times errs on its safe side.
            stamp = now() - idle / 1000
            # Once the other side has hung up, that nothing comes is no longer its silence.
            reading = Reading(before if state == _ESTABLISHED else min(stamp, before), received, stamp)
            return reading if self._is_safe or self._is_same() else None
        except _GONE as error:
            let_signals_through(error)
            return None

    def traffic(self) -> Traffic | None:
        with _UNLESS_GONE:
            for _ in range(3):  # The stamps are ages, so they are off by as long as this thread is held up here.
                before, info, at = now(), self._socket.getsockopt(_TCP, _TCP_INFO, _TRAFFIC.size), now()
                if at - before < _PROMPT:
                    break
            since_sent, idle, resent, received, segments_in, unsent, trip, segments, busy, sent = _TRAFFIC.unpack(info)
            found = Traffic(
                at=at,
                is_open=segments_in > 0,
                received=received,
                last_received=at - idle / 1000,
                segments_sent=segments,
                segments_resent=resent,
                last_sent=at - since_sent / 1000,
                written=sent + unsent,
                unsent=unsent,
                in_flight=busy / 1e6,
                round_trip=trip / 1e6,
            )
            return found if self._is_safe or self._is_same() else None
        return None

    def memory(self) -> tuple[int, int] | None:
        """What unread data takes of the receive buffer, with the kernel's own overhead, and that buffer's size."""
        try:
            return _MEMORY.unpack(self._socket.getsockopt(socket.SOL_SOCKET, _SO_MEMINFO, _MEMORY.size))
        except _GONE as error:
            let_signals_through(error)
            return None

    def taken(self) -> tuple[Reading, int, int] | None:
        """A reading, and the least and the most that the client has taken from the socket. Only for its reader."""
        first, memory = self.read(), self.memory()
        if not (first and memory):
            return None
        if not memory[0]:
            return first, first.received, first.received
        with _UNLESS_GONE:
            unread = int.from_bytes(ioctl(self._socket.fileno(), FIONREAD, b"\0\0\0\0"), sys.byteorder)
            second = self.read()
            return second and (second, first.received - unread, min(second.received - unread, first.received))
        return None

    def widen(self) -> None:
        """Lets the receive buffer hold about 4 MiB, so that a lagging app does not hold the provider up.

        Raising the low-water mark grows the buffer's ceiling, which stays when the mark is put back. Unlike SO_RCVBUF,
        this is not capped by net.core.rmem_max and leaves the kernel's own tuning on. Only for the socket's reader:
        a read that began in between would wait for 2 MiB.
        """
        with _UNLESS_GONE:
            if self.read() and _count_as_widened(self._socket.fileno()):
                mark = self._socket.getsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT)
                try:
                    self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, _LOW_WATER)
                finally:
                    self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, mark)

    def _is_same(self) -> bool:
        return bool(self._socket.getsockopt(socket.SOL_SOCKET, _SO_COOKIE, 8) == self.identity)


def counters(connection: Any) -> Counters | None:
    """None unless `connection` is a socket, on a system that may keep count."""
    with _UNLESS_GONE:
        return Counters(connection) if AVAILABLE and connection is not None else None
    return None


def _count_as_widened(descriptor: int) -> bool:
    """False if that would go over the budget. A buffer stays wide until its connection closes."""
    inode = os.fstat(descriptor).st_ino
    if inode in _widened:
        return True
    for other, its_descriptor in _widened.copy().items():
        if _inode(its_descriptor) != other:
            _widened.pop(other, None)
    _widened[inode] = descriptor  # First, so that of two threads that race for the last place, at most one gets it.
    if len(_widened) > MOST_WIDENED:
        _widened.pop(inode, None)
    return inode in _widened


def _inode(descriptor: int) -> int | None:
    with _UNLESS_GONE:
        return os.fstat(descriptor).st_ino
    return None
