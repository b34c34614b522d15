"""The adapter for httpcore, beneath httpx. It starts no call, and only shows the attempt its connection.

httpcore's `trace` extension tells when a request connects and is sent. It does not tell on which connection, so each
connection's public method is wrapped. That is also where the trace goes in, as the app never sees httpcore's request.
"""

import functools
import sys
from collections.abc import Callable
from types import MethodType
from typing import Any

from .._clock.link import Link
from .._guard import Ignoring, guarded
from .attempt import Attempt
from .body import Body
from .patch import Args, Keywords, Patch, argument
from .scope import outbound, outbound_to

_READ = 65_536
_HANDING_OVER = 0.02  # For an event loop to hand over data that has arrived.


def handle_request(wrapped: Callable[..., Any], connection: Any, args: Args, kwargs: Keywords) -> Any:
    if outbound():
        _follow(connection, argument(args, kwargs, 0, "request"))
    return wrapped(*args, **kwargs)


@guarded
def _follow(connection: Any, request: Any) -> None:
    trace = request.extensions.get("trace")
    if not isinstance(trace, _Trace):
        to_proxy = request.method == b"CONNECT"
        found = outbound() if to_proxy else outbound_to(request.method.decode(), request.url.target.decode("latin-1"))
        if not found:
            return
        trace = (_AsyncTrace if hasattr(connection, "aclose") else _Trace)(found.attempt, trace)
        request.extensions = {**request.extensions, "trace": trace}
    trace.connection = connection


class _Trace:
    def __init__(self, attempt: Attempt, apps_own: Any) -> None:
        self.connection: Any = None
        """The innermost that has been handed the request."""
        self._attempt, self._apps_own = attempt, apps_own

    def __call__(self, event: str, details: Any) -> Any:
        if step := _STEPS.get(event.partition(".")[2]):
            step(self._attempt, self.connection, details)
        return self._apps_own(event, details) if self._apps_own else None


class _AsyncTrace(_Trace):
    async def __call__(self, event: str, details: Any) -> None:
        if step := _STEPS.get(event.partition(".")[2]):
            step(self._attempt, self.connection, details)
        if self._apps_own:
            await self._apps_own(event, details)


@guarded
def _connecting(attempt: Attempt, connection: Any, details: Any) -> None:
    attempt.dispatched(connecting_to=details.get("host", ""))


@guarded
def _opened(attempt: Attempt, connection: Any, details: Any) -> None:
    """uvloop connects without Python's sockets, so this may be the first sight of one."""
    if attempt.departure:
        with Ignoring(Exception):  # anyio raises for a connection that has closed; other back ends may too.
            attempt.departure.found(details["return_value"].get_extra_info("socket"))


@guarded
def _sending(attempt: Attempt, connection: Any, details: Any) -> None:
    if details["request"].method != b"CONNECT":
        attempt.dispatched()
        if hasattr(connection, "_h2_state"):
            _link_http2(attempt, connection, details["stream_id"])
        elif hasattr(connection, "_h11_state"):  # Else this version's connection could not be wrapped.
            _link_http1(attempt, connection)


@guarded
def _sent(attempt: Attempt, connection: Any, details: Any) -> None:
    if details["request"].method != b"CONNECT":
        attempt.sent()


_STEPS = {
    "connect_tcp.started": _connecting,
    "connect_unix_socket.started": _connecting,
    "connect_tcp.complete": _opened,
    "send_request_headers.started": _sending,
    "receive_response_headers.started": _sent,
}


def _link_http1(attempt: Attempt, connection: Any) -> None:
    stream, parser, socket, tls, hook = connection._network_stream, connection._h11_state, None, None, None
    with Ignoring(Exception):
        socket, tls = stream.get_extra_info("socket"), stream.get_extra_info("ssl_object")

    def unhook() -> None:
        if parser.receive_data is hook:  # Else the connection has moved on to another call.
            del parser.receive_data

    rest = functools.partial(_rest_async if hasattr(stream, "aclose") else _rest, parser, stream)
    if watch := attempt.connected(Link(socket, tls, parser._receive_buffer._data.__len__, rest, release=unhook)):
        parser.receive_data = hook = watch.counting(MethodType(type(parser).receive_data, parser))


def _link_http2(attempt: Attempt, connection: Any, own: int) -> None:
    """The kernel's count says nothing about one stream among several, so HTTP/2 gets the heartbeat."""
    state, crowded = connection._h2_state, len(connection._events) > 1
    attempt.connected(Link(is_shared=lambda: crowded or state.highest_outbound_stream_id != own))


def _rest(parser: Any, stream: Any, body: Body) -> None:
    with Ignoring(Exception):  # The app has left, and is not to hear of what happens after.
        while _needs_data(parser, body):
            parser.receive_data(stream.read(_READ, timeout=0))


async def _rest_async(parser: Any, stream: Any, body: Body) -> None:
    with Ignoring(Exception):
        while _needs_data(parser, body) and body.has_unread():
            parser.receive_data(await stream.read(_READ, timeout=_HANDING_OVER))


def _needs_data(parser: Any, body: Body) -> bool:
    """Reads what the parser holds, and says whether the counts may lie beyond that."""
    h11 = sys.modules["h11"]
    while body.wants_rest:
        if not isinstance(event := parser.next_event(), h11.Data):
            return event is h11.NEED_DATA
        body.feed(bytes(event.data))
    return False


def _patches(package: str) -> dict[str, tuple[Patch, ...]]:
    found: dict[str, tuple[Patch, ...]] = {}
    for folder, prefix, method in (("_sync", "", "handle_request"), ("_async", "Async", "handle_async_request")):
        for module, owner, needs in (
            ("connection", "HTTPConnection", ()),
            ("socks_proxy", "Socks5Connection", ()),
            ("http11", "HTTP11Connection", ("_network_stream", "_h11_state")),
            ("http2", "HTTP2Connection", ("_h2_state", "_events")),
        ):
            found[f"{package}.{folder}.{module}"] = (Patch(prefix + owner, method, handle_request, needs),)
    return found


PATCHES = _patches("httpcore") | _patches("httpcore2") | _patches("httpcorexyz")
