"""The one attempt loop, and the scope within which further requests are attempts of the same call.

Every HTTP adapter, sync or async, sends a request like this:

    with Scope() as scope:
        for attempt in scope.attempts(target):
            with Outbound(scope, attempt, sender):
                response = send(attempt.target.changed_body or the_original)
            body = attempt.responded(...)
            while attempt.wants_preview():
                read_ahead(body)
            if not attempt.is_refused():
                return response
        return send(the_original)  # It is no LLM call, or tokenpace has failed.

A scope is an SDK's retry loop, or else the HTTP client's own method. Scopes nest, and the outermost stands. A call ends
once its scope has been left and its last attempt is over.
"""

import contextvars
from collections.abc import Iterator, Mapping
from types import TracebackType
from typing import Any

from .._clock import now
from .._guard import guarded
from .attempt import Attempt
from .body import Ending, ending_by
from .target import CallTarget, find_route, plain_host

_LONG_BODY = 16_384
_current: contextvars.ContextVar["Scope | None"] = contextvars.ContextVar("tokenpace.scope", default=None)


class Scope:
    def __init__(self) -> None:
        self.start = now()
        self.attempt: Attempt | None = None
        """The latest."""
        self.outbound: Outbound | None = None
        self.encoded: tuple[object, object] | None = None
        """The body that an SDK last made, and its request before encoding."""
        self.is_open = True
        self._token: contextvars.Token[Scope | None] | None = None

    def __enter__(self) -> "Scope":
        if outer := standing():
            return outer
        self._token = _current.set(self)
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        if self._token:
            attempt, self.is_open = self.attempt, False
            self.attempt = self.encoded = None
            if _current.get() is self:  # Not so when the garbage collector closes a coroutine.
                _current.reset(self._token)
            if attempt:
                attempt.is_last(error)

    def attempts(self, target: CallTarget | None, *, asynchronous: bool = False) -> Iterator[Attempt]:
        """The attempt for a request, and another for the app's own if a changed one was refused."""
        while target and (attempt := self._begin(target, asynchronous)):
            yield attempt
            target = target.unchanged() if attempt.is_refused() else None

    def made_from(self, body: bytes) -> Mapping[str, Any] | None:
        """A long body before an SDK encoded it, which saves parsing it. The client's hooks may have replaced it."""
        if len(body) <= _LONG_BODY or not self.encoded or self.encoded[0] is not body:
            return None
        document, extra = (getattr(self.encoded[1], name, None) for name in ("json_data", "extra_json"))
        return {**document, **(extra or {})} if isinstance(document, dict) else None

    @guarded
    def _begin(self, target: CallTarget, asynchronous: bool) -> Attempt | None:
        previous, start = self.attempt, self.start
        if previous and not previous.is_retried_by(target):  # One of the client's event hooks makes a call of its own.
            previous.is_last(None)
            previous, start = None, now()
        if previous:
            previous.ended(Ending())
        call = previous.open_call if previous else target.runtime.open_call(target.request, start, target.server())
        self.attempt = Attempt(call, target, asynchronous=asynchronous) if call else None
        return self.attempt


class Outbound:
    """A request while it passes down through a client's layers. Their adapters find it with `outbound`."""

    def __init__(self, scope: Scope, attempt: Attempt, sender: Any = None) -> None:
        self.attempt, self.sender = attempt, sender
        """`sender` is the top adapter's own note of what is sending the request."""
        self.connection: Any = None
        """The one that is carrying the request, once a lower adapter has seen it."""
        self._scope = scope

    def __enter__(self) -> "Outbound":
        self._scope.outbound = self
        return self

    def __exit__(self, kind: object, error: BaseException | None, _: TracebackType | None) -> None:
        self.end(error)

    def end(self, error: BaseException | None) -> None:
        if self._scope.outbound is self:
            self._scope.outbound = None
        self.sender = self.connection = None
        if error:
            self.attempt.ended(ending_by(error))

    def is_for(self, host: str, port: int | None) -> bool:
        """Whether a lower layer that sends to this server is carrying our request, and not making a call of its own."""
        target, url = self.attempt.target, getattr(self.sender, "url", None)  # An httpx transport may have changed it.
        places = [(target.host, target.port), *([(url.host, url.port or port)] if url else [])]
        return (plain_host(host), port) in places


def standing() -> Scope | None:
    """The scope that a further one would only join. A request made while its own is on the way out is another call."""
    scope = _current.get()
    # A task that was started inside a scope keeps seeing it, hence the check that it is open.
    return scope if scope and scope.is_open and not scope.outbound else None


def outbound() -> Outbound | None:
    """The request that is on its way out, if the caller is part of that."""
    scope = _current.get()
    return scope.outbound if scope else None


def outbound_to(method: str, url: str) -> Outbound | None:
    """The same, for a lower layer that is about to send this. On the way it may send others, such as for a token."""
    found = outbound()
    return found if found and find_route(method, url) is found.attempt.target.route else None
