"""Stands in for the reader of an aiohttp response, and reports the body's reads."""

import asyncio
from collections import deque
from collections.abc import Callable
from typing import Any

import aiohttp

from .._clock import now
from .._guard import Ignoring, let_signals_through
from .body import AnyBody


class _NoFlowControl:
    """Stands in for the connection, which the source already pauses and resumes."""

    _reading_paused = False
    pause_reading = resume_reading = dict  # Takes any keywords, and costs no Python call for each frame.


class MeasuredReader(aiohttp.StreamReader):
    """A reader that fills itself from the real one whenever the app would wait."""

    def __init__(self, source: aiohttp.StreamReader, body: AnyBody) -> None:
        self._source, self._body = source, body
        self._ahead: deque[tuple[bytes, bool]] = deque()  # Read before the app had the response.
        self._error_ahead: Exception | None = None
        super().__init__(_NoFlowControl(), source.get_read_buffer_limits()[0], loop=asyncio.get_running_loop())  # type: ignore[arg-type]

    def __del__(self) -> None:
        self._body.dropped()

    # These two hand over all that has come. The others take an HTTP chunk at a time, so that the app's lag shows.

    async def read(self, n: int = -1) -> bytes:
        await self._fill(n, "read")
        return await super().read(n)

    async def readany(self) -> bytes:
        await self._fill(float("inf"), "readany")
        return await super().readany()

    async def _fill(self, wanted: float, func_name: str) -> None:
        while self._size < wanted and not (self._eof or self._exception):
            if self._size and not (self._source._buffer or self._ahead):
                break
            await self._wait(func_name)

    async def read_ahead(self) -> None:
        self._body.began = now()
        try:
            data, ends_chunk = await self._source.readchunk()
        except Exception as error:
            let_signals_through(error)
            self._ahead.append((self._body.closed(error), False))
            self._error_ahead = error
        else:
            self._ahead.append((self._body.feed(data) if data else b"", ends_chunk))
            if self._source.at_eof():
                self._ahead.append((self._body.exhausted(), False))

    async def _wait(self, func_name: str) -> None:
        if self._ahead:
            return self._pass_on(*self._ahead.popleft())
        if self._error_ahead:
            raise self._error_ahead
        self._body.began = now()
        try:
            if func_name == "readany":
                data, ends_chunk = await self._source.readany(), False
            else:
                data, ends_chunk = await self._source.readchunk()
        except Exception as error:  # Not cancellation: the app may read on after that, as after `wait_for`.
            if not (held := self._body.closed(error)):
                raise
            self.feed_data(held)
        else:
            self._pass_on(self._body.feed(data) if data else b"", ends_chunk)

    def _pass_on(self, data: bytes, ends_chunk: bool) -> None:
        if self._body.awaits_delivery and not self._ahead:
            self._body.delivered()
        if data:
            self.feed_data(data)
        if ends_chunk:
            if self._http_chunk_splits is None:
                fed, self.total_bytes = self.total_bytes, 0  # It refuses to begin once it has been fed.
                self.begin_http_chunk_receiving()
                self.total_bytes = fed
            self.end_http_chunk_receiving()
        if self._source.at_eof() and not (self._eof or self._ahead):
            self.feed_data(self._body.exhausted())
            self.feed_eof()

    def read_nowait(self, n: int = -1) -> bytes:
        while self._ahead:
            self._pass_on(*self._ahead.popleft())
        self._body.began = now()
        self._pass_on(self._body.feed(data) if (data := self._source.read_nowait()) else b"", False)
        return super().read_nowait(n)

    def set_exception(self, exc: Any, *cause: Any) -> None:
        """How a response that is released or closed stops its reader."""
        if self._body.wants_rest:
            with Ignoring(Exception):  # The app has left, and is not to hear of what happens after.
                self._body.feed(self._source.read_nowait())
        self._body.closed()
        self._source.set_exception(exc, *cause)
        super().set_exception(exc, *cause)

    def exception(self) -> BaseException | None:
        if error := self._source.exception():
            self._body.closed(error)
        return error

    def is_eof(self) -> bool:
        return self._source.is_eof()

    def on_eof(self, callback: Callable[[], None]) -> None:
        self._source.on_eof(callback)

    async def wait_eof(self) -> None:
        await self._source.wait_eof()
