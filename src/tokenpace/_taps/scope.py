"""A scope is the stretch of code in which further requests are attempts of the same call.

It is an SDK's request loop, or else the HTTP client's own method. Scopes nest, and the outermost stands. A call ends
once its scope has been left and its last attempt is over.

Nothing here imports OpenTelemetry, so an app that calls no LLM never loads it.
"""

import contextvars
from time import perf_counter
from types import TracebackType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .exchange import Exchange
    from .target import Target

_current: contextvars.ContextVar["Scope | None"] = contextvars.ContextVar("tokenpace.scope", default=None)


class Scope:
    def __init__(self) -> None:
        self.start = perf_counter()
        self.exchange: Exchange | None = None
        """The latest attempt."""
        self.sending: Target | None = None
        """What a tap is sending right now. Taps beneath it add what they see and start no call of their own."""
        self.pool: object = None
        """The urllib3 pool that it is sent through, if that is the tap."""
        self.encoded: tuple[object, object] | None = None
        """The body that an SDK last made, and its request before encoding, which saves parsing a long prompt."""
        self.open = True
        self._token: contextvars.Token[Scope | None] | None = None

    def __enter__(self) -> "Scope":
        if outer := standing():
            return outer
        self._token = _current.set(self)
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        if self._token:
            exchange, self.open = self.exchange, False
            self.exchange = self.sending = self.encoded = None
            if _current.get() is self:  # Not so when the garbage collector closes a coroutine.
                _current.reset(self._token)
            if exchange:
                exchange.is_last(error)


def standing() -> Scope | None:
    """The scope that a further one would only join."""
    scope = _current.get()
    # A task that was started inside a scope keeps seeing it, hence the check that it is open.
    return scope if scope and scope.open and not scope.sending else None


def sending() -> Scope | None:
    """The scope whose request is on its way out, if the caller is part of that."""
    scope = _current.get()
    return scope if scope and scope.sending else None
