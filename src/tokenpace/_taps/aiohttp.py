"""The tap for aiohttp. Beneath httpx, as its transport, it only adds what httpx cannot see."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

import aiohttp
from multidict import CIMultiDict
from yarl import URL

from .._guard import guarded
from .._wire.routes import Route
from .loops import Args, Keywords, argument
from .scope import Scope, sending
from .target import Target, begin, find_route, identify

if TYPE_CHECKING:
    from .exchange import Exchange

Method = Callable[..., Awaitable[Any]]
_begin = guarded(begin)


async def request(wrapped: Method, session: Any, args: Args, kwargs: Keywords) -> Any:
    url = argument(args, kwargs, 1, "str_or_url")
    route = find_route(argument(args, kwargs, 0, "method"), url.raw_path if isinstance(url, URL) else url)
    if not route or _is_transport(session, url):
        return await wrapped(*args, **kwargs)
    with Scope() as scope:
        target = _identify(scope, route, session, url, kwargs)
        while target and (exchange := _begin(scope, target, asynchronous=True)):
            scope.sending = target
            try:
                response = await wrapped(*args, **(_changed(kwargs, target) or kwargs))
            except BaseException as error:
                status = error.status if isinstance(error, aiohttp.ClientResponseError) else 0  # raise_for_status
                if status >= 400:
                    exchange.responded(status, "", "")
                exchange.closed(error)
                if not exchange.wants_original(status):
                    raise
            else:
                if not _receive(response, exchange, session, kwargs):
                    return response
                response.release()
            finally:
                scope.sending = None
            target = target.unchanged()
        return await wrapped(*args, **kwargs)


async def get_connection(wrapped: Method, connector: Any, args: Args, kwargs: Keywords) -> Any:
    """On a kept connection, `start` would be too late to say this: the request has gone by then."""
    connection = await wrapped(*args, **kwargs)
    if exchange := _exchange_for(getattr(argument(args, kwargs, 0, "req"), "url", None)):
        exchange.dispatched(new_connection=False)
    return connection


async def connect(wrapped: Method, connector: Any, args: Args, kwargs: Keywords) -> Any:
    if exchange := _exchange_for(getattr(argument(args, kwargs, 0, "req"), "url", None)):
        exchange.dispatched(new_connection=True)
    return await wrapped(*args, **kwargs)


async def start(wrapped: Method, response: Any, args: Args, kwargs: Keywords) -> Any:
    """The request has been handed to a connection, and this waits for the response's headers."""
    if not (exchange := _exchange_for(response.url) if response.method == "POST" else None):
        return await wrapped(*args, **kwargs)
    _note_sending(exchange, response, argument(args, kwargs, 0, "connection"))
    result = await wrapped(*args, **kwargs)
    _note_reading_ahead(exchange, response)
    return result


@guarded
def _note_sending(exchange: "Exchange", response: Any, connection: Any) -> None:
    exchange.dispatched(new_connection=False)
    exchange.sent()
    if connection.transport:
        exchange.use_socket(connection.transport.get_extra_info("socket"), encrypted=response.url.scheme == "https")


@guarded
def _note_reading_ahead(exchange: "Exchange", response: Any) -> None:
    if response.status < 300:
        response.content.on_eof(exchange.socket_done)


@guarded
def _exchange_for(url: URL | None) -> "Exchange | None":
    scope = sending()
    if scope and scope.sending and url is not None and scope.sending.is_at(url.host or "", url.port):
        return scope.exchange
    return None


@guarded
def _is_transport(session: Any, url: Any) -> bool:
    return sending() is not None and _exchange_for(_absolute(session, url)) is not None


def _absolute(session: Any, url: Any) -> URL:
    base: URL | None = getattr(session, "_base_url", None)
    try:
        return base.join(URL(url)) if base else URL(url)
    except ValueError:  # aiohttp will say so itself.
        return URL()


@guarded
def _identify(scope: Scope, route: Route, session: Any, url: Any, kwargs: Keywords) -> Target | None:
    url = _absolute(session, url)
    if not url.host or not url.port:
        return None
    headers = CIMultiDict(session.headers)
    headers.update(kwargs.get("headers") or {})
    body = kwargs.get("data") if kwargs.get("json") is None else kwargs["json"]
    if isinstance(body, dict) and body is not kwargs.get("json"):
        return None  # A form.
    editable = _decompresses(session, kwargs)  # No frame can be taken out of a body that the app wants compressed.
    host, path, serialize = url.host, url.raw_path, session.json_serialize
    return identify(scope, route, host, url.port, path, body, headers, editable=editable, serialize=serialize)


def _decompresses(session: Any, kwargs: Keywords) -> bool:
    return bool(session.auto_decompress if kwargs.get("auto_decompress") is None else kwargs["auto_decompress"])


@guarded
def _changed(kwargs: Keywords, target: Target) -> Keywords | None:
    if target.changed_body is None:
        return None
    headers = CIMultiDict(kwargs.get("headers") or {})
    headers.popall("content-length", None)
    headers.setdefault("content-type", "application/json")
    headers["accept-encoding"] = "identity"
    return {**kwargs, "json": None, "data": target.changed_body, "headers": headers}


@guarded
def _receive(response: Any, exchange: "Exchange", session: Any, kwargs: Keywords) -> bool:
    """Taps the response. Returns whether to discard it and send the app's own request."""
    headers = response.headers
    encoding = "" if _decompresses(session, kwargs) else headers.get("content-encoding", "")
    if not exchange.responded(response.status, headers.get("content-type", ""), encoding):
        return exchange.wants_original(response.status)
    if isinstance(response.content, aiohttp.StreamReader) and getattr(response, "_body", None) is None:
        response.content = _Body(response.content, exchange)
    else:  # It is empty, or a mock, or a middleware has read it.
        exchange.unreadable()
    return False


class _NoFlowControl:
    """Stands in for the connection, which the source already pauses and resumes."""

    _reading_paused = False

    def pause_reading(self, **_: Any) -> None:
        pass

    resume_reading = pause_reading


class _Body(aiohttp.StreamReader):
    """A reader that fills itself from the real one, an HTTP chunk at a time, whenever the app would wait."""

    def __init__(self, source: aiohttp.StreamReader, exchange: "Exchange") -> None:
        self._source, self._exchange = source, exchange
        super().__init__(_NoFlowControl(), source.get_read_buffer_limits()[0], loop=asyncio.get_running_loop())  # type: ignore[arg-type]

    def __del__(self) -> None:
        self._exchange.dropped()

    async def _wait(self, func_name: str) -> None:
        exchange = self._exchange
        exchange.reading()
        try:
            data, ends_chunk = await self._source.readchunk()
        except Exception as error:  # Not cancellation: the app may read on after that, as after `wait_for`.
            if not (held := exchange.closed(error)):
                raise
            self.feed_data(held)
        else:
            self._take(data, ends_chunk)

    def _take(self, data: bytes, ends_chunk: bool) -> None:
        if data:
            self.feed_data(self._exchange.read(data) or b"")
        if ends_chunk:
            if self._http_chunk_splits is None:
                fed, self.total_bytes = self.total_bytes, 0  # It refuses to begin once it has been fed.
                self.begin_http_chunk_receiving()
                self.total_bytes = fed
            self.end_http_chunk_receiving()
        if self._source.at_eof() and not self._eof:
            self.feed_data(self._exchange.exhausted() or b"")
            self.feed_eof()

    def read_nowait(self, n: int = -1) -> bytes:
        self._exchange.reading()
        self._take(self._source.read_nowait(), False)
        return super().read_nowait(n)

    def set_exception(self, exc: Any, *cause: Any) -> None:
        """How a response that is released or closed stops its reader."""
        self._exchange.closed()
        self._source.set_exception(exc, *cause)
        super().set_exception(exc, *cause)

    def exception(self) -> BaseException | None:
        if error := self._source.exception():
            self._exchange.closed(error)
        return error

    def is_eof(self) -> bool:
        return self._source.is_eof()

    def on_eof(self, callback: Callable[[], None]) -> None:
        self._source.on_eof(callback)

    async def wait_eof(self) -> None:
        await self._source.wait_eof()
