"""The adapter for aiohttp. Beneath httpx, as its transport, it only adds what httpx cannot see."""

import asyncio
import io
import weakref
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import aiohttp
from aiohttp.tracing import Trace
from multidict import CIMultiDict, CIMultiDictProxy
from yarl import URL

from .._clock.link import Link
from .._clock.watch import Watch
from .._guard import Ignoring, guarded
from .._wire.operations import unencoded_form_fields
from .._wire.routes import Route
from .aiohttp_body import MeasuredReader
from .attempt import Attempt
from .body import LONGEST_PREVIEW, Body
from .patch import Args, Keywords, Patch, argument
from .scope import Outbound, Scope, outbound, outbound_to
from .target import CallTarget, find_route, identify

Method = Callable[..., Awaitable[Any]]

LISTENER = "_tokenpace_listener"
"""On a connection's protocol: the `_Listener` to show each gulp of data, once aiohttp has parsed it."""

_CHUNK_FRAMING = 6
_EXPLANATION_TIMEOUT, _POLL = 2.0, 0.002


@dataclass(slots=True)
class _Failure:
    """The response to a session's own request, if it is an error. The session may raise in place of returning it."""

    status: int = 0
    headers: Any = None
    start: bytes = b""


async def request(wrapped: Method, session: Any, args: Args, kwargs: Keywords) -> Any:
    url = argument(args, kwargs, 1, "str_or_url")
    route = find_route(argument(args, kwargs, 0, "method"), url.raw_path_qs if isinstance(url, URL) else url)
    if route and not _is_transport(session, url):
        with Scope() as scope:
            for attempt in scope.attempts(_identify(route, session, url, kwargs), asynchronous=True):
                try:
                    with Outbound(scope, attempt, failure := _Failure()):
                        sent = wrapped(*args, **_changed(attempt.target, kwargs) or kwargs)
                        response = await _send(attempt, sent, failure)
                except Exception:
                    if not attempt.is_refused():
                        raise
                else:
                    await _preview(attempt, response, _receive(attempt, response, failure, session, kwargs))
                    if not attempt.is_refused():
                        return response
                    response.release()
    return await wrapped(*args, **kwargs)


async def _send(attempt: Attempt, sent: Awaitable[Any], failure: _Failure) -> Any:
    try:
        return await sent
    except Exception:
        if failure.status:  # It was raised by `raise_for_status`.
            _fail(attempt, failure, "")
        raise


async def _preview(attempt: Attempt, response: Any, reader: MeasuredReader | None) -> None:
    try:
        while reader and attempt.wants_preview():
            await reader.read_ahead()
    except BaseException:  # The app has no response to close yet.
        response.close()
        raise


async def connect(wrapped: Method, connector: Any, args: Args, kwargs: Keywords) -> Any:
    request = argument(args, kwargs, 0, "req")
    if not (found := _outbound(request)):
        return await wrapped(*args, **kwargs)
    connection = await wrapped(*args, **_traced(found.attempt, request, kwargs) or kwargs)
    _link(found, connection)
    return connection


async def start(wrapped: Method, response: Any, args: Args, kwargs: Keywords) -> Any:
    """The request has been handed to a connection, and this waits for the response's headers."""
    if not (found := _outbound(response)):
        return await wrapped(*args, **kwargs)
    attempt, failure = found.attempt, found.sender
    _note_sending(found, response)
    result = await wrapped(*args, **kwargs)
    if response.status >= 300:
        attempt.interim(response.status)
    if isinstance(failure, _Failure):
        failure.status, failure.headers = response.status if response.status >= 400 else 0, response.headers
        # It is looked at now, as `raise_for_status` would release it unread.
        failure.start = await _peek(response.content) if failure.status and attempt.target.question else b""
    return result


def data_received(wrapped: Callable[..., Any], protocol: Any, args: Args, kwargs: Keywords) -> Any:
    result = wrapped(*args, **kwargs)
    # Each of the app's reads comes here with no data, in case the parser has held some back.
    if (listener := getattr(protocol, LISTENER, None)) and (args[0] or listener.is_paused):
        listener.received(args[0])
    return result


@guarded
def _outbound(message: Any) -> Outbound | None:
    return outbound_to(message.method, message.url.raw_path_qs) if outbound() else None


async def _on_connection_create_start(session: object, context: SimpleNamespace, details: object) -> None:
    context.attempt.dispatched(connecting_to=context.host)


_TRACING = aiohttp.TraceConfig()
_TRACING.on_connection_create_start.append(_on_connection_create_start)  # type: ignore[arg-type,unused-ignore]
_TRACING.freeze()


@guarded
def _traced(attempt: Attempt, request: Any, kwargs: Keywords) -> Keywords:
    """Our trace goes to the connector alone. On the session, the app would see it, and every chunk would pay for it."""
    context = SimpleNamespace(attempt=attempt, host=(request.proxy or request.url).raw_host or "")
    return {**kwargs, "traces": [*kwargs["traces"], Trace(None, _TRACING, context)]} if "traces" in kwargs else kwargs  # type: ignore[arg-type]


@guarded
def _link(found: Outbound, connection: Any) -> None:
    found.attempt.dispatched()
    if (transport := connection.transport) is None:
        return
    found.connection = tap = _Tap(connection.protocol)
    socket, tls = transport.get_extra_info("socket"), transport.get_extra_info("ssl_object")
    if watch := found.attempt.connected(Link(socket, tls, take_rest=tap.take_rest, release=tap.release)):
        tap.listen(watch)


class _Tap:
    """Its references are weak, as they lead to the response, which must be collected if the app drops it."""

    def __init__(self, protocol: Any) -> None:
        self.response: Callable[[], Any] = lambda: None
        self._protocol: Callable[[], Any] = weakref.ref(protocol)
        self._listener: Callable[[], _Listener | None] = lambda: None

    def listen(self, watch: Watch) -> None:
        setattr(self._protocol(), LISTENER, listener := _Listener(watch, self._protocol()))
        self._listener = weakref.ref(listener)

    def release(self) -> None:
        protocol, ours = self._protocol(), self._listener()
        if ours and getattr(protocol, LISTENER, None) is ours:  # Else it has moved on to another call.
            setattr(protocol, LISTENER, None)

    async def take_rest(self, body: Body) -> None:
        """For httpx, when aiohttp is its transport. `MeasuredReader` sees to its own."""
        for _ in range(2):  # The turns that the loop takes to read a socket.
            if body.has_unread():
                await asyncio.sleep(0)
        with Ignoring(Exception):  # The app has left, and is not to hear of what happens after.
            body.feed(self.response().content.read_nowait())


class _Listener:
    """Ties the body's offsets to the kernel's counter each time that aiohttp has emptied the socket."""

    def __init__(self, watch: Watch, protocol: Any) -> None:
        self._watch, self._protocol = watch, protocol
        self._earlier, self._has_begun = protocol._payload, False
        self._body: aiohttp.StreamReader | None = None
        self.is_paused = False
        """Reading was paused at the last gulp, so the parser may be holding some of the data back."""

    @guarded
    def received(self, data: bytes) -> None:
        watch, protocol = self._watch, self._protocol
        if not self._has_begun:
            self._has_begun = True
            head = data[: max(data.find(b"\r\n\r\n"), 0)].lower()
            per_write = _CHUNK_FRAMING if b"chunked" in head else 0
            watch.headers_came(len(head), per_write=per_write, compressed=b"content-encoding" in head or not head)
        if protocol._payload is not self._earlier and type(protocol._payload) is aiohttp.StreamReader:
            self._body = protocol._payload  # The protocol may let go of it at its end.
        self.is_paused = getattr(protocol, "_reading_paused", False)
        if (body := self._body) and (data or body.total_bytes > watch.position or body.is_eof()):
            watch.drained(body.total_bytes, all_decoded=not self.is_paused or body.is_eof())
            if body.is_eof():
                watch.release()


@guarded
def _note_sending(found: Outbound, response: Any) -> None:
    if isinstance(found.connection, _Tap):
        found.connection.response = weakref.ref(response)
    (attempt := found.attempt).sent()
    # A task writes the body. Before Python 3.12 it has not even begun, and a busy loop can hold it up for long.
    writer = getattr(response, "_writer", None)
    if writer and not writer.done():
        writer.add_done_callback(lambda _: attempt.sent())


async def _peek(body: Any) -> bytes:
    """The start of a body, which stays unread. A reader has no way to wait for more without taking what it has."""
    for _ in range(int(_EXPLANATION_TIMEOUT / _POLL)):
        if body.is_eof() or body.exception() or getattr(body, "total_bytes", 0) >= LONGEST_PREVIEW:
            break
        await asyncio.sleep(_POLL)
    return b"".join(getattr(body, "_buffer", ()))


@guarded
def _is_transport(session: Any, url: Any) -> bool:
    found = outbound()
    return bool(found and found.is_for((url := _absolute(session, url)).host or "", url.port))


def _absolute(session: Any, url: Any) -> URL:
    try:
        return URL(session._base_url.join(URL(url)) if session._base_url else url)
    except ValueError:  # aiohttp will say so itself.
        return URL()


@guarded
def _identify(route: Route, session: Any, url: Any, kwargs: Keywords) -> CallTarget | None:
    url = _absolute(session, url)
    if not url.host or not url.port:
        return None
    headers = {**session.headers, **CIMultiDict(kwargs.get("headers") or {})}
    body = kwargs.get("data") if kwargs.get("json") is None else kwargs["json"]
    editable = True
    if isinstance(body, dict) and body is not kwargs.get("json"):
        body = unencoded_form_fields(body.items())
    elif isinstance(body, aiohttp.FormData):
        body = unencoded_form_fields((options["name"], value) for options, _, value in getattr(body, "_fields", ()))
    elif isinstance(held := getattr(body, "_data", None), io.BytesIO):  # The reader of AWS's SDK, which signs it.
        body, editable = held.getvalue()[held.tell() :], False
    return identify(route, url.host, url.port, url.raw_path_qs, body, headers, editable=editable)


def _decompresses(session: Any, kwargs: Keywords) -> bool:
    return bool(session.auto_decompress if kwargs.get("auto_decompress") is None else kwargs["auto_decompress"])


@guarded
def _changed(target: CallTarget, kwargs: Keywords) -> Keywords | None:
    if target.changed_body is None:
        return None
    headers = CIMultiDict(kwargs.get("headers") or {})
    headers.popall("content-length", None)
    return {**kwargs, "data" if kwargs.get("json") is None else "json": target.changed_body, "headers": headers}


@guarded
def _fail(attempt: Attempt, failure: _Failure, encoding: str) -> None:
    if body := attempt.responded(failure.status, failure.headers, encoding):
        body.feed(failure.start)
        body.closed()


@guarded
def _receive(attempt: Attempt, response: Any, failure: _Failure, session: Any, kwargs: Keywords) -> Any:
    """Returns the response's new reader, if it has been given one."""
    headers = response.headers
    encoding = "" if _decompresses(session, kwargs) else headers.get("content-encoding", "")
    if response.status >= 400:
        return _fail(attempt, _Failure(response.status, headers, failure.start), encoding)
    if not (body := attempt.responded(response.status, headers, encoding)):
        return None
    if not isinstance(response.content, aiohttp.StreamReader) or getattr(response, "_body", None) is not None:
        return attempt.unreadable()  # It is empty, or a mock, or a middleware has read it.
    response.content = MeasuredReader(response.content, body)
    if any(name in headers for name in body.untrue_headers):
        kept = CIMultiDict(each for each in headers.items() if each[0].lower() not in body.untrue_headers)
        response._headers = response._cache["headers"] = CIMultiDictProxy(kept)
    return response.content


PATCHES = {
    "aiohttp": (
        Patch("ClientSession", "_request", request, needs=("_base_url",)),
        Patch("BaseConnector", "connect", connect),
        Patch("ClientResponse", "start", start, needs=("_cache",)),
        Patch("client_proto.ResponseHandler", "data_received", data_received, needs=("_payload",)),
    )
}
