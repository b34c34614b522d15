"""`ASGIMiddleware` and `WSGIMiddleware`: a session for each web request that makes a call.

Most requests make none, so a request's session has no span, and no name, until its first call.
"""

from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, MutableMapping, Sequence
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context

from .. import _context, _runtime
from .._context import Entry, Steps
from .._core import names
from .._core.figures import Attributes
from .._export.exporter import Exporter
from .._export.text import clean
from .._guard import guarded
from .._open_session import OpenSession, ending
from . import templates

_Message = MutableMapping[str, Any]
# Any other method is the client's invention, and would make a series.
_METHODS = frozenset({"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "QUERY", "CONNECT", "TRACE"})


class ASGIMiddleware:
    """Gives each HTTP request that makes a call a session, named by its method and route, until its body is sent."""

    def __init__(self, app: Callable[..., Awaitable[None]]) -> None:
        self.app = app

    async def __call__(self, scope: Any, receive: Any, send: Callable[[Any], Awaitable[None]]) -> None:
        if scope["type"] != "http" or not _wants_session():
            await self.app(scope, receive, send)
            return
        request = _RequestSession(scope.get("method"), lambda: templates.of_asgi(scope))

        async def send_and_note(message: _Message) -> None:
            kind = message.get("type")
            is_body = kind in ("http.response.body", "http.response.pathsend")
            if kind == "http.response.start":
                request.status = str(message.get("status"))
            elif is_body:
                request.sending(message.get("body") or message.get("path"))
            await send(message)
            if is_body and not message.get("more_body"):
                request.sent()  # Background tasks may keep the app running for long after.

        try:
            with Steps(request.entry):
                await self.app(scope, receive, send_and_note)
        except BaseException as error:
            request.leave(*ending(error))
            raise
        request.leave("cancelled")  # If the body has not been sent by now, the client has gone.


class WSGIMiddleware:
    """Gives each request that makes a call a session, named by its method and route, until its body is sent."""

    def __init__(self, app: Callable[..., Iterable[bytes]]) -> None:
        self.app = app

    def __call__(self, environ: dict[str, Any], start_response: Callable[..., Any]) -> Iterable[bytes]:
        if not _wants_session():
            return self.app(environ, start_response)
        request = _RequestSession(environ.get("REQUEST_METHOD"), lambda: templates.of_wsgi(environ))

        def start_and_note(status: str, *args: Any, **kwargs: Any) -> Any:
            request.status, request.headers = status[:3], args[0] if args else ()
            request.find_route(templates.of_flask)
            write = start_response(status, *args, **kwargs)

            def note_and_write(chunk: bytes) -> Any:
                request.sending(chunk)
                return write(chunk)

            return note_and_write

        try:
            with Steps(request.entry) as steps:
                body = self.app(environ, start_and_note)
        except BaseException as error:
            request.leave(*ending(error))
            raise
        if _is_ready(body, environ):
            for chunk in body if isinstance(body, (list, tuple)) else [body]:  # A file is not ours to read.
                request.sending(chunk)
            request.sent()
            return body
        return _Body(body, request, steps)


def _is_ready(body: Iterable[bytes], environ: Mapping[str, Any]) -> bool:
    """No code of the app runs for these. Wrapped, a list would lose its Content-Length and a file its `sendfile`."""
    return type(body) in (list, tuple, environ.get("wsgi.file_wrapper")) or hasattr(body, "fileno")


class _Body:
    """A WSGI response whose every step runs inside its request's session."""

    def __init__(self, body: Iterable[bytes], request: "_RequestSession", steps: Steps) -> None:
        self._body, self._request, self._steps = body, request, steps
        self._chunks: Iterator[bytes] | None = None
        self._size = 0

    def __iter__(self) -> "_Body":
        return self

    def __next__(self) -> bytes:
        try:
            with self._steps:
                if self._chunks is None:
                    self._chunks = iter(self._body)
                chunk = next(self._chunks)
        except StopIteration:
            self._request.sent()
            raise
        except BaseException as error:
            self._request.leave(*ending(error))
            raise
        self._size += len(chunk)
        self._request.sending(chunk)
        return chunk

    def close(self) -> None:
        try:
            if hasattr(self._body, "close"):
                with self._steps:
                    self._body.close()
        finally:
            self._end()

    @guarded
    def _end(self) -> None:
        """Some servers stop reading at the Content-Length. After any other early close, the client has gone."""
        if not self._request.left:
            declared = (value for name, value in self._request.headers if name.lower() == "content-length")
            if str(self._size) in declared:
                self._request.sent()
            self._request.leave("cancelled")


def _wants_session() -> bool:
    """False inside another of these middlewares. True while tokenpace is off, as the app may use its session."""
    entries = _context.entered.get()
    for index, entry in enumerate(entries):
        if isinstance(entry.session, _RequestSession):
            if not entry.session.left:
                return False
            # A server may start a connection's next request in the context of its last, with all that one's labels.
            _context.entered.set(entries[:index])
            break
    return True


class _RequestSession(OpenSession):
    def __init__(self, method: str | None, template: Callable[[], str | None]) -> None:
        self._method = method if method and method in _METHODS else "HTTP"
        self._own_labels: dict[str, str] = {}
        blocks = _context.in_context()
        labels = [*_context.labels_in(blocks), self._own_labels]
        super().__init__(self._method, labels, _context.sessions_in(blocks))
        if _runtime.current is None:
            self._stalls.stop()
        self.sees_output = True
        self._template: Callable[[], str | None] | None = template
        self._route: str | None = None
        self.status = ""
        self.headers: Sequence[tuple[str, str]] = ()
        """Of a WSGI response."""

    @property
    def entry(self) -> Entry:
        return Entry(self._own_labels, self, self.handle)

    @guarded
    def find_route(self, template: Callable[[], str | None]) -> None:
        if self._route is None and (route := template()):
            self._route = self._own_labels[names.ROUTE] = clean(route)
            self.name = f"{self._method} {self._route}"

    def sending(self, chunk: object) -> None:
        """Nothing that is sent before the first call is an answer, and nor is an error page."""
        if self._exporter and not self.status.startswith(("4", "5")):
            self.output(chunk)

    def sent(self) -> None:
        self.leave(*(("error", self.status) if self.status.startswith("5") else ()))

    def begin(self, exporter: Exporter) -> bool:
        if template := self._template:
            self.find_route(template)
        return super().begin(exporter)

    def _on_leaving(self) -> None:
        self._stalls.stop()
        if self._exporter and self._template:
            self.find_route(self._template)
            self._tally.cutoff = self._latest
        # A task that outlives the request is no part of it, and must not keep its scope alive.
        self._template = None
        self._own_labels.clear()

    def _parent(self, of_outer_session: Context | None) -> Context | None:
        # Where the server's span was opened inside this middleware, only the current context leads to its trace.
        return self.outer_trace if trace.get_current_span(self.outer_trace).get_span_context().is_valid else None

    def _describe(self) -> Attributes | None:
        if not self._tally.calls:
            return None
        found = super()._describe()
        if found and self._route and self.name != self._known[names.SESSION]:  # Its first call came before routing.
            self.span.update_name(self.name)
            found |= {names.SESSION: self.name, names.ROUTE: self._route}
        return found

    def _warn_of_late_call(self) -> None:
        """A call in a background task is nothing to put right."""
