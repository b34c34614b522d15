"""The adapter for http.client: for apps that use it or urllib.request directly, and for the responses of urllib3.

Its own requests are never changed, as the app sends a request and takes its response in two steps.
"""

import weakref
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

from .._guard import guarded
from .._wire.routes import Route
from .body import Ending, ending_by
from .http_client_body import Tap, WireBody, measure
from .patch import Args, Keywords, Patch, argument, is_patched
from .scope import Outbound, Scope, outbound
from .target import CallTarget, find_route, identify

_METHODS = (b"POST ", b"GET ")
_TAP = "_tokenpace_tap"  # On a connection, between its request and its response.


def request(wrapped: Callable[..., Any], connection: Any, args: Args, kwargs: Keywords) -> Any:
    route = find_route(argument(args, kwargs, 0, "method"), argument(args, kwargs, 1, "url"))
    if route and not _is_transport(connection, argument(args, kwargs, 1, "url")):
        with Scope() as scope:
            for attempt in scope.attempts(_identify(route, connection, args, kwargs)):
                with Outbound(scope, attempt) as found:
                    carry(found, connection)
                    result = wrapped(*args, **kwargs)
                    _await_response(found, connection)
                return result
    return wrapped(*args, **kwargs)


def send(wrapped: Callable[..., Any], connection: Any, args: Args, kwargs: Keywords) -> Any:
    """The request's first bytes go out as soon as there is a connection, which this method may have to make."""
    tap, data = _tap_on(connection), argument(args, kwargs, 0, "data")
    if not (tap and isinstance(data, bytes) and data.startswith(_METHODS)):
        return wrapped(*args, **kwargs)
    if connection.sock is not None:
        tap.connected()
    result = wrapped(*args, **kwargs)
    tap.connected()
    return result


def get_response(wrapped: Callable[..., Any], connection: Any, args: Args, kwargs: Keywords) -> Any:
    # urllib3 1.x first tries an argument from Python 2, and calls again when that is refused.
    if "buffering" in kwargs or not (tap := _tap_awaiting(connection)):
        return wrapped(*args, **kwargs)
    response_class = connection.response_class
    connection.response_class = _ResponseFactory(response_class, tap)
    try:
        return wrapped(*args, **kwargs)
    except BaseException as error:
        if not _tap_on(connection):  # Else urllib3 will raise an error of its own, which is the one to record.
            tap.attempt.ended(ending_by(error))
        raise
    finally:
        connection.response_class = response_class


def read(wrapped: Callable[..., Any], response: Any, args: Args, kwargs: Keywords) -> Any:
    """A read of so many bytes may span many frames, and the app has none of them until it returns."""
    if isinstance(wire := getattr(response.fp, "raw", None), WireBody):
        return wire.read_for_app(response.fp, wrapped, *args, **kwargs)
    return wrapped(*args, **kwargs)


@guarded
def carry(found: Outbound, connection: Any, *, reads_response: bool = True) -> None:
    """This connection is to carry the request. Beneath httpx, it is that adapter which reads the response."""
    found.connection = Tap(found.attempt, connection, reads_response=reads_response)
    is_new = getattr(connection, "sock", None) is None
    found.attempt.dispatched(connecting_to=getattr(connection, "host", "") if is_new else None)


def is_tapped(connection_class: type) -> bool:
    return any(is_patched(vars(base).get("getresponse")) for base in connection_class.__mro__)


def _place(connection: Any, url: str) -> tuple[str, int]:
    """Through a proxy, the connection is the proxy's."""
    if not url.startswith("/") and (parts := urlsplit(url)).hostname:
        return parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)
    if connection._tunnel_host:
        return connection._tunnel_host, connection._tunnel_port
    return connection.host, connection.port


def _tap_on(connection: Any) -> Tap | None:
    tap = (found := outbound()) and found.connection
    return tap if isinstance(tap, Tap) and tap.connection() is connection else None


@guarded
def _is_transport(connection: Any, url: str) -> bool:
    found = outbound()
    return bool(found and (_tap_on(connection) or found.is_for(*_place(connection, url))))


@guarded
def _identify(route: Route, connection: Any, args: Args, kwargs: Keywords) -> CallTarget | None:
    url, body, headers = (argument(args, kwargs, *each) for each in enumerate(("url", "body", "headers"), 1))
    return identify(route, *_place(connection, url), url, body, headers or {}, editable=False)


@guarded
def _await_response(found: Outbound, connection: Any) -> None:
    found.connection.sent()
    if earlier := vars(connection).get(_TAP):
        earlier[1]()
    dropped = weakref.finalize(connection, found.attempt.ended, Ending(forgotten=True))
    setattr(connection, _TAP, (found.connection, dropped))


@guarded
def _tap_awaiting(connection: Any) -> Tap | None:
    awaited: tuple[Tap, weakref.finalize[[Ending], Any]] | None = vars(connection).pop(_TAP, None)
    if awaited:
        awaited[1].detach()
        return awaited[0]
    if not (tap := _tap_on(connection)):
        return None
    tap.sent()
    return tap if tap.reads_response else None


class _ResponseFactory:
    """Gets at the response before its headers are read, and again before anyone may read its body."""

    def __init__(self, original: Callable[..., Any], tap: Tap) -> None:
        self._original, self._tap = original, tap

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        response = self._original(*args, **kwargs)
        self._tap.count_reads(response)

        def begin() -> None:
            del response.begin
            response.begin()
            measure(response, self._tap.attempt)

        response.begin = begin
        return response


PATCHES = {
    "http.client": (
        Patch("HTTPConnection", "request", request, needs=("_tunnel_host", "_tunnel_port")),
        Patch("HTTPConnection", "send", send),
        Patch("HTTPConnection", "getresponse", get_response),
        Patch("HTTPResponse", "read", read),
        Patch("HTTPResponse", "readinto", read),
    )
}
