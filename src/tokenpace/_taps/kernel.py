"""Asks Linux when a connection last received data, and how much is waiting. Other systems tell nothing."""

import socket
import struct
import sys
from time import perf_counter
from typing import Any

from .._core.arrival import Sample

AVAILABLE = sys.platform == "linux"
if sys.platform == "linux":
    from fcntl import ioctl
    from termios import FIONREAD

_TCP_INFO = struct.Struct("=52xI72xQ")  # tcpi_last_data_recv, tcpi_bytes_received
_SO_MEMINFO = 55
_MEMINFO = struct.Struct("=II")  # memory in use, and its ceiling
_LOW_WATER = 2 * 1024 * 1024
_TRIES, _PROMPT = 4, 0.002


def sample(connection: Any) -> Sample | None:
    """None unless `connection` is an open TCP socket on a kernel that keeps these figures."""
    if not AVAILABLE:
        return None
    try:
        # In this order, data that comes in between can only make a frame look later, never earlier.
        memory, capacity = _MEMINFO.unpack(connection.getsockopt(socket.SOL_SOCKET, _SO_MEMINFO, _MEMINFO.size))
        unread = memory and int.from_bytes(ioctl(connection.fileno(), FIONREAD, b"\0\0\0\0"), sys.byteorder)
        for _ in range(_TRIES):
            # The stamp is relative to the moment of the call, so the thread must not have been held up round it.
            before = perf_counter()
            info = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
            if perf_counter() - before < _PROMPT:
                break
        idle, received = _TCP_INFO.unpack(info)
    except (OSError, ValueError, TypeError, AttributeError, struct.error):
        return None
    return Sample(before, before - idle / 1000, received, unread, capacity, memory) if received else None


def widen(connection: Any) -> None:
    """Lets the receive buffer hold about 4 MiB, so that a lagging app does not hold the provider up.

    Raising the low-water mark grows the buffer's ceiling, which stays when the mark is put back. Unlike SO_RCVBUF,
    this is not capped by net.core.rmem_max and leaves the kernel's own tuning on.
    """
    try:
        mark = connection.getsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT)
        try:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, _LOW_WATER)
        finally:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, mark)
    except OSError:
        pass
