"""Recognises an LLM call: its path and its body must both say so."""

import functools
from collections.abc import Callable, Mapping
from time import perf_counter
from typing import TYPE_CHECKING, Any, NamedTuple

from .. import _options
from .._guard import contain
from .._wire import routes
from . import usage
from .scope import Scope

if TYPE_CHECKING:
    from .._core.reply import Request
    from .exchange import Exchange

_LONG_BODY = 16_384


class Target(NamedTuple):
    options: _options.Options
    route: routes.Route
    request: "Request"
    host: str
    port: int
    changed_body: bytes | None = None
    """The body to send in place of the app's, which asks for token counts."""
    fallback: bool = False
    """This is the app's own request, sent because the changed one failed."""

    @property
    def key(self) -> tuple[str, int, str]:
        return self.host, self.port, self.request.model

    def is_at(self, host: str, port: int | None) -> bool:
        return port == self.port and host.lower().rstrip(".") == self.host

    def unchanged(self) -> "Target":
        return self._replace(changed_body=None, fallback=True)


def find_route(method: Any, url: Any) -> routes.Route | None:
    """All that a request which is no LLM call pays for. `url` may be whole or start at the path."""
    try:
        if _options.current and method in ("POST", "post") and isinstance(url, str):
            return routes.match(url.partition("?")[0])
    except Exception as error:
        contain(error)
    return None


def identify(
    scope: Scope,
    route: routes.Route,
    host: str,
    port: int,
    url: str,
    body: Any,
    headers: Mapping[Any, Any],
    *,
    editable: bool = True,
    mocked: bool = False,
    serialize: Callable[[Any], str] = str,
) -> Target | None:
    """`body` is bytes, text, or a document that the client will `serialize`. `editable`: the tap can ask for usage."""
    options = _options.current
    if not options or not isinstance(body, (bytes, str, dict)):
        return None
    parsed = _before_encoding(scope, body) if len(body) > _LONG_BODY else None
    request = route.describe(url.partition("?")[0], parsed or body)
    if request is None or _exchanges().is_suppressed():
        return None
    target = Target(options, route, request, host.lower().rstrip("."), port)
    if editable and request.may_ask_usage and usage.should_ask(options.request_usage, target.key, headers, mocked):
        from .._wire.asking import with_usage

        body = serialize(body) if isinstance(body, dict) else body
        return target._replace(changed_body=with_usage(body.encode() if isinstance(body, str) else body, parsed))
    return target


def _before_encoding(scope: Scope, body: object) -> Mapping[str, Any] | None:
    """None unless an SDK made this very body: the client's hooks can replace it, or send requests of their own."""
    if not scope.encoded or scope.encoded[0] is not body:
        return None
    document, extra = (getattr(scope.encoded[1], name, None) for name in ("json_data", "extra_json"))
    return {**document, **(extra or {})} if isinstance(document, dict) else None


def begin(scope: Scope, target: Target, *, asynchronous: bool) -> "Exchange":
    """Starts an attempt: a further one of the scope's call, or the first of a new call."""
    previous, start = scope.exchange, scope.start
    if previous and not previous.is_retried_by(target):  # One of the client's event hooks makes a call of its own.
        previous.is_last(None)
        previous, start = None, perf_counter()
    exchange: Exchange = _exchanges().Exchange(target, start, previous, asynchronous)
    scope.exchange = exchange
    return exchange


@functools.cache
def _exchanges() -> Any:
    """Loads OpenTelemetry, so not before there is a call. The cache is quicker than an `import` at each."""
    from . import exchange

    return exchange
