"""One call to a model, from its start to its record. It reads no clock: every event comes with its time.

    state        event              next
    WAITING      dispatched         IN_FLIGHT    An attempt begins.
    IN_FLIGHT    sent, responded,   IN_FLIGHT    Each tells more about that attempt.
                 arrived, read,
                 moved_on, disowned
    IN_FLIGHT    attempt_ended      WAITING
    either       ended              OVER         Gives the record.

The rules:

- The provider's figures come from the last attempt. Earlier ones count as retry time, and give their causes.
- An attempt's outcome is `error` if the provider or the client reports one, or if the body ends before the reply does.
  Else it is `ok` if the reply finished, and `cancelled` if the app left first.
- An event that does not fit the state is ignored. So a call that ends in several ways at once, say by an exception,
  a `close` and the garbage collector, gives one record.
- Nothing here knows how the request travels. HTTP, WebSockets and `measure` all report the same events.
"""

import enum
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from . import figures
from .bounds import Bounds, exactly
from .call_attempt import CallAttempt
from .reply import Content, Frame, Reply, Request


class State(enum.Enum):
    WAITING = enum.auto()
    IN_FLIGHT = enum.auto()
    OVER = enum.auto()


class CallRecord(NamedTuple):
    start: float
    ended: float
    attributes: Mapping[str, Any]
    """Those of the span, but for what was known at the start: operation, model, server, labels and session."""
    events: tuple[figures.SpanEvent, ...]

    # What a session needs besides:
    first_dispatch: float
    with_provider: tuple[float, float]
    """The last attempt, up to its last frame."""
    with_provider_doubt: float
    """0 if it is within the tolerance."""


class Call:
    def __init__(self, request: Request, start: float) -> None:
        self.request, self.start = request, start
        self.state = State.WAITING
        self.attempts: list[CallAttempt] = []

    @property
    def awaits_token(self) -> bool:
        """It is a stream, and the app has had no token of it."""
        return self.request.stream and all(attempt.first_token_read is None for attempt in self.attempts)

    def dispatched(self, at: float, *, start_known: bool = True) -> None:
        if self.state is State.WAITING:
            self.state = State.IN_FLIGHT
            self.attempts.append(CallAttempt(exactly(at), start_known))

    def sent(self, dispatch: Bounds, *, new_connection: bool | None = None, connect_time: float | None = None) -> None:
        """Corrects the time of dispatch, now that the wait for a connection and the app's own stalls are known."""
        if attempt := self._in_flight():
            attempt.dispatch, attempt.new_connection, attempt.connect_time = dispatch, new_connection, connect_time

    def responded(self, reply: Reply, request_id: str | None = None) -> None:
        """The caller goes on filling `reply` in."""
        if attempt := self._in_flight():
            attempt.reply, attempt.request_id = reply, request_id

    def disowned(self, reply: Reply) -> None:
        """What has come so far proved to answer something else. `reply` takes its place."""
        if attempt := self._in_flight():
            self.attempts[-1] = CallAttempt(attempt.dispatch, attempt.start_known, reply=reply)

    def arrived(self, frame: Frame, arrival: Bounds, longest_gap: float = math.inf) -> None:
        """A frame reached this machine. Frames are reported in order, but may be reported long after.

        For a run, `arrival` is that of its last event, and none came more than `longest_gap` after the one before.
        """
        if attempt := self._in_flight():
            attempt.last_frame = arrival
            if frame.finishes:
                attempt.finish = arrival
            if frame.content:
                attempt.tokens.add(frame, arrival, longest_gap, attempt.reply.audio_rate)

    def read(self, content: Content, at: float) -> None:
        """The app was handed a frame. Only the first token, the first text and the first audio matter."""
        if (attempt := self._in_flight()) and content:
            if attempt.moved_on and attempt.last_frame:
                at = attempt.last_frame.latest
            if attempt.first_token_read is None:
                attempt.first_token_read = at
            if attempt.first_text_read is None and content >= Content.TEXT:
                attempt.first_text_read = at
            if attempt.first_audio_read is None and content == Content.AUDIO:
                attempt.first_audio_read = at

    def moved_on(self) -> None:
        """The app has sent a later request, and may leave this reply lying. Its wait then ends with the arrival."""
        if (attempt := self._in_flight()) and not attempt.moved_on:
            attempt.moved_on = (
                attempt.first_audio_read if attempt.reply.audio_due else attempt.first_token_read
            ) is None

    def attempt_ended(self, closed: Bounds, *, exhausted: bool = False, error: str | None = None) -> None:
        """`exhausted`: the body was read to its end. With neither that nor `error`, the app left."""
        if not (attempt := self._in_flight()):
            return
        self.state, reply = State.WAITING, attempt.reply
        has_no_last_frame = reply.unreadable or reply.ends_with_body
        complete = reply.finished or (has_no_last_frame and exhausted) or (reply.unreadable and reply.streamed)
        attempt.closed, attempt.left_early = closed, not (exhausted or reply.terminal)
        attempt.error = reply.error or error or ("incomplete_stream" if exhausted and not complete else None)
        attempt.outcome = "error" if attempt.error else "ok" if complete and not reply.cancelled else "cancelled"
        if attempt.outcome != "ok":
            attempt.tokens.fell_silent((attempt.finish or closed).earliest, reply.audio_rate)

    def ended(self, at: float, *, cancelled: bool = False) -> CallRecord | None:
        """None if the record has been given already. `cancelled`: the app left while it waited to try again."""
        if self.state is State.OVER:
            return None
        if not self.attempts:
            self.dispatched(at)
        self.attempt_ended(exactly(at))
        self.state, last = State.OVER, self.attempts[-1]
        if cancelled and last.outcome == "error":
            last.outcome, last.error = "cancelled", None
        attributes, events = figures.describe(self.request, self.start, self.attempts, at)
        end, doubt = figures.provider_end(last)
        return CallRecord(
            self.start,
            at,
            attributes,
            events,
            self.attempts[0].dispatch.latest,
            (last.dispatch.latest, end),
            doubt,
        )

    def _in_flight(self) -> CallAttempt | None:
        return self.attempts[-1] if self.state is State.IN_FLIGHT else None
