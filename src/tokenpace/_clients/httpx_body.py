"""Stands in for the body of an httpx response, to report its reads and to give back what was read ahead of the app."""

import functools
from collections import deque
from collections.abc import AsyncGenerator, Iterator
from typing import Any

from .._clock import now
from .._guard import let_signals_through
from .body import AnyBody


def measured(stream: Any, body: AnyBody, library: Any, *, asynchronous: bool) -> Any:
    if asynchronous:
        return _derived(_AsyncStream, library.AsyncByteStream)(stream, body)
    return _derived(_SyncStream, library.SyncByteStream)(stream, body)


@functools.cache
def _derived(ours: type, theirs: type) -> Any:
    """httpx insists that a body's class derives from its own."""
    return type("MeasuredStream", (ours, theirs), {})


class _Stream:
    def __init__(self, stream: Any, body: AnyBody) -> None:
        self._stream, self._body = stream, body
        self._reads: Any = None  # Set if some were made ahead of the app.

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_stream"), name)  # Such as httpx2's `elapsed`.

    def __del__(self) -> None:
        self._body.dropped()


class _Reads:
    """One pass over a body."""

    def __init__(self, chunks: Any, body: AnyBody) -> None:
        self.chunks, self.body = chunks, body
        self.ahead: deque[bytes] = deque()
        """Read, and not yet handed to the app."""
        self.ending: Exception | None = None
        """To be raised once the app has had all of those."""

    def keep(self, passed: bytes) -> None:
        if passed:
            self.ahead.append(passed)

    def end(self, error: Exception) -> None:
        is_exhausted = isinstance(error, (StopIteration, StopAsyncIteration))
        self.keep(self.body.exhausted() if is_exhausted else self.body.closed(error))
        self.ending = error

    def next_kept(self) -> bytes:
        if self.ending and not self.ahead:
            try:
                raise self.ending
            finally:
                self.ending = None  # Its traceback leads back here.
        if len(self.ahead) == 1:
            self.body.delivered()
        return self.ahead.popleft()


class _SyncStream(_Stream):
    def read_ahead(self) -> None:
        self._reads = reads = self._reads or _Reads(iter(self._stream), self._body)
        self._body.began = now()
        try:
            reads.keep(self._body.feed(next(reads.chunks)))
        except Exception as error:
            let_signals_through(error)
            reads.end(error)

    def __iter__(self) -> Iterator[bytes]:
        # A name for the reads keeps the connection open until `_leave` has run.
        body, reads, self._reads = self._body, self._reads or _Reads(iter(self._stream), self._body), None
        try:
            while reads.ahead or (reads.ending and not isinstance(reads.ending, StopIteration)):
                yield reads.next_kept()
            body.began = now()
            for chunk in reads.chunks:
                passed = body.feed(chunk)
                if body.awaits_delivery:
                    body.delivered()
                if passed or not chunk:
                    yield passed
                body.began = now()
        except Exception as error:
            if held := body.closed(error):
                yield held
            raise
        except BaseException:
            self._leave()
            raise
        if held := body.exhausted():
            yield held

    def close(self) -> None:
        try:
            self._leave()
        finally:
            self._stream.close()

    def _leave(self) -> None:
        if self._body.wants_rest and self._body.link.take_rest:
            self._body.link.take_rest(self._body)
        self._body.closed()


class _AsyncStream(_Stream):
    async def read_ahead(self) -> None:
        self._reads = reads = self._reads or _Reads(self._stream.__aiter__(), self._body)
        self._body.began = now()
        try:
            reads.keep(self._body.feed(await reads.chunks.__anext__()))
        except Exception as error:
            let_signals_through(error)
            reads.end(error)

    def __aiter__(self) -> "_AsyncReads":
        reads, self._reads = self._reads or _Reads(self._stream.__aiter__(), self._body), None
        return _AsyncReads(self, reads)

    async def aclose(self) -> None:
        try:
            await self.leave()
        finally:
            await self._stream.aclose()
            if self._reads:
                await _AsyncReads(self, self._reads).aclose()

    async def leave(self) -> None:
        try:
            if self._body.wants_rest and self._body.link.take_rest:
                await self._body.link.take_rest(self._body)
        finally:
            self._body.closed()


class _AsyncReads(AsyncGenerator[bytes, None]):
    """Not a real generator: the event loop finalises those, and would find one more to close than without us."""

    def __init__(self, stream: _AsyncStream, reads: _Reads) -> None:
        self._stream, self._reads = stream, reads

    async def __anext__(self) -> bytes:
        reads, body = self._reads, self._reads.body
        if reads.ahead or reads.ending:
            return reads.next_kept()
        try:
            while True:
                body.began = now()
                chunk = await reads.chunks.__anext__()
                passed = body.feed(chunk)
                if body.awaits_delivery:
                    body.delivered()
                if passed or not chunk:
                    return passed
        except Exception as error:
            reads.end(error)
        except BaseException:
            body.closed()
            raise
        return reads.next_kept()

    async def asend(self, value: None) -> bytes:
        return await self.__anext__()

    async def athrow(self, *exception: Any) -> Any:
        return await self._reads.chunks.athrow(*exception)

    async def aclose(self) -> None:
        try:
            await self._stream.leave()
        finally:
            if hasattr(self._reads.chunks, "aclose"):
                await self._reads.chunks.aclose()
