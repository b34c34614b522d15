"""The tap for aiohttp. Beneath httpx, as its transport, it only adds what httpx cannot see."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

import aiohttp
from multidict import CIMultiDict, CIMultiDictProxy
from yarl import URL

from .._guard import guarded
from .._wire.routes import Route
from .aiohttp_body import MeasuredReader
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
    exchange.observer.sent()
    # A task writes the body. Before Python 3.12 it has not even begun, and a busy loop can hold it up for long.
    if writer := getattr(response, "_writer", None):
        writer.get_loop().call_soon(_note_written, writer, exchange)
    if connection.transport:
        exchange.observer.use_socket(
            connection.transport.get_extra_info("socket"), encrypted=response.url.scheme == "https"
        )


@guarded
def _note_written(writer: Any, exchange: "Exchange") -> None:
    if writer.done():
        exchange.observer.written()
    else:
        writer.add_done_callback(lambda _: exchange.observer.written())


@guarded
def _note_reading_ahead(exchange: "Exchange", response: Any) -> None:
    if response.status < 300:
        response.content.on_eof(exchange.observer.socket_done)
    else:  # A redirect may lead to a host whose connection we are not shown.
        exchange.observer.use_socket(None, encrypted=False)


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
    exchange.inflated_by_client = "content-encoding" in headers and not encoding
    if isinstance(response.content, aiohttp.StreamReader) and getattr(response, "_body", None) is None:
        response.content = MeasuredReader(response.content, exchange)
        if exchange.edits and "content-length" in headers:
            kept = CIMultiDict(headers)
            del kept["content-length"]
            response._headers = response._cache["headers"] = CIMultiDictProxy(kept)
    else:  # It is empty, or a mock, or a middleware has read it.
        exchange.unreadable()
    return False
