"""Stands between http.client and its socket, and reports the body's reads."""

import io
from http.client import IncompleteRead
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .exchange import Exchange

_PIECE = 65_536


class WireBody(io.RawIOBase):
    """Passes the wire's bytes on as they come. What is malformed is left for urllib3 to complain of."""

    def __init__(self, source: Any, exchange: "Exchange", chunked: bool, length: int | None) -> None:
        self._source, self._exchange, self._chunked = source, exchange, chunked
        self._left = length  # Of the body, or of the HTTP chunk. None between chunks, and where no length was given.
        self._ready = memoryview(b"")
        self._over = False

    def __del__(self) -> None:
        self._exchange.dropped()

    @property
    def _sock(self) -> Any:
        """botocore's `set_socket_timeout` reaches for this."""
        return self._source.raw._sock

    def readable(self) -> bool:
        return True

    def fileno(self) -> int:
        return int(self._source.fileno())

    def close(self) -> None:
        self._exchange.closed()
        self._source.close()
        super().close()

    def readinto(self, buffer: Any) -> int:
        try:
            while not (self._ready or self._over):
                self._exchange.reading()
                self._ready = memoryview(self._next_chunked() if self._chunked else self._next_plain())
        except BaseException as error:
            self._exchange.closed(error)
            raise
        if not self._ready:
            return int(self._source.readinto1(buffer)) if self._chunked else 0  # Trailers.
        size = min(len(buffer), len(self._ready))
        buffer[:size], self._ready = self._ready[:size], self._ready[size:]
        return size

    def _take(self) -> tuple[bytes, bytes]:
        """What has come of the body, and what of that the app is to get."""
        data: bytes = self._source.read1(_PIECE if self._left is None else min(self._left, _PIECE))
        if self._left:
            self._left -= len(data)
        return data, (self._exchange.read(data) or b"") if data else b""

    def _next_plain(self) -> bytes:
        data, passed = self._take()
        if not data and self._left and self._exchange.edits:  # urllib3 no longer knows the length to hold it to.
            raise IncompleteRead(b"", self._left)
        self._over = not data or self._left == 0
        return passed + (self._exchange.exhausted() or b"") if self._over else passed

    def _next_chunked(self) -> bytes:
        edits = self._exchange.edits  # If so the chunks are made anew, and if not the wire's own go through.
        if self._left == 0:
            self._left, line_end = None, self._source.read(2)
            return b"" if edits else bytes(line_end)
        head = b""
        if self._left is None:
            head = bytes(self._source.readline(_PIECE))
            self._left = _size(head)
            if not self._left:
                return self._end(broken=self._left is None) + head
        data, passed = self._take()
        if not data:
            return self._end(broken=True) + head
        return _framed(passed) if edits else head + data

    def _end(self, *, broken: bool) -> bytes:
        self._over = True
        return _framed(self._exchange.closed(IncompleteRead(b"")) if broken else self._exchange.exhausted())


def _size(head: bytes) -> int | None:
    try:
        size = int(head.partition(b";")[0], 16)
    except ValueError:
        return None
    return size if size >= 0 else None


def _framed(data: bytes | None) -> bytes:
    return b"%x\r\n%s\r\n" % (len(data), data) if data else b""
