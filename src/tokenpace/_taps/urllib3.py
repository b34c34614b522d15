"""The tap for urllib3, and so for requests and boto3.

urllib3 blocks until it has as many bytes as the app asked for, which hides when they came. So the body is tapped
beneath it, at the file that http.client reads the socket through.
"""

import io
from collections.abc import Callable
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from .._guard import guarded
from .._wire.routes import Route
from . import patching
from .loops import Args, Keywords, argument
from .scope import Scope, sending
from .target import Target, begin, find_route, identify
from .urllib3_body import WireBody

if TYPE_CHECKING:
    from .exchange import Exchange

_begin = guarded(begin)


def urlopen(wrapped: Callable[..., Any], pool: Any, args: Args, kwargs: Keywords) -> Any:
    route = find_route(argument(args, kwargs, 0, "method"), argument(args, kwargs, 1, "url"))
    if not route or _is_sending(pool, args, kwargs):  # It calls itself to retry and to follow redirects.
        return wrapped(*args, **kwargs)
    with Scope() as scope:
        target = _identify(scope, route, pool, args, kwargs)
        while target and _begin(scope, target, asynchronous=False):
            own_args, own_kwargs = _changed(pool, args, kwargs, target) or (args, kwargs)
            scope.sending, scope.pool = target, pool
            try:
                response = wrapped(*own_args, **own_kwargs)
            except BaseException as error:
                if scope.exchange:
                    scope.exchange.closed(getattr(error, "__cause__", None) or error)
                raise
            finally:
                scope.sending = scope.pool = None
            if not _wants_original(scope.exchange, response):
                return response
            response.drain_conn()
            response.release_conn()
            target = target.unchanged()
        return wrapped(*args, **kwargs)


def get_connection(wrapped: Callable[..., Any], pool: Any, args: Args, kwargs: Keywords) -> Any:
    """Each attempt starts by waiting for the pool."""
    scope = sending()
    exchange = scope.exchange if scope and scope.pool is pool else None
    if scope and scope.sending and exchange and exchange.observer.is_dispatched:
        exchange = _begin(scope, scope.sending, asynchronous=False)
    connection = wrapped(*args, **kwargs)
    if exchange:
        exchange.dispatched(new_connection=getattr(connection, "sock", None) is None)
    return connection


def get_response(wrapped: Callable[..., Any], connection: Any, args: Args, kwargs: Keywords) -> Any:
    scope = sending()
    if not (scope and scope.exchange and scope.sending and _tap(connection, scope.exchange)):
        return wrapped(*args, **kwargs)
    response_class = connection.response_class.original
    try:
        return wrapped(*args, **kwargs)
    finally:
        connection.response_class = response_class


def _place(pool: Any, url: str) -> tuple[str, int]:
    """Through a forward proxy, the pool is the proxy's and the URL is whole."""
    if url.startswith("/"):
        return pool.host, pool.port or (443 if pool.scheme == "https" else 80)
    parts = urlsplit(url)
    return parts.hostname or pool.host, parts.port or (443 if parts.scheme == "https" else 80)


@guarded
def _is_sending(pool: Any, args: Args, kwargs: Keywords) -> bool:
    scope = sending()
    return bool(scope and scope.sending and scope.sending.is_at(*_place(pool, argument(args, kwargs, 1, "url"))))


@guarded
def _identify(scope: Scope, route: Route, pool: Any, args: Args, kwargs: Keywords) -> Target | None:
    url, body = argument(args, kwargs, 1, "url"), argument(args, kwargs, 2, "body")
    # Where we cannot get at the body, the frame that we asked for could not be taken out again.
    editable = hasattr(pool.ConnectionCls, "response_class") and "urllib3" not in patching.incomplete
    return identify(scope, route, *_place(pool, url), url, body, _headers(pool, args, kwargs), editable=editable)


def _headers(pool: Any, args: Args, kwargs: Keywords) -> Any:
    headers = argument(args, kwargs, 3, "headers")
    return pool.headers if headers is None else headers


@guarded
def _changed(pool: Any, args: Args, kwargs: Keywords, target: Target) -> tuple[Args, Keywords] | None:
    if target.changed_body is None:
        return None
    kept = _headers(pool, args, kwargs).items()
    headers = {name: value for name, value in kept if name.lower() not in ("content-length", "accept-encoding")}
    changes = {"body": target.changed_body, "headers": {**headers, "Accept-Encoding": "identity"}}
    if len(args) > 4:
        return (*args[:2], *changes.values(), *args[4:]), kwargs
    return args[:2], {**kwargs, **changes}


@guarded
def _wants_original(exchange: "Exchange | None", response: Any) -> bool:
    if exchange is None:
        return False
    if not exchange.has_response and exchange.responded(response.status, "", ""):
        exchange.unreadable()  # The connection is not urllib3's own, as under vcrpy.
    return exchange.wants_original(response.status)


@guarded
def _tap(connection: Any, exchange: "Exchange") -> bool:
    if exchange.has_response:
        return False
    exchange.observer.sent()
    exchange.observer.use_socket(connection.sock, encrypted=hasattr(connection.sock, "cipher"))
    connection.response_class = _ResponseFactory(connection.response_class, exchange)
    return True


class _ResponseFactory:
    """Gets at the response after its headers are read and before urllib3 may read the body."""

    def __init__(self, original: Callable[..., Any], exchange: "Exchange") -> None:
        self.original, self._exchange = original, exchange

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        response = self.original(*args, **kwargs)

        def begin() -> None:
            del response.begin
            response.begin()
            _receive(response, self._exchange)

        response.begin = begin
        return response


@guarded
def _receive(response: Any, exchange: "Exchange") -> None:
    headers = response.headers
    if not exchange.responded(response.status, headers.get("content-type", ""), headers.get("content-encoding", "")):
        return
    response.fp = io.BufferedReader(WireBody(response.fp, exchange, response.chunked, response.length))
    if exchange.edits:
        response.length = None
        del headers["content-length"]
    if exchange.inflates:
        del headers["content-encoding"]
