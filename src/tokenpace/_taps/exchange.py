"""One HTTP attempt as every tap reports it. The taps, sync and async, are thin shells round this.

A tap calls `dispatched`, `sent` and `responded`, then `reading` and `read` round each read of the body, and last one
of `exhausted`, `closed` or `dropped`. None of them raises, and those that end the attempt may be called again.
"""

from collections.abc import Callable
from time import perf_counter
from typing import Any

from .._core import names
from .._core.arrival import Arrivals, Bounds, refutes
from .._guard import contain, guarded
from .._wire.compression import inflater
from .._wire.decoder import MILESTONE, Decoder
from . import hosts, kernel, pulse, usage
from .call import Call
from .target import Target

_NEVER = float("inf")
_SAMPLE_EVERY, _SAMPLE_WHILE_LAGGING = 0.04, 0.01
_CHUNK_FRAMING, _TLS_FRAMING = 6, 22


class Exchange:
    is_shared: Callable[[], bool] | None = None
    """For HTTP/2: says whether the connection has carried another stream alongside this one."""
    is_dispatched = has_response = False
    edits = False
    """`read` may return fewer bytes than it was given."""
    inflates = False
    """`read` returns the body decompressed, so the tap must drop the header that says otherwise."""

    _socket: Any = None
    _compressed = _inflated = 0
    _widened = _last = False

    def __init__(self, target: Target, start: float, previous: "Exchange | None", asynchronous: bool) -> None:
        self._target, self._threaded = target, not asynchronous
        # Every frame reads these, and CPython is slower at attributes that also have a default on the class.
        self._decoder: Decoder | None = None
        self._inflate: Callable[[bytes], bytes] | None = None
        self._next_sample = _NEVER
        self._careful = True  # Each read is dated, not only the milestones.
        if previous:
            previous.closed()
        self._call: Call = previous._call if previous else Call(target.options, target.request, start, _server(target))
        self._began = now = perf_counter()
        self._attempt, self._arrivals = self._call.attempt(now), Arrivals(now)
        self._pulse = pulse.of_running_loop() if asynchronous else self._call.worker.pulse
        self._pulse.watch(id(self))
        self._lost = self._pulse.lost(now)

    @guarded
    def dispatched(self, *, new_connection: bool) -> None:
        """The wait for the pool is over. A tap that cannot tell leaves this out."""
        if new_connection or not self.is_dispatched:
            self._attempt.new_connection = new_connection
        if not self.is_dispatched:
            self.is_dispatched = True
            self._attempt.dispatch = self._began = now = perf_counter()
            self._arrivals, self._lost = Arrivals(now), self._pulse.lost(now)

    @guarded
    def sent(self) -> None:
        self._began = now = perf_counter()
        held_up = self._pulse.lost(now) - self._lost + self._pulse.sluggishness()
        self._attempt.dispatch_doubt = max(min(held_up, now - self._attempt.dispatch), 0.0)

    @guarded
    def use_socket(self, connection: Any, *, encrypted: bool) -> None:
        self._socket = connection
        self._arrivals.framing = _CHUNK_FRAMING + encrypted * _TLS_FRAMING

    @guarded
    def socket_done(self) -> None:
        """For a client that reads ahead: it has the whole reply, and the connection may now serve another."""
        self._sample(final=True)
        self._socket = None

    @guarded
    def responded(self, status: int, content_type: str, encoding: str) -> bool:
        """Returns whether the tap should report the body's reads."""
        target, now, self.has_response = self._target, perf_counter(), True
        if not 200 <= status < 300:
            self._conclude(now, error=str(status))
            return False
        asked = self.edits = target.changed_body is not None
        self._attempt.streamed = target.request.stream
        if encoding.strip().lower() not in ("", "identity"):
            self._inflate = inflater(encoding)
            if self._inflate is None:
                self.unreadable()
                return False
            self.inflates = asked
        self._decoder = target.route.decoder(target.request, content_type, hide_usage=asked)
        self._attempt.reply = self._decoder.reply
        self._note_headers(now)
        return True

    @guarded
    def _note_headers(self, now: float) -> None:
        self._arrivals.read(self._began, now, self._proof(now), 0, False)
        self._sample()
        self._began = now
        if self.edits or self._target.fallback:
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

    # These two run for every frame, so they do without the guard's extra call.

    def reading(self) -> None:
        self._began = now = perf_counter()
        if now >= self._next_sample:
            self._sample()
            self._began = perf_counter()

    def read(self, chunk: bytes) -> bytes | None:
        """Returns what the app should get, or None if that is nothing."""
        returned, decoder, data = perf_counter(), self._decoder, chunk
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
            proven = self._proof(returned) if self._pulse.proven >= self._began else 0.0
            self._arrivals.read(self._began, returned, proven, len(data), signal > 0)
            if signal == MILESTONE or self._careful:
                self._date(decoder, signal, returned)
                if decoder.reply.error:  # Some SDKs raise now, and leave the response open until it is collected.
                    self._settle(returned)
        except Exception as error:
            decoder.fault = error  # It must go on hiding the usage frame.
        return chunk if decoder.forward is None else decoder.forward or None

    def _proof(self, returned: float) -> float:
        """The heartbeat's, unless the kernel shows that this thread alone was held up, with its data at hand."""
        proven = min(self._pulse.proven, returned)
        if self._threaded and self._socket and (sample := kernel.sample(self._socket)) and refutes(sample, proven):
            return 0.0
        return proven

    def _decompress(self, chunk: bytes) -> bytes:
        assert self._inflate
        data = self._inflate(chunk)
        self._compressed += len(chunk)
        self._inflated += len(data)
        return data

    def _date(self, decoder: Decoder, signal: int, returned: float) -> None:
        attempt, reply = self._attempt, decoder.reply
        self._sample()
        if signal and self.is_shared and self.is_shared():
            attempt.shared_connection = True
        if reply.first_token and not attempt.first_token:
            attempt.first_token = self._checked(self._arrivals.first_token(reply.opening_bytes))
            attempt.first_token_read = returned
        if reply.first_answer and not attempt.first_answer:
            attempt.first_answer = self._checked(self._arrivals.bounds())
            if self._socket:
                self._pulse.relax(id(self))
        ending = reply.finished or reply.terminal or not decoder.streamed
        if signal and ending:
            attempt.end = self._checked(self._arrivals.end_bounds())
        self._careful = ending or not reply.first_token

    def _checked(self, bounds: Bounds) -> Bounds:
        # On a shared connection a read can wait for another stream's, with its own data at hand.
        return bounds._replace(earliest=self._attempt.dispatch) if self._attempt.shared_connection else bounds

    @guarded
    def _sample(self, *, final: bool = False) -> None:
        self._next_sample = _NEVER
        sample = kernel.sample(self._socket) if self._socket else None
        if sample is None:
            self._socket = None
            return
        self._arrivals.sample(sample, final)
        lagging = not final and self._arrivals.lagging(sample)
        if lagging and not self._widened:
            self._widened = True
            kernel.widen(self._socket)
        self._next_sample = sample.at + (_SAMPLE_WHILE_LAGGING if lagging else _SAMPLE_EVERY)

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
        if from_finalizer or self._call.worker.collecting():
            # When the collector got round to it says nothing. The app left after its last read.
            now = max(self._began, self._arrivals.returned)
        decoder, self._decoder = self._decoder, None
        self._socket = self.is_shared = None
        self._next_sample = _NEVER
        try:
            return self._close(decoder) if decoder else b""
        finally:
            self._settle(now, exhausted=exhausted, error=error, from_finalizer=from_finalizer)

    def _settle(
        self, now: float, *, exhausted: bool = False, error: str | None = None, from_finalizer: bool = False
    ) -> None:
        if self._attempt.outcome is None:
            self._pulse.release(id(self))
            self._attempt.conclude(now, exhausted=exhausted, error=error)
            if self._last:
                self._call.finish(now, from_finalizer=from_finalizer)

    def _close(self, decoder: Decoder) -> bytes:
        attempt, arrivals, target = self._attempt, self._arrivals, self._target
        if (signal := decoder.close()) and decoder.streamed:
            self._date(decoder, signal, arrivals.returned)
        attempt.streamed = decoder.streamed
        if attempt.end and not attempt.shared_connection:
            attempt.longest_pause = arrivals.longest_pause()
            inflation = self._inflated / self._compressed if self._inflated else 1.0
            attempt.buffered = arrivals.buffered(attempt.end.latest, inflation)
        if target.request.may_ask_usage and target.changed_body is None:
            usage.saw_unasked(target.key, decoder.reply)
        if decoder.fault:
            contain(decoder.fault)
        return decoder.forward or b""


def _server(target: Target) -> dict[str, Any]:
    return {
        names.PROVIDER: hosts.provider(target.host, target.port, target.options.provider_names),
        names.HOST: hosts.address(target.host),
        names.PORT: target.port,
    }
