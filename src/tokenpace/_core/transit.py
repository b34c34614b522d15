"""How much of the time that a request took to get out was the network's? No I/O and no clock.

The kernel stamps the last data that a connection sent and received. Handshakes take turns, so one rule shares out their
time: what leads up to a receipt is the network's, and what leads up to a send is the app's. Where several turns fell
between two readings, the earlier stamps are lost, and that stretch is unknown.
"""

from collections.abc import Iterable
from typing import NamedTuple

ONE_FLIGHT = 12_000
"""Bytes that leave at once on any connection, with no wait for an acknowledgement."""


class Traffic(NamedTuple):
    """The kernel's view of what a connection has exchanged so far."""

    at: float
    is_open: bool = False
    received: int = 0
    last_received: float = 0.0
    """Until data has come, this is when the connection opened."""
    segments_sent: int = 0
    segments_resent: int = 0
    last_sent: float = 0.0
    written: int = 0
    """Bytes that the app has handed to the kernel,"""
    unsent: int = 0
    """and those of them that have yet to leave."""
    in_flight: float = 0.0
    """Seconds for which some data was unsent or unacknowledged."""
    round_trip: float = 0.0
    """The shortest."""


class Share(NamedTuple):
    """Seconds of a stretch of time. The rest of it was the app's."""

    network: float = 0.0
    unknown: float = 0.0


def handshakes(dialled: float, readings: Iterable[Traffic], *, end_with_send: bool) -> Share:
    """From the call of `connect` to the last reading. With `end_with_send`, the client waits for nothing after that."""
    network = unknown = 0.0
    shared_until, before, at_last_send = dialled, Traffic(dialled), Share()
    is_waiting: bool | None = True  # For the other side. None if the stamps cannot tell.
    for after in sorted(readings):
        sends, got = after.segments_sent - before.segments_sent, after.received > before.received
        opened = after.is_open and not before.is_open
        events = sorted([(after.last_received, True)] * (got or opened) + [(after.last_sent, False)] * (sends > 0))
        if opened and not after.segments_resent:  # That took one round trip. The app may have been held up before it.
            latest_dial = max((before.at if got else after.last_received) - after.round_trip, shared_until)
            unknown, shared_until = unknown + latest_dial - shared_until, latest_dial
        is_tie = after.last_sent == after.last_received
        # The app has had more turns than the stamps show, or a send comes first though it was not the app's turn.
        is_tangled = got and sends > 0 and (sends > 1 or (is_waiting is not False and not events[0][1]))
        if is_tangled:
            watched_until = shared_until if is_waiting is None else max(before.at, shared_until)
            network += watched_until - shared_until if is_waiting else 0.0
            shared_until = max(events[0][0], watched_until)
            unknown += shared_until - watched_until
        elif opened and is_tie:
            events.reverse()
        for at, is_receipt in events:
            if is_receipt or after.segments_resent > before.segments_resent:
                network += max(at - shared_until, 0.0)
            shared_until, is_waiting = max(at, shared_until), not is_receipt
            at_last_send = at_last_send if is_receipt else Share(network, unknown)
        if is_tangled and is_tie and not (opened and sends == 1):
            is_waiting = None
        before = after
    return at_last_send if end_with_send else Share(network, unknown)


def upload(before: Traffic, after: Traffic) -> tuple[float, float]:
    """When the last byte of a request left, and for how long the network had held that byte up."""
    left = after.at if after.unsent else min(max(after.last_sent, before.at), after.at)
    if after.written - before.written <= ONE_FLIGHT:
        return left, 0.0
    last_acknowledgement = min(after.at - left, after.round_trip)
    return left, min(max(after.in_flight - before.in_flight - last_acknowledgement, 0.0), left - before.at)
