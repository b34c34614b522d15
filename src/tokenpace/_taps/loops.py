"""The retry and redirect loops of SDKs. They are wrapped to learn where a call starts and ends, and what it sends."""

from collections.abc import Awaitable, Callable
from typing import Any

from .scope import Scope, standing
from .target import find_route

Args = tuple[Any, ...]
Keywords = dict[str, Any]


def argument(args: Args, kwargs: Keywords, position: int, name: str) -> Any:
    return args[position] if len(args) > position else kwargs.get(name)


def stainless(wrapped: Callable[..., Any], client: Any, args: Args, kwargs: Keywords) -> Any:
    """The base client that the openai, anthropic and groq SDKs are generated with."""
    with Scope():
        return wrapped(*args, **kwargs)


async def stainless_async(wrapped: Callable[..., Awaitable[Any]], client: Any, args: Args, kwargs: Keywords) -> Any:
    with Scope():
        return await wrapped(*args, **kwargs)


def stainless_build(wrapped: Callable[..., Any], client: Any, args: Args, kwargs: Keywords) -> Any:
    request = wrapped(*args, **kwargs)
    if scope := standing():
        scope.encoded = getattr(request, "_content", None), argument(args, kwargs, 0, "options")
    return request


def botocore(wrapped: Callable[..., Any], endpoint: Any, args: Args, kwargs: Keywords) -> Any:
    request = argument(args, kwargs, 1, "request_dict")
    if not (isinstance(request, dict) and find_route(request.get("method"), request.get("url_path"))):
        return wrapped(*args, **kwargs)
    with Scope():
        return wrapped(*args, **kwargs)


def requests(wrapped: Callable[..., Any], session: Any, args: Args, kwargs: Keywords) -> Any:
    request = argument(args, kwargs, 0, "request")
    if not find_route(getattr(request, "method", None), getattr(request, "url", None)):
        return wrapped(*args, **kwargs)
    with Scope():
        return wrapped(*args, **kwargs)
