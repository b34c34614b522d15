"""Recognises an LLM call: its path and its body must both say so."""

import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

from .. import _runtime
from .._clock import now
from .._core import names
from .._core.reply import Request
from .._guard import contain
from .._wire import providers, routes
from .._wire.asking import Question, Subject
from .._wire.usage import with_usage


class CallTarget(NamedTuple):
    runtime: _runtime.Runtime
    route: routes.Route
    request: Request
    host: str
    port: int
    question: Question | None = None
    changed_body: Any = None
    """With a `question`: the body to send in place of the app's, which asks for token counts. It has the same type."""

    @property
    def subject(self) -> Subject:
        return Subject(self.host, self.port, self.request.model, self.request.shape)

    def unchanged(self) -> "CallTarget":
        return self._replace(question=None, changed_body=None)

    def server(self) -> dict[str, Any]:
        return {
            names.PROVIDER: providers.provider(self.host, self.port, self.runtime.options.provider_names),
            names.HOST: providers.address(self.host),
            names.PORT: self.port,
        }


def find_route(method: Any, url: Any) -> routes.Route | None:
    """All that a request which is no LLM call pays for. `url` may be whole or start at the path."""
    try:
        if _runtime.current and isinstance(method, str) and isinstance(url, str):
            return routes.match(url, method.upper())
    except Exception as error:
        contain(error)
    return None


def identify(
    route: routes.Route,
    host: str,
    port: int,
    url: str,
    body: Any,
    headers: Mapping[Any, Any],
    *,
    editable: bool,
    mocked: bool = False,
    made_from: Mapping[str, Any] | None = None,
) -> CallTarget | None:
    """`editable`: the adapter can send a changed body. `made_from` is the body before an SDK encoded it.

    `body` is bytes, text, or a document that the client will encode. Any other kind is left alone, as looking at a
    file or an iterator would use it up.
    """
    if not (runtime := _runtime.current):
        return None
    body = body if isinstance(body, (bytes, str, dict)) else None
    headers = {_text(name).lower(): _text(value) for name, value in headers.items()}
    if not (request := route.describe(url, made_from or body, headers)):
        return None
    target, mode = CallTarget(runtime, route, request, plain_host(host), port), runtime.options.request_usage
    if not (editable and request.may_ask_usage) or (mode == "auto" and (mocked or _is_mocked())):
        return target
    question = runtime.asking.ask(mode, target.subject, headers, url, now())
    changed = question and _changed(body, made_from)
    return target._replace(question=question, changed_body=changed) if changed else target


def plain_host(host: str) -> str:
    return host.lower().rstrip(".")


def _changed(body: Any, made_from: Mapping[str, Any] | None) -> Any:
    if isinstance(body, dict):
        return {**body, "stream_options": {**(body.get("stream_options") or {}), "include_usage": True}}
    if isinstance(body, bytes):
        return with_usage(body, made_from)
    changed = with_usage(body.encode(errors="surrogatepass"), made_from)
    return changed and changed.decode(errors="surrogatepass")


def _text(value: object) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)


def _is_mocked() -> bool:
    """Whether vcrpy or respx is at work. The app's tests may compare the request with what the app sent."""
    if "vcr" in sys.modules and sys.modules["http.client"].HTTPConnection.__name__.startswith("VCR"):
        return True
    mockers = getattr(getattr(sys.modules.get("respx.mocks"), "Mocker", None), "registry", {})
    return any(getattr(mocker, "routers", None) for mocker in mockers.values())
