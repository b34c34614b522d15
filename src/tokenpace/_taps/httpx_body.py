"""Stands in for the body of an httpx response, and reports its reads."""

import functools
from collections.abc import AsyncGenerator, Iterator
from time import perf_counter
from typing import TYPE_CHECKING, Any

from .._core.arrival import INSTANT

if TYPE_CHECKING:
    from .exchange import Exchange


@functools.cache
def stream_class(library: Any, asynchronous: bool) -> type:
    """httpx insists that a body's class derives from its own."""
    bases = (_AsyncBody, library.AsyncByteStream) if asynchronous else (_SyncBody, library.SyncByteStream)
    return type("MeasuredStream", bases, {})


class _Body:
    def __init__(self, stream: Any, exchange: "Exchange") -> None:
        self._stream, self._exchange = stream, exchange

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_stream"), name)  # Such as httpx2's `elapsed`.

    def __del__(self) -> None:
        self._exchange.dropped()


class _SyncBody(_Body):
    def __iter__(self) -> Iterator[bytes]:
        """Spells out `reading` and `read` for a frame that is at hand, to save the cost of calling them."""
        exchange = self._exchange
        observer, arrivals = exchange.observer, exchange.observer.arrivals
        is_routine, began, next_sample = None, 0.0, 0.0
        try:
            exchange.reading()
            for chunk in self._stream:
                now = perf_counter()
                try:
                    at_hand = is_routine and now - began < INSTANT and is_routine(chunk)
                except Exception:
                    at_hand = False  # `read` will meet the fault, and deal with it.
                if at_hand:
                    arrivals.returned = now
                    arrivals.bytes += len(chunk)
                    arrivals.reads += 1
                    yield chunk
                    observer.began = began = perf_counter()
                    if began < next_sample:
                        continue
                elif (chunk := exchange.read(chunk)) is not None:
                    yield chunk
                exchange.reading()
                is_routine, began, next_sample = exchange.is_routine, observer.began, observer.next_sample
        except Exception as error:
            if held := exchange.closed(error):
                yield held
            raise
        except BaseException:
            exchange.closed()
            raise
        if held := exchange.exhausted():
            yield held

    def close(self) -> None:
        self._exchange.closed()
        self._stream.close()


class _AsyncBody(_Body):
    def __aiter__(self) -> "_AsyncReads":
        return _AsyncReads(self, self._stream.__aiter__(), self._exchange)

    async def aclose(self) -> None:
        self._exchange.closed()
        await self._stream.aclose()


class _AsyncReads(AsyncGenerator[bytes, None]):
    """Not a real generator: the event loop finalises those, and would find one more to close than without us."""

    def __init__(self, body: _AsyncBody, chunks: Any, exchange: "Exchange") -> None:
        self._body, self._chunks, self._exchange = body, chunks, exchange
        self._ending: Exception | None = None

    async def __anext__(self) -> bytes:
        exchange = self._exchange
        if self._ending:
            ending, self._ending = self._ending, None
            raise ending
        try:
            while True:
                exchange.reading()
                if (chunk := exchange.read(await self._chunks.__anext__())) is not None:
                    return chunk
        except Exception as error:
            held = exchange.exhausted() if isinstance(error, StopAsyncIteration) else exchange.closed(error)
            if not held:
                raise
            self._ending = error
            return held
        except BaseException:
            exchange.closed()
            raise

    async def asend(self, value: None) -> bytes:
        return await self.__anext__()

    async def athrow(self, *exception: Any) -> Any:
        return await self._chunks.athrow(*exception)

    async def aclose(self) -> None:
        self._exchange.closed()
        if hasattr(self._chunks, "aclose"):
            await self._chunks.aclose()
