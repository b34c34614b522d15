"""The adapter for urllib3, and so for requests and boto3. The response is tapped beneath it, in http.client."""

from collections.abc import Callable
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from .._guard import guarded, warn_once
from .._wire.routes import Route
from .attempt import Attempt
from .body import ending_by
from .http_client import carry, is_tapped
from .patch import Args, Keywords, Patch, argument
from .scope import Outbound, Scope, outbound
from .target import CallTarget, find_route, identify


class _Sender(NamedTuple):
    pool: Any
    body: Any
    headers: Any
    """The last two are the app's own."""


def urlopen(wrapped: Callable[..., Any], pool: Any, args: Args, kwargs: Keywords) -> Any:
    if route := find_route(argument(args, kwargs, 0, "method"), argument(args, kwargs, 1, "url")):
        args, kwargs = _resume(pool, args, kwargs) or (args, kwargs)
        if kwargs.get("multiplexed"):  # urllib3-future then returns a promise, and the response is taken elsewhere.
            warn_once("multiplexed", "calls through a multiplexed niquests session are not measured.")
        elif not _is_transport(pool, args, kwargs):
            return _send(wrapped, route, pool, args, kwargs)
    return wrapped(*args, **kwargs)


def _send(wrapped: Callable[..., Any], route: Route, pool: Any, args: Args, kwargs: Keywords) -> Any:
    sender = _Sender(pool, argument(args, kwargs, 2, "body"), argument(args, kwargs, 3, "headers"))
    with Scope() as scope:
        for attempt in scope.attempts(_identify(route, sender, argument(args, kwargs, 1, "url"))):
            own_args, own_kwargs = _changed(attempt.target, sender, args, kwargs) or (args, kwargs)
            with Outbound(scope, attempt, sender):
                try:
                    response = wrapped(*own_args, **own_kwargs)
                except BaseException as error:
                    attempt.ended(ending_by(error.__cause__ or error))
                    raise
            if scope.attempt is not attempt:  # urllib3 has retried, and that attempt has seen to the rest.
                return response
            _note_untapped(attempt, response)
            if not attempt.is_refused():
                return response
            response.close()
            response.release_conn()
        return wrapped(*args, **kwargs)


def get_connection(wrapped: Callable[..., Any], pool: Any, args: Args, kwargs: Keywords) -> Any:
    connection = wrapped(*args, **kwargs)
    if found := outbound():
        _note_connection(found, pool, connection)
    return connection


@guarded
def _note_connection(found: Outbound, pool: Any, connection: Any) -> None:
    if _is_sender(found, pool) or found.is_for(pool.host, pool.port):
        carry(found, connection, reads_response=isinstance(found.sender, _Sender))


def _is_sender(found: Outbound, pool: Any) -> bool:
    return isinstance(found.sender, _Sender) and found.sender.pool is pool


@guarded
def _resume(pool: Any, args: Args, kwargs: Keywords) -> tuple[Args, Keywords] | None:
    """`urlopen` calls itself to retry. That is the call's next attempt, which starts from the app's own request."""
    found = outbound()
    if not (found and _is_sender(found, pool)):
        return None
    attempt, sender, history = found.attempt, found.sender, getattr(argument(args, kwargs, 4, "retries"), "history", ())
    found.end(None)
    attempt.ended(ending_by(history[-1].error if history else None))
    if not attempt.target.question or argument(args, kwargs, 2, "body") is not attempt.target.changed_body:
        return None
    return _replaced(args, kwargs, sender.body, sender.headers)


@guarded
def _is_transport(pool: Any, args: Args, kwargs: Keywords) -> bool:
    found = outbound()
    return bool(found and found.is_for(*_place(pool, argument(args, kwargs, 1, "url"))))


def _place(pool: Any, url: str) -> tuple[str, int]:
    """Through a forward proxy, the pool is the proxy's and the URL is whole."""
    if url.startswith("/"):
        return pool.host, pool.port or (443 if pool.scheme == "https" else 80)
    parts = urlsplit(url)
    return parts.hostname or pool.host, parts.port or (443 if parts.scheme == "https" else 80)


@guarded
def _identify(route: Route, sender: _Sender, url: str) -> CallTarget | None:
    # Where we cannot get at the reply's body, the frame that we asked for could not be taken out again.
    pool, body = sender.pool, None if isinstance(sender.body, dict) else sender.body
    return identify(route, *_place(pool, url), url, body, _headers(sender), editable=is_tapped(pool.ConnectionCls))


def _headers(sender: _Sender) -> Any:
    return sender.pool.headers if sender.headers is None else sender.headers


@guarded
def _changed(target: CallTarget, sender: _Sender, args: Args, kwargs: Keywords) -> tuple[Args, Keywords] | None:
    if target.changed_body is None:
        return None
    headers = _headers(sender).copy()
    for name in [name for name in headers if name.lower() in ("content-length", b"content-length")]:
        del headers[name]
    return _replaced(args, kwargs, target.changed_body, headers)


def _replaced(args: Args, kwargs: Keywords, body: Any, headers: Any) -> tuple[Args, Keywords]:
    if len(args) > 4:
        return (*args[:2], body, headers, *args[4:]), kwargs
    return args[:2], {**kwargs, "body": body, "headers": headers}


@guarded
def _note_untapped(attempt: Attempt, response: Any) -> None:
    """The connection may not be urllib3's own, as under vcrpy."""
    if not attempt.status and attempt.responded(response.status, response.headers):
        attempt.unreadable()


_PATCHES = (Patch("HTTPConnectionPool", "urlopen", urlopen), Patch("HTTPConnectionPool", "_get_conn", get_connection))
PATCHES = {"urllib3.connectionpool": _PATCHES, "urllib3_future.connectionpool": _PATCHES}
