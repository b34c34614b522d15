"""Measures the calls on one WebSocket, whichever library holds it.

These libraries read ahead of the app, so each message is seen twice. When its bytes leave the socket, it is dated.
When the app takes it, it is decoded, in the app's own context and with no second copy or decompression.

The connection is watched while a call is open. A voice connection is watched between calls too, since there it is the
server that starts the clock. Each quiet moment begins a new watch, so that one turn's doubts do not burden the next.
"""

import math
import threading
from collections import deque
from dataclasses import dataclass
from typing import Any

from .. import _runtime
from .._clock import now
from .._clock.departure import left_between
from .._clock.link import Link
from .._clock.messages import MessageClock
from .._core import names
from .._core.bounds import TOLERANCE, Bounds, exactly
from .._core.call import Call
from .._core.figures import Attributes
from .._core.reply import Request
from .._core.transit import ONE_FLIGHT
from .._guard import guarded, warn_once
from .._open_call import OpenCall
from .._wire import providers
from .._wire.sockets.dialogue import AnyDialogue, Event, Step, Turn
from .._wire.sockets.framing import MessageEnds

_MOST_OPEN = 4096
_ORDERLY_CLOSES = (None, 1000)


@dataclass(slots=True)
class _Measured:
    open_call: OpenCall
    last_read: float
    """When the app took its newest frame."""


class Conversation:
    def __init__(self, runtime: "_runtime.Runtime", dialogue: AnyDialogue, host: str, port: int) -> None:
        self._runtime, self._dialogue = runtime, dialogue
        self._ends = MessageEnds()
        self._host, self._port = host, port
        self._lock = threading.RLock()  # A synchronous app may send, receive and close on different threads.
        self._calls: dict[Turn, _Measured] = {}
        self._unread: deque[Bounds] = deque()
        self._caught_up = self._last_arrived = self._last_send = now()
        self._last_request, self._server_closed = -math.inf, math.inf
        self._watch: MessageClock | None = None
        self._is_lost = self._is_over = False

    def attach(self, socket: Any, tls: Any, *, asynchronous: bool, tail: bytes | None = None) -> None:
        """Either before the handshake, or after it with the `tail`: all that the library has read past its end."""
        self._socket, self._tls, self._asynchronous = socket, tls, asynchronous
        if tail is not None:
            self._ends.upgraded = True
            self.drained(tail)
        self._keep_watch()

    @guarded
    def drained(self, data: bytes) -> None:
        """The library has taken `data` from the socket."""
        at = now()
        if self._is_measured():
            with self._lock:
                ends = self._ends.feed(data)
                if not self._ends.closed:
                    self._unread += self._date(ends, at)
                else:
                    *arrivals, close_frame = self._date([*ends, self._ends.fed], at)
                    self._unread += arrivals
                    self._server_closed = min(self._server_closed, close_frame.earliest)
                    self.lost()

    @guarded
    def sending(self, message: object) -> Turn | None:
        """Gives the turn to hand to `sent`, if the message opens one. A long upload is the provider's time."""
        at = self._last_send = now()
        if not self._is_measured():
            return None
        with self._lock:
            self._apply(events := self._dialogue.sent(text := _text(message), at), at)
            if events:
                self._last_request = at
        return events[0].turn if events and len(text) <= ONE_FLIGHT else None

    @guarded
    def sent(self, turn: Turn) -> None:
        """The library has written the request. A stall of this process since `sending` is overhead."""
        if self._is_measured():
            with self._lock:
                if (measured := self._calls.get(turn)) and turn.dispatch is turn.start:
                    began = turn.start.latest
                    # The kernel dates only the newest write.
                    counters = self._watch.counters if self._watch and self._last_send == began else None
                    turn.dispatch = left_between(began, counters)
                    measured.open_call.call.sent(turn.dispatch)

    @guarded
    def received(self, message: object) -> None:
        """The app is handed the oldest message that it has not had yet."""
        at = now()
        if self._is_measured() and self._unread:
            with self._lock:
                arrival = self._unread.popleft()
                self._caught_up = at
                if events := self._dialogue.received(_text(message), arrival):
                    self._apply(events, at, arrival)
                if self._is_lost and not self._unread:
                    self._end(at, failed=True)

    @guarded
    def lost(self, *, broken: bool = False) -> None:
        """The app did not close the connection. It can still read what has come, unless the stream is `broken`."""
        if self._is_measured():
            with self._lock:
                self._is_lost, self._server_closed = True, min(self._server_closed, now())
                if broken or not self._unread:
                    self._end(now(), failed=True)

    @guarded
    def left(self) -> None:
        """The app has closed the connection, or let go of it."""
        at = now()
        if self._runtime.collecting():
            self._runtime.defer(lambda: self._end(at, failed=False))
        else:
            self._end(at, failed=False)

    def _is_measured(self) -> bool:
        """Asked before the lock is taken, which a forked child may have inherited in any state."""
        if _runtime.current is not self._runtime:  # Switched off, or in that child: the calls are not ours to end.
            self._is_over = True
            self._stop_watch()
        return not self._is_over

    def _date(self, ends: list[int], at: float) -> list[Bounds]:
        if not (watch := self._watch):
            return [Bounds(self._last_arrived, at)] * len(ends)
        # A library stops reading when messages pile up. It is sure to have been waiting only if none had.
        arrivals = watch.drained(self._ends.fed, ends, at if self._unread else self._caught_up, at)
        if arrivals:
            self._last_arrived = arrivals[-1].earliest
        return arrivals

    def _keep_watch(self) -> None:
        if self._watch or self._is_over or not (self._calls or self._dialogue.is_spoken):
            return
        link, offset = Link(self._socket, self._tls), self._ends.fed
        floor = self._last_arrived  # Later messages may be in the socket already.
        self._watch = MessageClock(
            self._runtime.clock, link, asynchronous=self._asynchronous, offset=offset, floor=floor
        )

    def _stop_watch(self) -> None:
        if watch := self._watch:
            self._watch = None
            watch.close()

    def _apply(self, events: list[Event], at: float, arrival: Bounds | None = None) -> None:
        for step, turn, frame, earlier, longest_gap in events:
            if step is Step.OPENED:
                self._open(turn, at)
            elif measured := self._calls.get(turn):
                call = self._call(turn, measured)
                if step is Step.ARRIVED and (came := earlier or arrival):
                    call.arrived(frame, came, longest_gap)
                    call.read(frame.content, earlier.latest if earlier else at)
                    measured.last_read = at
                elif step is Step.DISOWNED:
                    call.disowned(turn.reply)
                elif step is Step.DISPATCHED:
                    call.sent(turn.dispatch)
                else:
                    self._close(turn, step, at)

    def _call(self, turn: Turn, measured: _Measured) -> Call:
        """A turn's call, which has been told if the app has sent a later request."""
        if self._last_request > turn.start.latest:
            measured.open_call.call.moved_on()
        return measured.open_call.call

    def _open(self, turn: Turn, at: float) -> None:
        if len(self._calls) >= _MOST_OPEN:
            warn_once("websocket", f"a WebSocket has {_MOST_OPEN} unanswered requests, and is no longer measured.")
            self._end(at, failed=False)
        known = _server(self._runtime, self._host, self._port) | ({names.TRIGGER: turn.trigger} if turn.trigger else {})
        if not self._is_over and (open_call := self._runtime.open_call(turn.request, turn.start.latest, known)):
            self._calls[turn] = _Measured(open_call, at)
            open_call.on_abandon = self.left
            # The app's own wait is measured from the start too, and has no doubt of its own to withhold it by.
            open_call.call.dispatched(
                turn.start.latest, start_known=bool(turn.trigger) and turn.start.doubt <= TOLERANCE
            )
            open_call.call.sent(turn.dispatch)
            open_call.call.responded(turn.reply)
            self._keep_watch()

    def _close(self, turn: Turn, step: Step, at: float) -> None:
        measured = self._calls.pop(turn)
        if step is Step.DISCARDED:
            measured.open_call.discard()
        else:
            measured.open_call.finish(measured.last_read if turn.reply.finished else at)
        if not (self._calls or self._unread):
            self._stop_watch()
            self._keep_watch()

    def _end(self, at: float, *, failed: bool) -> None:
        if not self._is_measured():
            return
        with self._lock:
            self._is_over, closed = True, Bounds(min(self._silent_until(), self._server_closed, at), at)
            self._stop_watch()
            self._apply(self._dialogue.closed(), at)
            code = self._ends.close_code
            error = f"close_{code}" if failed and code not in _ORDERLY_CLOSES else None
            for turn, measured in list(self._calls.items()):
                if not turn.reply.finished:
                    self._call(turn, measured).attempt_ended(closed, exhausted=failed, error=error)
                self._close(turn, Step.ENDED, at)

    def _silent_until(self) -> float:
        """The last time at which the server is known to have sent no more than the app has taken."""
        if self._unread:
            return self._unread[0].earliest
        return max(self._watch.last_silent(self._caught_up), self._last_arrived) if self._watch else self._last_arrived


def record_failure(
    runtime: "_runtime.Runtime", request: Request, host: str, port: int, start: float, error: str | None
) -> None:
    """A connection that could not be opened is one call, or else an outage would leave no trace.

    With no `error`, the app gave it up.
    """
    if open_call := runtime.open_call(request, start, _server(runtime, host, port)):
        open_call.call.dispatched(start)
        open_call.call.attempt_ended(exactly(at := now()), error=error)
        open_call.finish(at)


def _server(runtime: "_runtime.Runtime", host: str, port: int) -> Attributes:
    host = host.lower().rstrip(".")
    return {
        names.PROVIDER: providers.provider(host, port, runtime.options.provider_names),
        names.HOST: providers.address(host),
        names.PORT: port,
        names.TRANSPORT: "websocket",
    }


def _text(message: object) -> str:
    """Empty for what is neither text nor bytes, such as a message that the app sends in fragments."""
    if isinstance(message, (bytes, bytearray, memoryview)):
        return str(message, "utf-8", "replace")
    return message if isinstance(message, str) else ""
