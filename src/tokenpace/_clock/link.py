"""What an adapter says about the connection that carries a request."""

from collections.abc import Callable
from typing import Any, NamedTuple


class Link(NamedTuple):
    socket: Any = None
    """None if the kernel's count would say nothing about this reply, as on HTTP/2."""
    tls: Any = None
    """The SSL object or socket, if there is one."""
    unread: Callable[[], int] | None = None
    """For a client that reads only when it has run dry: how much it holds beyond what it has handed on.

    Such a client reports its reads with `Watch.counting`. One that takes whatever comes uses `Watch.drained`.
    """
    take_rest: Callable[[Any], Any] | None = None
    """Feeds a `Body` what has arrived and is still unread, while that `wants_rest`. It never waits for more."""
    is_shared: Callable[[], bool] | None = None
    """For HTTP/2: whether the connection has carried another stream alongside this one."""
    release: Callable[[], None] | None = None
    """Takes the adapter's hook off the connection. It must be safe in a finalizer."""


class Security(NamedTuple):
    record_overhead: int = 0
    """The least that each TLS record adds to its content."""
    round_trips: int = 1
    """That it takes to make such a connection."""
    is_tls13: bool = False


def security(tls: Any) -> Security:
    if not tls:
        return Security()
    cipher, version, _ = tls.cipher() or ("", "", 0)
    return Security(22, 2, True) if version == "TLSv1.3" else Security(29 if "GCM" in cipher else 21, 3)
