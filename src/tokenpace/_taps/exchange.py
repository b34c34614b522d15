"""One HTTP attempt as every tap reports it. The taps, sync and async, are thin shells round this.

A tap calls `dispatched`, `observer.sent` and `responded`, then `reading` and `read` round each read of the body, and
last `exhausted`, `closed` or `dropped`. None of these raises, and those that end the attempt may be called again.
"""

from collections.abc import Callable
from time import perf_counter
from typing import Any

from opentelemetry import context

from .._core import names
from .._core.arrival import INSTANT
from .._guard import contain, guarded
from .._wire.compression import inflater
from .._wire.decoder import FRAME, MILESTONE, Decoder
from . import hosts, loop_pulse, usage
from .call import Call
from .observer import Observer
from .target import Target


class Exchange:
    def __init__(self, target: Target, start: float, previous: "Exchange | None", asynchronous: bool) -> None:
        self.has_response = False
        self.edits = False
        """`read` may return fewer bytes than it was given."""
        self.inflates = False
        """`read` returns the body decompressed, so the tap must drop the header that says otherwise."""
        self.inflated_by_client = False
        """The body was compressed, but `read` is given it decompressed."""
        self.is_routine: Callable[[bytes], bool] | None = None
        """Set while the last read was one more ordinary frame, as the next is likely to be."""

        self._target = target
        self._decoder: Decoder | None = None
        self._inflate: Callable[[bytes], bytes] | None = None
        self._compressed = self._inflated = 0
        self._last = False
        self._careful = True  # Each read is dated, not only the milestones.

        if previous:
            previous.closed()
        self._call: Call = previous._call if previous else Call(target.options, target.request, start, _server(target))
        self._pulse = loop_pulse.of_running_loop() if asynchronous else self._call.worker.pulse
        self._start_attempt()

    def _start_attempt(self) -> None:
        self._attempt = self._call.attempt(perf_counter())
        self.observer = Observer(self._attempt, self._pulse)
        self.reading = self.observer.reading

    @guarded
    def dispatched(self, *, new_connection: bool) -> None:
        """The wait for the pool is over. A tap that cannot tell leaves this out."""
        if self.observer.is_sent and not self.has_response:  # A transport or middleware beneath the tap tries again.
            self.observer.stop()
            self._start_attempt()
        self.observer.dispatched(new_connection=new_connection)

    @guarded
    def responded(self, status: int, content_type: str, encoding: str) -> bool:
        """Returns whether the tap should report the body's reads."""
        target, now, self.has_response = self._target, perf_counter(), True
        if not 200 <= status < 300:
            self._conclude(now, error=str(status))
            return False
        self.edits = target.changed_body is not None
        self._attempt.streamed = target.request.stream
        if encoding.strip().lower() not in ("", "identity"):
            self._inflate = inflater(encoding)
            if self._inflate is None:
                self.unreadable()
                return False
            self.inflates = self.edits
        self._decoder = target.route.decoder(target.request, content_type, hide_usage=self.edits)
        self._attempt.reply = self._decoder.reply
        self.observer.headers_read(now)
        if self.edits or target.fallback:
            self._note_answer()
        return True

    @guarded
    def _note_answer(self) -> None:
        (usage.accepted if self.edits else usage.refused)(self._target.key)

    def wants_original(self, status: int) -> bool:
        """Whether the tap should now send the request as the app made it."""
        return self._target.changed_body is not None and usage.may_be_refusal(self._target.key, status)

    def is_retried_by(self, target: Target) -> bool:
        failed = self._attempt.outcome == "error" or not self.has_response
        return failed and target.request.model == self._target.request.model

    @guarded
    def unreadable(self) -> None:
        """The provider has answered, but the body is out of reach."""
        self._attempt.reply.unreadable, self._attempt.streamed = True, self._target.request.stream
        self._conclude(perf_counter(), exhausted=True)

    def read(self, chunk: bytes) -> bytes | None:
        """Returns what the app should get, or None if that is nothing. It runs for every frame, so guards itself."""
        returned, observer = perf_counter(), self.observer
        try:
            if self.is_routine and self.is_routine(chunk):
                if returned - observer.began < INSTANT:
                    observer.arrivals.at_hand(returned, len(chunk))
                else:
                    observer.read(returned, len(chunk), True)
                return chunk
        except Exception as error:
            self._fault(error)
        decoder, data, self.is_routine = self._decoder, chunk, None
        try:
            if self._inflate:
                data = self._decompress(chunk)
                chunk = data if self.inflates else chunk
            if decoder is None:
                return chunk
            signal = decoder.feed(data)
        except Exception as error:
            self._decoder, self._attempt.reply.unreadable = None, True
            if not isinstance(error, ValueError):  # Corrupt compression, which the client will complain of.
                contain(error)
            return b"".join([*decoder.owed, chunk]) if decoder else chunk
        try:
            observer.read(returned, len(data), signal > 0)
            if signal == MILESTONE or self._careful:
                self._date(decoder, signal)
                if decoder.reply.error:  # Some SDKs raise now, and leave the response open until it is collected.
                    observer.stop()
                    self._settle(returned)
            if signal == FRAME and not (self._careful or self._inflate):
                self.is_routine = decoder.is_routine
        except Exception as error:
            self._fault(error)
        return chunk if decoder.forward is None else decoder.forward or None

    def _fault(self, error: Exception) -> None:
        """The times are now in doubt, but the decoder must go on hiding the usage frame."""
        if self._decoder:
            self._decoder.fault = error

    def _decompress(self, chunk: bytes) -> bytes:
        assert self._inflate
        data = self._inflate(chunk)
        self._compressed += len(chunk)
        self._inflated += len(data)
        return data

    def _date(self, decoder: Decoder, signal: int) -> None:
        reply = decoder.reply
        ending = reply.finished or reply.terminal or not decoder.streamed
        self.observer.date(frame=signal > 0, last=ending)
        self._careful = ending or not reply.first_token

    @guarded
    def exhausted(self) -> bytes:
        """The body has ended. Returns what was held back for the app: half a frame at most."""
        return self._conclude(perf_counter(), exhausted=True)

    @guarded
    def closed(self, error: BaseException | None = None) -> bytes:
        """The app has left, or `error` was raised. Cancelling and interrupting count as leaving."""
        return self._conclude(perf_counter(), error=type(error).__name__ if isinstance(error, Exception) else None)

    @guarded
    def dropped(self) -> None:
        self._conclude(0.0, from_finalizer=True)

    @guarded
    def is_last(self, error: BaseException | None) -> None:
        """The scope has been left, by `error` if there is one, so no attempt will follow."""
        attempt = self._attempt
        if error is not None:
            self.closed(error)
            if attempt.outcome == "error" and not isinstance(error, Exception):
                attempt.outcome, attempt.error = "cancelled", None  # It was waiting to try again.
        self._last = True
        if attempt.outcome:
            self._call.finish(perf_counter())

    def _conclude(
        self, now: float, *, exhausted: bool = False, error: str | None = None, from_finalizer: bool = False
    ) -> bytes:
        if self._attempt.outcome and not self._decoder:
            return b""
        if from_finalizer or self._call.worker.collecting():
            # When the collector got round to it says nothing. The app left after its last read.
            now = max(self.observer.began, self.observer.arrivals.returned)
        decoder, self._decoder, self.is_routine = self._decoder, None, None
        self.observer.stop()
        try:
            return self._close(decoder) if decoder else b""
        finally:
            self._settle(now, exhausted=exhausted, error=error, from_finalizer=from_finalizer)

    def _settle(
        self, now: float, *, exhausted: bool = False, error: str | None = None, from_finalizer: bool = False
    ) -> None:
        if self._attempt.outcome is None:
            self._attempt.conclude(now, exhausted=exhausted, error=error)
            if self._last:
                self._call.finish(now, from_finalizer=from_finalizer)

    def _close(self, decoder: Decoder) -> bytes:
        if (signal := decoder.close()) and decoder.streamed:
            self._date(decoder, signal)
        self._attempt.streamed = decoder.streamed
        inflation = self._inflated / self._compressed if self._inflated else 1.0
        self.observer.sum_up(None if self.inflated_by_client else inflation)
        if self._target.request.may_ask_usage and not self.edits:
            usage.saw_unasked(self._target.key, decoder.reply)
        if decoder.fault:
            contain(decoder.fault)
        return decoder.forward or b""


def is_suppressed() -> bool:
    current = context.get_current()
    return bool(current.get(context._SUPPRESS_INSTRUMENTATION_KEY) or current.get("suppress_instrumentation"))


def _server(target: Target) -> dict[str, Any]:
    return {
        names.PROVIDER: hosts.provider(target.host, target.port, target.options.provider_names),
        names.HOST: hosts.address(target.host),
        names.PORT: target.port,
    }
