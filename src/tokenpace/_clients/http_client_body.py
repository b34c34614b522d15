"""Stands between http.client and its socket.

http.client and urllib3 block until they have as many bytes as the app asked for, which hides when they came. So the
body is tapped beneath them, at the file through which they read the socket:

    socket -> _CountedSocket -> buffer -> WireBody -> buffer -> http.client
"""

import io
import weakref
from collections.abc import Callable
from http.client import IncompleteRead
from typing import Any

from .._clock import now
from .._clock.link import Link
from .._clock.watch import Watch
from .._guard import Ignoring, guarded, let_signals_through
from .attempt import Attempt
from .body import AnyBody

_PIECE = 65_536  # More than any TLS record, so that one read is one record.
_LINE_END = 2


class Tap:
    """One attempt's use of a connection."""

    def __init__(self, attempt: Attempt, connection: Any, *, reads_response: bool) -> None:
        self.attempt, self.connection, self.reads_response = attempt, weakref.ref(connection), reads_response
        self._watch: Watch | None = None
        self._is_connected = self._is_tls = False
        self._counted: _CountedSocket | None = None
        self._buffer: Any = None

    @guarded
    def connected(self) -> None:
        if not self._is_connected:
            socket = getattr(self.connection(), "sock", None)
            self._is_connected, self._is_tls = True, hasattr(socket, "cipher")
            # urllib3 runs TLS inside a proxy's TLS with an object of its own round the real socket.
            link = Link(getattr(socket, "socket", socket), socket if self._is_tls else None, self._unread)
            self._watch = self.attempt.connected(link if self.reads_response else Link())

    @guarded
    def sent(self) -> None:
        self.connected()
        self.attempt.sent()

    @guarded
    def count_reads(self, response: Any) -> None:
        if self._watch and type(response.fp) is io.BufferedReader:
            self._counted = _CountedSocket(response.fp.raw, self._watch)
            self._buffer = (_RecordReader if self._is_tls else io.BufferedReader)(self._counted, _PIECE)
            response.fp.detach()
            response.fp = self._buffer
        elif self._watch:
            self.attempt.connected(Link())  # Its reads cannot be counted after all.

    def _unread(self) -> int:
        return self._counted.count - self._buffer.tell() if self._counted and not self._buffer.closed else 0


@guarded
def measure(response: Any, attempt: Attempt) -> None:
    headers = response.headers
    if body := attempt.responded(response.status, headers, headers.get("content-encoding", "")):
        wire = WireBody(response, body)
        response.fp = io.BufferedReader(wire)
        if body.edits:
            response.length = None
        for name in body.untrue_headers:
            del headers[name]
        wire.read_ahead(attempt.wants_preview)
        attempt.is_refused()  # Now, as urllib3 may try again by itself.


class _Layer(io.RawIOBase):
    _source: Any

    @property
    def _sock(self) -> Any:
        """botocore's `set_socket_timeout` reaches for this."""
        return getattr(self._source, "raw", self._source)._sock

    def readable(self) -> bool:
        return True

    def fileno(self) -> int:
        return int(self._source.fileno())

    def close(self) -> None:
        self._source.close()
        super().close()


class _CountedSocket(_Layer):
    def __init__(self, source: Any, watch: Watch) -> None:
        self._source, self._pulled, self.count = source, watch.counting(len), 0

    def tell(self) -> int:
        return self.count

    def readinto(self, buffer: Any) -> int:
        size: int | None = self._source.readinto(buffer)
        if size is None:  # The buffer would take that for the end.
            raise BlockingIOError
        if size:
            self.count += size
            self._pulled(buffer[:size])
        return size


class _RecordReader(io.BufferedReader):
    """The buffer under TLS, where each read of the socket must be one whole record."""

    def read1(self, size: int = -1, /) -> bytes:
        if size:
            self.peek()  # Or an empty buffer is passed by, and one TLS record is read, and counted, as several.
        return super().read1(size)


class WireBody(_Layer):
    """Passes the wire's bytes on as they come. What is malformed is left for the client to complain of."""

    def __init__(self, response: Any, body: AnyBody) -> None:
        self._source, self._body, self._chunked = response.fp, body, response.chunked
        self._left = response.length  # Of the body, or of the HTTP chunk and its line end. None with no length given.
        self._ready, self._passed = memoryview(b""), 0
        self._error: Exception | None = None
        self._over = self._is_gathering = False

    def __del__(self) -> None:
        self._body.dropped()

    def tell(self) -> int:
        return self._passed

    def read_for_app(self, buffer: Any, read: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        was_gathering, self._is_gathering = self._is_gathering, True
        try:
            result = read(*args, **kwargs)
        finally:
            self._is_gathering = was_gathering
        if self._body.awaits_delivery and not was_gathering:
            self._body.delivered(0 if buffer.closed else self._passed + len(self._ready) - buffer.tell())
        return result

    def close(self) -> None:
        try:
            if self._body.wants_rest:
                self._take_rest()
            self._body.closed()
        finally:
            super().close()

    def readinto(self, buffer: Any) -> int:
        try:
            if self._error and not self._ready:
                raise self._error
            while not (self._ready or self._over):
                self._body.began = now()
                self._ready = memoryview(self._next_chunked() if self._chunked else self._next_plain())
        except BaseException as error:
            if not (isinstance(error, Exception) and (held := self._body.closed(error))):
                self._body.closed()
                raise
            self._ready, self._error = memoryview(_framed(held) if self._chunked else held), error
        if not self._ready and self._chunked:
            # Trailers. `readinto1` would wait for more than has come if `buffer` is larger than the source's own.
            self._ready = memoryview(self._source.read1(len(buffer)))
        size = min(len(buffer), len(self._ready))
        buffer[:size], self._ready = self._ready[:size], self._ready[size:]
        self._passed += size
        if self._body.awaits_delivery and not self._is_gathering:
            self._body.delivered(len(self._ready))
        return size

    def read_ahead(self, wanted: Callable[[], object]) -> None:
        """Keeps what it reads, and any error, for the app."""
        pieces = [bytes(self._ready)]
        try:
            while not self._over and wanted():
                self._body.began = now()
                pieces.append(self._next_chunked() if self._chunked else self._next_plain())
        except Exception as error:
            let_signals_through(error)
            self._error = error
        self._ready = memoryview(b"".join(pieces))

    def _take_rest(self) -> None:
        with Ignoring(OSError, AttributeError):
            timeout = self._sock.gettimeout()
            self._sock.settimeout(0)
            try:
                self.read_ahead(lambda: self._body.wants_rest)
            finally:
                self._sock.settimeout(timeout)

    def _next_plain(self) -> bytes:
        data: bytes = self._source.read1(_PIECE if self._left is None else min(self._left, _PIECE))
        if self._left:
            self._left -= len(data)
        if not data and self._left and self._body.edits:  # urllib3 no longer knows the length to hold it to.
            raise IncompleteRead(b"", self._left)
        passed, self._over = self._body.feed(data) if data else b"", not data or self._left == 0
        return passed + self._body.exhausted() if self._over else passed

    def _next_chunked(self) -> bytes:
        head = b""
        if not self._left:
            head = bytes(self._source.readline(_PIECE))
            if not (size := _size(head)):
                return self._end(broken=size is None) + head
            self._left = size + _LINE_END
        taken: bytes = self._source.read1(min(self._left, _PIECE))
        if not taken:
            return self._end(broken=True) + head
        data, self._left = taken[: max(self._left - _LINE_END, 0)], self._left - len(taken)
        passed = self._body.feed(data) if data else b""
        # If the body is edited the chunks are made anew, and if not the wire's own go through.
        return _framed(passed) if self._body.edits else head + taken

    def _end(self, *, broken: bool) -> bytes:
        self._over = True
        return _framed(self._body.closed(IncompleteRead(b"")) if broken else self._body.exhausted())


def _size(head: bytes) -> int | None:
    try:
        size = int(head.partition(b";")[0], 16)
    except ValueError:
        return None
    return size if size >= 0 else None


def _framed(data: bytes) -> bytes:
    return b"%x\r\n%s\r\n" % (len(data), data) if data else b""
