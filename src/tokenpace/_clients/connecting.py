"""Shows a `Departure` how its new connection is made, whichever client makes it: the name lookup, and the socket.

These wrappers see every lookup and connection of the process. For any that is not an LLM call's, they do nothing but
read a context variable.
"""

import functools
import socket
import sys
from collections.abc import Callable
from typing import Any

from .._clock import now
from .._clock.departure import Departure
from .._guard import guarded
from .patch import Args, Keywords, Patch
from .scope import outbound

if sys.platform == "linux":
    from resource import RUSAGE_THREAD, getrusage

Wrapped = Callable[..., Any]


def getaddrinfo(wrapped: Wrapped, _: None, args: Args, kwargs: Keywords) -> Any:
    if not (departure := _connecting()):
        return wrapped(*args, **kwargs)
    if getattr(wrapped, "__module__", None) == "socket":
        return _timed(departure, wrapped, *args, **kwargs)
    # That of gevent or eventlet returns only when the hub gets round to it, so all of its time is in doubt.
    found = wrapped(*args, **kwargs)
    departure.looked_up(at := now(), at, 0)
    return found


def run_in_executor(wrapped: Wrapped, loop: Any, args: Args, kwargs: Keywords) -> Any:
    """asyncio looks a name up in another thread, which does not have the caller's context."""
    if len(args) > 1 and args[1] is socket.getaddrinfo and (departure := _connecting()):
        args = (args[0], functools.partial(_timed, departure, args[1]), *args[2:])
    return wrapped(*args, **kwargs)


def connect(wrapped: Wrapped, connection: Any, args: Args, kwargs: Keywords) -> Any:
    if departure := _connecting():
        _note_dial(departure, connection, args)
    return wrapped(*args, **kwargs)


def do_handshake(wrapped: Wrapped, connection: Any, args: Args, kwargs: Keywords) -> Any:
    """A socket that is wrapped for TLS gives up its descriptor to the wrapper."""
    if departure := _connecting():
        departure.found(connection)
    return wrapped(*args, **kwargs)


def _connecting() -> Departure | None:
    departure = (request := outbound()) and request.attempt.departure
    return departure if departure and departure.is_connecting else None


@guarded
def _note_dial(departure: Departure, connection: Any, args: Args) -> None:
    if args and isinstance(args[0], tuple) and args[0]:
        departure.dialled(connection, args[0][0])


def _timed(departure: Departure, look_up: Wrapped, /, *args: Any, **kwargs: Any) -> Any:
    began, sleeps = now(), getrusage(RUSAGE_THREAD).ru_nvcsw
    found = look_up(*args, **kwargs)
    departure.looked_up(began, now(), getrusage(RUSAGE_THREAD).ru_nvcsw - sleeps)
    return found


# This evidence is of use only together with the kernel's stamps.
PATCHES = (
    {
        "socket": (Patch("", "getaddrinfo", getaddrinfo), Patch("socket", "connect", connect)),
        "ssl": (Patch("SSLSocket", "do_handshake", do_handshake),),
        "asyncio.base_events": (Patch("BaseEventLoop", "run_in_executor", run_in_executor),),
    }
    if sys.platform == "linux"
    else {}
)
