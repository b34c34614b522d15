"""One HTTP request and its response. It turns what an adapter sees into the events of a `Call`.

An adapter reports, in this order and as far as its client lets it see:

    dispatched, connected, sent     The request's way out.
    responded                       The headers. After an error that may be a refusal, also `explain`.
    watch.began = now(); read       Round each read of the body.
    exhausted, closed or dropped    The end. These may be called again, and the first stands.

None of these raises. What the app is given never depends on whether measuring works.

A read is only noted, with its time and its place on the wire. Notes are decoded in batches, as code that runs once for
each token finds the processor's caches cold. A batch is cut short whenever something hangs on what a read holds.
"""

from collections.abc import Callable, Mapping
from types import TracebackType
from typing import TYPE_CHECKING, Any

from .._clock import now
from .._clock.departure import Departure
from .._clock.watch import Watch
from .._core.bounds import Bounds
from .._core.ledger import Window
from .._core.reply import Content, Frame, Reply
from .._guard import contain, guarded, let_signals_through
from .._wire import providers
from .._wire.compression import Inflater, inflater
from .._wire.decoder import Decoder, may_report_error
from .._wire.usage import UsageFilter, names_option
from .target import Refusal, Target, plain_host

if TYPE_CHECKING:
    from .._open_call import OpenCall

LONGEST_EXPLANATION = 65_536
"""Of the body of an error, about this much is read to see whether it is a refusal."""

_BATCH = 12_000  # Bytes: some 40 tokens, which take half a millisecond to decode.
_CHUNK_END = 2  # The line end after an HTTP chunk. If a client holds more, that may be the rest of the reply.

_Read = tuple[int, int, int, Window]
"""Where it ends in the decompressed body, its size before that, where it ends on the wire, and when it came."""


class Exchange:
    def __init__(self, open_call: "OpenCall", target: Target, asynchronous: bool) -> None:
        self.open_call, self.target = open_call, target
        self.is_sending = self.has_response = False
        self.sender: Any = None
        """The adapter's own note of what is sending the request."""
        self.connection: Any = None
        """http.client's, while the request is on its way through it."""
        self.error_response: tuple[int, Mapping[str, str], bytes] | None = None
        """For a client that may raise in place of returning it: the status, the headers and the start of the body."""
        self.original: Target | None = None
        """What to send next, once a changed request has been refused."""
        self.needs_explanation = False
        """A changed request has failed, and the body of the error will tell whether it was refused."""
        self.edits = False
        """`read` may return fewer bytes than it was given."""
        self.inflates = False
        """`read` returns the body decompressed, so the adapter must drop the header that says otherwise."""
        self.delivers_at_once = True
        """False if the adapter will say with `delivered` when the app gets what `read` has returned."""
        self.is_shared: Callable[[], bool] | None = None
        """For HTTP/2: says whether the connection has carried another stream alongside this one."""

        self._call, self._asynchronous = open_call.call, asynchronous
        self._status, self._is_last = 0, False
        self._reply = Reply()
        self._decoder: Decoder | None = None
        self._filter: UsageFilter | None = None
        self._inflate: Inflater | None = None
        self._received = self._decoded = 0  # Bytes of the body, before and after decompressing.
        self._undecoded = bytearray()
        self._reads: list[_Read] = []
        self._undelivered: list[Frame] | None = []  # None once the app has had its first text.
        self._begin_attempt()
        open_call.on_abandon = self._conclude

    def __enter__(self) -> None:
        self.is_sending = True

    def __exit__(self, kind: object, error: BaseException | None, _: TracebackType | None) -> None:
        self.is_sending, self.sender = False, None
        if error:
            self.closed(error)

    # The way out

    def _begin_attempt(self) -> None:
        self._call.dispatched(now(), start_known=not self.target.request.resumes)
        self.watch: Watch[Frame] = Watch(self.target.runtime.clock, asynchronous=self._asynchronous)
        self.buffered: Callable[[], int] | None = None
        """For a client that pulls: how much of what it has taken lies beyond the piece that it has just handed on."""
        self.take_rest: Callable[[], Any] | None = None
        """Passes to `read` what has arrived and is still unread, while `wants_rest`. It never waits for more."""
        self._departure: Departure | None = None
        self._is_over = self._is_sent = False
        self._interim: str | None = None

    @guarded
    def dispatched(self, *, new_connection: bool) -> None:
        """The wait for the pool is over. The first report stands."""
        if self._is_sent and not self.has_response:  # A transport or middleware beneath the adapter tries again.
            self._try_again()
        if not self._departure:
            self._departure = departure = Departure(self.watch.heartbeat, new_connection=new_connection)
            self.watch.ledger.floor = departure.began
            self._call.sent(Bounds(departure.began, departure.began), new_connection=new_connection)

    @guarded
    def connected(self) -> None:
        if self._departure:
            self._departure.connected()

    @guarded
    def sent(self, *, is_whole: bool = True) -> None:
        """A client that goes on writing the body says this twice."""
        self._is_sent = True
        if (departure := self._departure) and not self._is_over:
            dispatch, connect_time = departure.sent(self.watch.counters, self.target.size, self.watch.handshakes)
            self._call.sent(dispatch, new_connection=departure.new_connection, connect_time=connect_time)
        if is_whole:
            self.watch.sent()

    @guarded
    def interim(self, status: int) -> None:
        """A lower layer has got an error or a redirect, which it may deal with by itself."""
        self._interim = str(status)

    @guarded
    def went_to(self, host: str, port: int) -> None:
        """A transport has picked the server."""
        self.open_call.server.update(self.target._replace(host=plain_host(host), port=port).server())

    def is_at(self, host: str, port: int | None) -> bool:
        """Whether a lower layer that sends to this server is carrying our request, and not making a call of its own."""
        url = getattr(self.sender, "url", None)  # An httpx transport may have changed it.
        places = [(self.target.host, self.target.port), *([(url.host, url.port or port)] if url else [])]
        return (plain_host(host), port) in places

    def _try_again(self) -> None:
        self.watch.close()
        self._call.attempt_ended(Bounds(at := now(), at), error=self._interim)
        self._begin_attempt()

    def is_retried_by(self, target: Target) -> bool:
        failed = not self.has_response or not 200 <= self._status < 300 or self._reply.error is not None
        return failed and target.request.model == self.target.request.model

    # The response

    @guarded
    def responded(self, status: int, headers: Mapping[str, str], encoding: str = "") -> bool:
        """Returns whether to report the body's reads. `encoding` is that of the bytes which `read` will be given."""
        target, is_changed = self.target, self.target.changed_body is not None
        is_success = 200 <= status < 300
        if is_success and self._interim:  # It came by a way that we were not shown.
            self._try_again()
        self.has_response, self._status = True, status
        is_compressed = encoding.strip().lower() not in ("", "identity")
        self._inflate = inflater(encoding) if is_compressed else None
        is_readable = is_success and (self._inflate is not None or not is_compressed)
        if is_readable and is_changed:
            self._filter, self.edits, self.inflates = UsageFilter(), True, is_compressed
        self.needs_explanation = is_changed and status >= 400
        self._start_decoding(headers, is_readable)
        if target.refusal and target.refusal.status == status:
            target.runtime.asking.retract(target.key, target.refusal.known_before)
        if not is_success:
            self._conclude(error=str(status))
        elif not is_readable:
            self.unreadable()
        return is_readable

    @guarded
    def _start_decoding(self, headers: Mapping[str, str], is_readable: bool) -> None:
        if is_readable:
            self._decoder = self.target.route.decoder(self.target.request, headers.get("content-type", ""))
            self._reply = self._decoder.reply
            self.watch.sent()
            self._note(b"", 0, at := now())
            self.watch.began = at
        self._call.responded(self._reply, providers.request_id(headers))

    @guarded
    def explain(self, body: bytes) -> None:
        """Takes the start of an error's body. If the request was refused, there is an `original` afterwards."""
        target, asking = self.target, self.target.runtime.asking
        self.needs_explanation, plain = False, self._decompress(body) if self._inflate else body
        if asking.is_refusal(target.key, self._status, names_option(plain or b"")):
            self.original = target._replace(
                changed_body=None, refusal=Refusal(self._status, asking.refused(target.key))
            )
        else:
            asking.failed(target.key, now())

    @guarded
    def unreadable(self) -> None:
        """The provider has answered, but the body is out of reach."""
        self._decoder, self._reply.unreadable, self._reply.streamed = None, True, self.target.request.stream
        self._conclude(exhausted=True)

    def read(self, chunk: bytes) -> bytes:
        """Returns what the app should get in place of `chunk`. It runs for every frame, so it guards itself."""
        at, data = now(), self._decompress(chunk) if self._inflate else chunk
        try:
            if self._decoder and data is not None:
                self._note(data, len(chunk), at)
                if self._undelivered is not None or len(self._undecoded) >= _BATCH or may_report_error(data):
                    self._catch_up()
        except Exception as error:
            self._give_up(error)
        if data is None or not self.edits:
            return chunk
        return self._filtered(self._filter, data) if self._filter else data

    def _decompress(self, chunk: bytes) -> bytes | None:
        try:
            return self._inflate(chunk) if self._inflate else chunk
        except ValueError as error:  # The client will complain of it.
            let_signals_through(error)
        except Exception as error:
            contain(error)
        self._decoder, self._filter, self._inflate, self._reply.unreadable = None, None, None, True
        return None

    def _filtered(self, usage_filter: UsageFilter, data: bytes) -> bytes:
        held = usage_filter.held
        try:
            return usage_filter.feed(data)
        except Exception as error:
            contain(error)
            self._filter = None
            return held + data

    def _note(self, data: bytes, size: int, at: float) -> None:
        watch = self.watch
        window = watch.read(at, size)
        if self.is_shared and self.is_shared():  # A read can then wait for another stream's, with its own data at hand.
            window = self._call.start, at, "shared_connection"
        self._received += size
        self._decoded += len(data)
        self._undecoded += data
        end = watch.position - (0 if watch.record_overhead else self.buffered()) if self.buffered else self._received
        self._reads.append((self._decoded, size, end, window))

    def _catch_up(self) -> None:
        try:
            if decoder := self._decoder:
                self._decode(decoder)
                if self._undelivered and self.delivers_at_once:
                    self.delivered(self.watch.ledger.last_read)
                self._report(self.watch.settle())
        except Exception as error:
            self._give_up(error)
        if self._reply.error and not self._reply.finished:  # Some SDKs raise now, and leave the response open.
            self._conclude()

    def _give_up(self, error: Exception) -> None:
        self._decoder, self._reply.unreadable = None, True
        contain(error)

    def _decode(self, decoder: Decoder) -> None:
        data, self._undecoded = self._undecoded, bytearray()
        self._post(decoder.feed(bytes(data)))
        del self._reads[:-1]  # The last one dates what the decoder gives when it is closed.

    def _post(self, frames: list[Frame]) -> None:
        """Gives the ledger the position of each frame, by the read that completed it."""
        reads, ledger = iter(self._reads), self.watch.ledger
        # Nothing in a TLS record can be read until all of it has come.
        is_record = self.buffered and self.watch.record_overhead
        offset, size, end, window = next(reads)
        for frame in frames:
            while offset < frame.end:
                offset, size, end, window = next(reads)
            if is_record:
                low = high = end
            elif self._inflate:
                low, high = end - size + 1, end
            else:
                low = high = end - (offset - frame.end)
            ledger.post(frame, low, high, window)
        if self._undelivered is not None:
            self._undelivered += frames

    @property
    def awaits_delivery(self) -> bool:
        return bool(self._undelivered)

    @guarded
    def delivered(self, at: float, unread: int = 0) -> None:
        """The app has been handed all that `read` has returned, but for `unread` bytes."""
        while self._undelivered and self._undelivered[0].end <= self._decoded - unread:
            if content := self._undelivered.pop(0).content:
                self._call.read(content, at)
                self.watch.relax()
                if content >= Content.TEXT:
                    self._undelivered = None

    def _report(self, dated: list[tuple[Frame, Bounds]]) -> None:
        for frame, arrival in dated:
            self._call.arrived(frame, arrival)

    # The end

    @property
    @guarded
    def wants_rest(self) -> bool:
        """The app leaves at the finish reason, and the counts may already be here."""
        self._catch_up()
        reply = self._reply
        return bool(self._decoder and reply.finished and not reply.terminal and reply.output_tokens is None)

    def exhausted(self) -> bytes:
        """The body has ended. Returns what was held back for the app: an unfinished line at most."""
        self._conclude(exhausted=True)
        return self._release_held() or b""

    def closed(self, error: BaseException | None = None) -> bytes:
        """The app has left, or `error` was raised. Cancelling and interrupting count as leaving."""
        self._conclude(error=type(error).__name__ if isinstance(error, Exception) else None)
        return self._release_held() or b""

    @guarded
    def dropped(self) -> None:
        """For finalizers, which may run while their thread holds any lock."""
        if not self._is_over:
            self.watch.release()
            self.target.runtime.defer(lambda: self._conclude(forgotten=True))

    @guarded
    def is_last(self, error: BaseException | None) -> None:
        """The scope has been left, by `error` if there is one, so no attempt will follow."""
        if error is not None:
            self.closed(error)
        self._is_last = True
        if self._is_over:
            self.open_call.finish(now(), cancelled=error is not None and not isinstance(error, Exception))

    @guarded
    def _release_held(self) -> bytes:
        return self._filter.close() if self._filter else b""

    @guarded
    def _conclude(self, *, exhausted: bool = False, error: str | None = None, forgotten: bool = False) -> None:
        if self._is_over:
            return
        self._is_over, watch, at = True, self.watch, now()
        if forgotten or self.target.runtime.collecting():
            # When the collector got round to it says nothing. The app left after its last read.
            at = max(watch.began, watch.ledger.last_read)
        waited = self._finish_reading(at, exhausted)
        self.target.runtime.counted.once(self.target.request, self._reply)
        self._call.attempt_ended(Bounds(min(waited or at, at), at), exhausted=exhausted, error=error)
        self._learn(error)
        if self._is_last:
            self.open_call.finish(at)

    @guarded
    def _finish_reading(self, at: float, exhausted: bool) -> float:
        """Dates what is left. Returns the last time at which the provider is known not to have finished."""
        decoder, self._decoder, watch = self._decoder, None, self.watch
        try:
            if decoder:
                self._decode(decoder)
                self._post(decoder.close())
            self.delivered(watch.ledger.last_read if self.delivers_at_once else at)
            unread = self.buffered() if self.buffered else watch.position - self._received
            return watch.last_waited(unread if unread > _CHUNK_END else 0) if decoder else at
        finally:
            self._report(watch.close(complete=exhausted or self._reply.terminal))

    @guarded
    def _learn(self, error: str | None) -> None:
        target, asking, reply = self.target, self.target.runtime.asking, self._reply
        self.open_call.usage_hidden = self.edits and reply.output_tokens is not None
        if target.changed_body is None:
            if target.request.may_ask_usage:
                asking.saw_unasked(target.key, reply)
        elif reply.refused_usage:
            asking.refused(target.key)
        elif self.edits and not reply.error and (reply.finished or not error):
            asking.accepted(target.key)
        elif (error or reply.error) and not self.needs_explanation and not 300 <= self._status < 400:
            asking.failed(target.key, now())
