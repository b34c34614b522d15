"""The body of one response, between the client that reads it and the app.

    read -> decompress -> batch -> decoder -> timeline -> call
                       -> hide the usage frame -> app

An adapter sets `began` before each read, and passes what it gets through `feed`. While the body `awaits_delivery`, it
also says with `delivered` when the app is handed those bytes. It ends with `exhausted`, `closed` or `dropped`, of which
the first stands. None of these raises: what the app is given never depends on whether measuring works.

Code that runs once for each token finds the processor's caches cold, so a read is only noted, and notes are decoded in
batches. A batch is cut short whenever something hangs on what a read holds or on when it came.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

from .._clock import now, timeline
from .._clock.arrivals import Arrivals
from .._clock.link import Link
from .._clock.sweeper import Sweeper
from .._clock.watch import Watch
from .._core.call import Call
from .._core.reads import Read
from .._core.reply import Content, Frame, Reply
from .._guard import Ignoring, contain, guarded, let_signals_through
from .._wire.compression import Inflater
from .._wire.decoder import Decoder
from .._wire.usage import UsageFilter

LONGEST_PREVIEW = 65_536
"""About this much of a body is read ahead of the app, to see whether it is a refusal."""

_BATCH = 32_000  # Bytes. Each open stream may hold so many.
# A read is the first of a new batch if it comes after the longest gap so far, within these seconds.
_SLIGHT_GAP, _LONG_GAP = 0.01, 0.1
_CHUNK_END = 2  # The line end after an HTTP chunk. If a client holds more, that may be the rest of the reply.


class Ending(NamedTuple):
    """With no field set, the app left."""

    exhausted: bool = False
    error: str | None = None
    forgotten: bool = False
    """The app let go of the response without closing it, and a finalizer is running."""


def ending_by(error: BaseException | None) -> Ending:
    """Cancelling and interrupting count as leaving."""
    return Ending(error=type(error).__name__ if isinstance(error, Exception) else None)


class Body:
    def __init__(
        self,
        call: Call,
        decoder: Decoder | None,
        sweeper: Sweeper,
        arrivals: Arrivals,
        link: Link,
        start: float,
        *,
        inflate: Inflater | None,
        hides_usage: bool,
        on_end: Callable[[Ending], object],
    ) -> None:
        """Made when the headers have been read. Nothing of the reply can have come before `start`."""
        self.began = self._last_read = at = now()
        """When the app began the read that is under way."""
        self.edits = hides_usage
        """`feed` may return fewer bytes than it was given."""
        self.untrue_headers = {"content-length", *(["content-encoding"] if inflate else [])} if hides_usage else set()
        """The adapter must drop these, since what `feed` then returns is shorter, and decompressed."""
        self.awaits_delivery = self.has_frame = False
        self.link, self.has_unread = link, arrivals.has_unread

        self._call, self._arrivals, self._start, self._on_end = call, arrivals, start, on_end
        self._sweeper = sweeper
        self._decoder, self._reply = decoder, decoder.reply if decoder else Reply()
        self._inflate, self._filter = inflate, UsageFilter() if hides_usage else None
        # A client that pulls has its position on the wire counted by the watch. Any other's is its offset in the body.
        self._pulls = arrivals if link.unread and isinstance(arrivals, Watch) else None
        self._unread = link.unread if self._pulls and not link.tls else None

        self._received = self._size = 0  # Bytes of the body, before and after decompressing.
        self._pieces: list[bytes] = []
        self._batch_ends, self._longest_gap = 0, _SLIGHT_GAP
        self._undelivered: list[Frame] = []
        self._highest = Content.NONE
        self._may_be_news: Callable[[bytes], object] = bool
        self._reads: list[Read] = [(0, 0, 0, start, at, arrivals.heartbeat.proven)]  # The wait for the headers.

    def feed(self, chunk: bytes) -> bytes:
        """Returns what the app should get in place of `chunk`. It runs for every frame, so it guards itself."""
        at, data = now(), self._decompress(chunk) if self._inflate else chunk
        if data is None:
            return chunk
        try:
            if at > self._sweeper.overdue:
                self._sweeper.stand_in()
            if self._decoder:
                if (gap := at - self._last_read) > self._longest_gap:
                    self._longest_gap = min(gap, _LONG_GAP)
                    self._close_batch()
                self._last_read = at
                self._received += len(chunk)
                self._size += len(data)
                end = self._pulls.position - (self._unread() if self._unread else 0) if self._pulls else self._received
                self._pieces.append(data)
                self._reads.append((self._size, end, len(chunk), self.began, at, self._arrivals.heartbeat.proven))
                if self._size >= self._batch_ends or self._may_be_news(data) or self._arrivals.wants_room:
                    self._close_batch()
        except Exception as error:
            self._give_up(error)
        if not self._filter:
            return data if self.edits else chunk
        held = self._filter.held
        try:
            return self._filter.feed(data)
        except Exception as error:
            contain(error)
            self._filter = None
            return held + data

    @guarded
    def delivered(self, unread: int = 0, at: float | None = None) -> None:
        """The app is handed all that `feed` has returned, but for `unread` bytes."""
        at, frames = at or now(), self._undelivered
        while frames and frames[0].end <= self._size - unread:
            self._call.read(frames.pop(0).content, at)
        self.awaits_delivery = bool(frames)

    @property
    def wants_preview(self) -> bool:
        """Its first frame is still to come."""
        return bool(self._decoder and not (self.has_frame or self._reply.unreadable) and self._size < LONGEST_PREVIEW)

    @property
    @guarded
    def wants_rest(self) -> bool:
        """The app leaves at the finish reason, and the counts may already be here."""
        self._close_batch()
        reply = self._reply
        return bool(self._decoder and reply.finished and not reply.terminal and reply.output_tokens is None)

    def exhausted(self) -> bytes:
        """The body has ended. Returns what was held back for the app: an unfinished line at most."""
        self._on_end(Ending(exhausted=True))
        return self._release_held() or b""

    def closed(self, error: BaseException | None = None) -> bytes:
        """The app has left, or `error` was raised."""
        self._on_end(ending_by(error))
        return self._release_held() or b""

    def dropped(self) -> None:
        """For finalizers, which may run while their thread holds any lock."""
        self._on_end(Ending(forgotten=True))

    @property
    def last_used(self) -> float:
        return max(self.began, self._last_read)

    @guarded
    def finish(self, at: float, *, exhausted: bool) -> float:
        """For its attempt: dates what is left, and returns until when the provider is known to have sent no more."""
        decoder, self._decoder, self._on_end = self._decoder, None, _ignore
        position = self._received
        try:
            if decoder:
                self._add(decoder.feed(b"".join(self._pieces)) + decoder.close())
            self.delivered(at=at)
            if self._pulls and self.link.unread:
                position = self._pulls.position - (unread if (unread := self.link.unread()) > _CHUNK_END else 0)
        finally:
            self._arrivals.close(complete=exhausted or self._reply.terminal)
        reading_since = self.began if self.began > self._last_read else math.inf
        silent_until = self._arrivals.last_silent(position, self._timeline.waits, reading_since)
        self._timeline.settle(final=True)
        return silent_until

    @functools.cached_property
    def _timeline(self) -> timeline.Timeline:
        locate = timeline.in_compressed if self._inflate else timeline.in_plain
        is_in_records = self._pulls and self.link.tls
        return timeline.Timeline(
            self._call, self._arrivals, timeline.in_record if is_in_records else locate, self._start
        )

    def _close_batch(self) -> None:
        if self._arrivals.wants_room:
            self._arrivals.make_room()
        if (decoder := self._decoder) and self._pieces:
            self._add(decoder.feed(b"".join(self._pieces)))
            self._timeline.settle()
            self._plan_batch(decoder)
            if self._reply.error and not self._reply.finished:
                self._on_end(Ending())

    def _add(self, frames: list[Frame]) -> None:
        reads, self._reads, self._pieces = self._reads, [], []
        self._timeline.add(frames, reads)
        self.has_frame |= bool(frames)
        for frame in frames:
            if frame.content > self._highest:
                self._note_first(frame)

    def _note_first(self, frame: Frame) -> None:
        if not self._highest:
            self._longest_gap = _SLIGHT_GAP  # The wait for the first token is no pause.
        self._highest, self.awaits_delivery = frame.content, True
        self._undelivered.append(frame)
        # Where reasoning is concealed, a speed is taken from the answer alone, so that its first token counts as much.
        if frame.content > Content.REASONING or not self._reply.reasoning_concealed:
            self._arrivals.relax(self._last_read)

    def _plan_batch(self, decoder: Decoder) -> None:
        """The app's own wait ends with a read, and some SDKs raise at an error and leave the response open."""
        has_answer = self._highest >= (Content.AUDIO if self._reply.audio_due else Content.TEXT)
        test = None if self._reply.spoken else decoder.news_test(has_answer=has_answer)
        self._may_be_news, self._batch_ends = test or bool, self._size + _BATCH if test else 0

    def _decompress(self, chunk: bytes) -> bytes | None:
        try:
            return self._inflate(chunk) if self._inflate else chunk
        except ValueError as error:  # The client will complain of it.
            let_signals_through(error)
        except Exception as error:
            contain(error)
        self._decoder, self._filter, self._inflate, self._reply.unreadable = None, None, None, True
        return None

    def _give_up(self, error: Exception) -> None:
        self._decoder, self._reply.unreadable = None, True
        contain(error)

    @guarded
    def _release_held(self) -> bytes:
        return self._filter.close() if self._filter else b""


def _ignore(ending: Ending) -> None:
    pass


class ErrorBody:
    """Takes a `Body`'s place for an error. It keeps the start, which tells whether the request's change was refused."""

    edits = awaits_delivery = wants_rest = False
    link, untrue_headers = Link(), frozenset[str]()

    def __init__(self, inflate: Inflater | None) -> None:
        self.began, self.start, self.wants_preview = 0.0, b"", True
        self._inflate = inflate

    def feed(self, chunk: bytes) -> bytes:
        if self.wants_preview:
            self.wants_preview = False
            with Ignoring(Exception):
                self.start += self._inflate(chunk) if self._inflate else chunk
                self.wants_preview = len(self.start) < LONGEST_PREVIEW
        return chunk

    def delivered(self, unread: int = 0) -> None:
        pass

    def closed(self, error: BaseException | None = None) -> bytes:
        self.wants_preview = False
        return b""

    exhausted = dropped = closed


AnyBody = Body | ErrorBody
