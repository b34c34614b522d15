"""The tap for httpx and httpx2, sync and async. It sits above the transport, so it sees every kind."""

import functools
import sys
from collections.abc import Awaitable, Callable
from typing import Any

from .._guard import guarded
from .._wire.routes import Route
from .httpx_body import stream_class
from .loops import Args, Keywords, argument
from .scope import Scope, standing
from .target import Target, begin, find_route, identify

_CONNECTING = ("connect_tcp.started", "connect_unix_socket.started")
_SENDING = ("send_request_headers.started", "send_connection_init.started")
_SENT = ("receive_response_headers.started", "connect_tcp.failed")
_NOTED = (*_CONNECTING, *_SENDING, *_SENT)


def send(wrapped: Callable[..., Any], client: Any, args: Args, kwargs: Keywords) -> Any:
    """Redirects and authentication round trips happen in here, and belong to one call."""
    if standing() or not _route(argument(args, kwargs, 0, "request")):
        return wrapped(*args, **kwargs)
    with Scope():
        return wrapped(*args, **kwargs)


async def send_async(wrapped: Callable[..., Awaitable[Any]], client: Any, args: Args, kwargs: Keywords) -> Any:
    if standing() or not _route(argument(args, kwargs, 0, "request")):
        return await wrapped(*args, **kwargs)
    with Scope():
        return await wrapped(*args, **kwargs)


def send_one(wrapped: Callable[..., Any], client: Any, args: Args, kwargs: Keywords) -> Any:
    request = argument(args, kwargs, 0, "request")
    if not (route := _route(request)):
        return wrapped(*args, **kwargs)
    with Scope() as scope:
        target = _identify(scope, route, client, request)
        while target and (trip := _start(scope, target, request, asynchronous=False)):
            with trip:
                response = wrapped(trip.request)
            if not trip.receive(response):
                return response
            response.close()
            target = target.unchanged()
        return wrapped(*args, **kwargs)


async def send_one_async(wrapped: Callable[..., Awaitable[Any]], client: Any, args: Args, kwargs: Keywords) -> Any:
    request = argument(args, kwargs, 0, "request")
    if not (route := _route(request)):
        return await wrapped(*args, **kwargs)
    with Scope() as scope:
        target = _identify(scope, route, client, request)
        while target and (trip := _start(scope, target, request, asynchronous=True)):
            with trip:
                response = await wrapped(trip.request)
            if not trip.receive(response):
                return response
            await response.aclose()
            target = target.unchanged()
        return await wrapped(*args, **kwargs)


@guarded
def _route(request: Any) -> Route | None:
    return find_route("POST", request.url.raw_path.decode("latin-1")) if request.method == "POST" else None


@guarded
def _identify(scope: Scope, route: Route, client: Any, request: Any) -> Target | None:
    url = request.url
    port = url.port or (443 if url.scheme == "https" else 80)
    library = _library(request.__class__)
    if not isinstance(request.stream, library.ByteStream):
        return None  # Looking at a body that is streamed would use it up.
    body = b"".join(request.stream)
    mocked = isinstance(client._transport_for_url(url), library.MockTransport)
    return identify(scope, route, url.host, port, url.raw_path.decode(), body, request.headers, mocked=mocked)


class _Trip:
    """Sends a stand-in for the app's request, and puts the app's own back wherever the app could see it."""

    def __init__(self, scope: Scope, target: Target, original: Any, *, asynchronous: bool) -> None:
        self._scope, self._target, self._original, self._asynchronous = scope, target, original, asynchronous
        self._library = _library(original.__class__)
        self._their_trace = original.extensions.get("trace")
        self.request = request = object.__new__(type(original))
        vars(request).update(vars(original))
        request.extensions = {**original.extensions, "trace": self._trace_async if asynchronous else self._trace}
        if (body := target.changed_body) is not None:
            request._content, request.stream = body, self._library.ByteStream(body)
            request.headers = original.headers.copy()
            request.headers.update({"content-length": str(len(body)), "accept-encoding": "identity"})
        self._exchange = begin(scope, target, asynchronous=asynchronous)

    def __enter__(self) -> None:
        self._scope.sending = self._target

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._scope.sending = None
        self._restore(error)
        if error:
            self._exchange.closed(error)

    @guarded
    def _restore(self, error: BaseException | None) -> None:
        request, self.request = self.request, None
        request.extensions.pop("trace", None)  # The body's events tell us nothing, and httpcore reads this same dict.
        if self._their_trace:
            request.extensions["trace"] = self._their_trace
        self._original.extensions.update(request.extensions)
        if getattr(error, "_request", None) is request:
            error.request = self._original  # type: ignore[union-attr]

    def _note(self, event: str, info: Any) -> None:
        if event.endswith(_CONNECTING):
            self._exchange.dispatched(new_connection=True)
        elif event.endswith(_SENDING):
            self._exchange.dispatched(new_connection=False)
        elif getattr(info.get("request"), "method", None) != b"CONNECT":  # To a proxy.
            self._exchange.observer.sent()

    def _trace(self, event: str, info: Any) -> Any:
        if event.endswith(_NOTED):
            self._note(event, info)
        return self._their_trace(event, info) if self._their_trace else None

    async def _trace_async(self, event: str, info: Any) -> None:
        if event.endswith(_NOTED):
            self._note(event, info)
        if self._their_trace:
            await self._their_trace(event, info)

    @guarded
    def receive(self, response: Any) -> bool:
        """Taps the response. Returns whether to discard it and send the app's own request."""
        exchange, headers = self._exchange, response.headers
        response.request = self._original
        if response.extensions.get("http_version") == b"HTTP/2":
            exchange.observer.is_shared = _sharing_check(response)
        elif network := response.extensions.get("network_stream"):
            exchange.observer.use_socket(_socket(network), encrypted=self._original.url.scheme == "https")
        # Mock transports hand over a body that is already read and decoded. `vars` would slow httpx's loop over chunks.
        loaded = getattr(response, "_content", None)
        encoding = headers.get("content-encoding", "") if loaded is None else ""
        if not exchange.responded(response.status_code, headers.get("content-type", ""), encoding):
            return exchange.wants_original(response.status_code)
        if exchange.edits:
            headers.pop("content-length", None)
        if loaded is None:
            response.stream = stream_class(self._library, self._asynchronous)(response.stream, exchange)
            if exchange.inflates:
                del headers["content-encoding"]
        elif (content := (exchange.read(loaded) or b"") + (exchange.exhausted() or b"")) != loaded:
            response._content, response.stream = content, self._library.ByteStream(content)
        return False


_start = guarded(_Trip)


@functools.cache
def _library(request_class: type) -> Any:
    packages = (base.__module__.partition(".")[0] for base in request_class.__mro__)
    return sys.modules[next(name for name in packages if name in ("httpx", "httpx2"))]


def _socket(network_stream: Any) -> Any:
    try:
        return network_stream.get_extra_info("socket")
    except Exception:  # anyio raises for a connection that has closed; custom back ends may raise anything.
        return None


def _sharing_check(response: Any) -> Callable[[], bool]:
    """httpcore has no public way to tell what else an HTTP/2 connection carries. When in doubt, it is shared."""
    stream = response.stream
    while stream is not None and not hasattr(stream, "_stream_id"):
        stream = getattr(stream, "_stream", None) or getattr(stream, "_httpcore_stream", None)
    try:
        connection, own = stream._connection, stream._stream_id
        state, crowded = connection._h2_state, len(connection._events) > 1
    except AttributeError:
        return lambda: True
    return lambda: crowded or state.highest_outbound_stream_id != own
