"""uvicorn ends a graceful stop by raising SIGTERM again, which skips atexit and would lose a minute of metrics."""

from collections.abc import Awaitable, Callable
from typing import Any

from .loops import Args, Keywords


async def shutdown(wrapped: Callable[..., Awaitable[Any]], server: Any, args: Args, kwargs: Keywords) -> Any:
    try:
        return await wrapped(*args, **kwargs)
    finally:
        from . import lifecycle

        lifecycle.flush_before_exit()
