"""The adapter for httpx and its forks, sync and async. It sits above the transport, so it sees every kind."""

import contextlib
import functools
import sys
from collections.abc import Awaitable, Callable
from types import TracebackType
from typing import Any

from .._guard import guarded
from .._wire.operations import unencoded_form_fields
from .._wire.routes import Route
from . import httpx_body
from .attempt import Attempt
from .patch import Args, Keywords, Patch, argument
from .scope import Outbound, Scope, standing
from .target import CallTarget, find_route, identify


def send(wrapped: Callable[..., Any], client: Any, args: Args, kwargs: Keywords) -> Any:
    """Redirects and authentication round trips happen in here, and belong to one call."""
    with _scope_for(argument(args, kwargs, 0, "request")):
        return wrapped(*args, **kwargs)


async def send_async(wrapped: Callable[..., Awaitable[Any]], client: Any, args: Args, kwargs: Keywords) -> Any:
    with _scope_for(argument(args, kwargs, 0, "request")):
        return await wrapped(*args, **kwargs)


def send_one(wrapped: Callable[..., Any], client: Any, args: Args, kwargs: Keywords) -> Any:
    request = argument(args, kwargs, 0, "request")
    if route := _route(request):
        with Scope() as scope:
            for attempt in scope.attempts(_identify(scope, route, client, request)):
                with Outbound(scope, attempt) as outbound, _Outgoing(outbound, request) as outgoing:
                    response = wrapped(outgoing)
                stream = _receive(attempt, request, response, asynchronous=False)
                while stream and attempt.wants_preview():
                    stream.read_ahead()
                if not attempt.is_refused():
                    return response
                response.close()
    return wrapped(*args, **kwargs)


async def send_one_async(wrapped: Callable[..., Awaitable[Any]], client: Any, args: Args, kwargs: Keywords) -> Any:
    request = argument(args, kwargs, 0, "request")
    if route := _route(request):
        with Scope() as scope:
            for attempt in scope.attempts(_identify(scope, route, client, request), asynchronous=True):
                with Outbound(scope, attempt) as outbound, _Outgoing(outbound, request) as outgoing:
                    response = await wrapped(outgoing)
                stream = _receive(attempt, request, response, asynchronous=True)
                while stream and attempt.wants_preview():
                    await stream.read_ahead()
                if not attempt.is_refused():
                    return response
                await response.aclose()
    return await wrapped(*args, **kwargs)


def _scope_for(request: Any) -> contextlib.AbstractContextManager[object]:
    return Scope() if not standing() and _route(request) else contextlib.nullcontext()


@guarded
def _route(request: Any) -> Route | None:
    return find_route(request.method, request.url.raw_path.decode("latin-1"))


def _place(url: Any) -> tuple[str, int]:
    return url.host, url.port or (443 if url.scheme == "https" else 80)


@guarded
def _identify(scope: Scope, route: Route, client: Any, request: Any) -> CallTarget | None:
    url, library = request.url, _library(request.__class__)
    body = b"".join(request.stream) if isinstance(request.stream, library.ByteStream) else None
    form = getattr(request.stream, "fields", ())
    fields = unencoded_form_fields((field.name, getattr(field, "value", None)) for field in form)
    return identify(
        route,
        *_place(url),
        url.raw_path.decode("latin-1"),
        body,
        dict(request.headers.raw),
        editable=True,
        mocked=isinstance(client._transport_for_url(url), library.MockTransport),
        made_from=fields or scope.made_from(body or b""),
    )


class _Outgoing:
    """Gives the app's own request, or a copy with the changed body. The app never gets to see that copy."""

    def __init__(self, outbound: Outbound, original: Any) -> None:
        self._attempt, self._original, self._url = outbound.attempt, original, original.url
        self._request = outbound.sender = (self._attempt.target.question and self._copy()) or original

    def __enter__(self) -> Any:
        return self._request

    def __exit__(self, kind: object, error: BaseException | None, _: TracebackType | None) -> None:
        self._restore(error)

    @guarded
    def _copy(self) -> Any:
        original, body = self._original, self._attempt.target.changed_body
        request = object.__new__(type(original))
        vars(request).update(vars(original))
        request._content, request.stream = body, _library(original.__class__).ByteStream(body)
        request.headers = original.headers.copy()
        if "content-length" in request.headers:
            request.headers["content-length"] = str(len(body))
        return request

    @guarded
    def _restore(self, error: BaseException | None) -> None:
        request, original = self._request, self._original
        if getattr(error, "_request", None) is request:
            error.request = original  # type: ignore[union-attr]
        if request.url is not self._url:  # A transport has picked the server.
            original.url = request.url
            self._attempt.went_to(*_place(request.url))


@guarded
def _receive(attempt: Attempt, request: Any, response: Any, *, asynchronous: bool) -> Any:
    """Returns the response's new stream, if it has been given one."""
    headers, library = response.headers, _library(request.__class__)
    response.request = request
    # Mock transports hand over a body that is already read and decoded.
    loaded = getattr(response, "_content", None)
    body = attempt.responded(response.status_code, headers, "" if loaded else headers.get("content-encoding", ""))
    if not body:
        return None
    if loaded is None:
        response.stream = httpx_body.measured(response.stream, body, library, asynchronous=asynchronous)
    elif (content := body.feed(loaded) + body.exhausted()) != loaded:
        response._content, response.stream = content, library.ByteStream(content)
    for name in body.untrue_headers:
        headers.pop(name, None)
    return response.stream if loaded is None else None


@functools.cache
def _library(request_class: type) -> Any:
    packages = (base.__module__.partition(".")[0] for base in request_class.__mro__)
    return sys.modules[next(name for name in packages if name in PATCHES)]


_PATCHES = (
    Patch("Client", "send", send),
    Patch("Client", "_send_single_request", send_one, needs=("_transport_for_url",)),
    Patch("AsyncClient", "send", send_async),
    Patch("AsyncClient", "_send_single_request", send_one_async, needs=("_transport_for_url",)),
)
PATCHES = {"httpx": _PATCHES, "httpx2": _PATCHES, "httpxyz": _PATCHES}
